"""An outside service, whose requests may land late and whose work may end with a webhook."""

from dataclasses import dataclass

from toolrail.contracts.messages import Error
from toolrail.workers.core.outcomes import Completed, Confirmed, Unapplied, Undecided

from ..model.tables import TIMEOUT_SECONDS
from .calls import Word

DECLINED = Completed(None, Error(code="declined", message="No.", source="tool"))


@dataclass
class Operation:
    ending: Completed | None = None  # None while it is pending


class Provider:
    def __init__(self, world):
        self._world = world
        self._operations = {}  # by the call's id
        self.busy_until = 0

    def start(self, attempt):
        """A webhook comes at once, soon, after the time-out, or never."""
        world, sent = self._world, attempt.sent
        earlier = self._operations.get(sent.id)
        if earlier and (earlier.ending is not DECLINED or sent.effect != "at_most_once"):
            if earlier.ending:  # it knows the idempotency key
                self._call_back(sent, earlier.ending)
            return
        operation = self._operations[sent.id] = Operation()
        if world.random.random() < 0.3:
            ending = DECLINED
        else:
            ending = Completed(world.promises.output(attempt))
            world.promises.answered(attempt)
            if sent.effect != "read":
                world.promises.wrote(attempt)

        def end():
            operation.ending = ending
            for _ in range(world.random.choice([0, 1, 1, 1, 2])):
                delay = world.random.choice([0, 0, 0, 2 * TIMEOUT_SECONDS])
                self._later(delay, lambda: self._call_back(sent, ending))

        self._later(world.random.choice([0, 0.05, 0.5, 3]), end)

    def land_late(self, attempt):
        """The request outlives its attempt, by less than a time-out."""
        delay = self._world.random.uniform(0, TIMEOUT_SECONDS * 0.9)
        self._later(delay, lambda: self._world.promises.landed(attempt))

    def ask(self, attempt):
        call, operation = attempt.call, self._operations.get(attempt.sent.id)
        if (operation and not operation.ending) or self._world.random.random() < 0.15:
            return Undecided("It is pending.")
        if self._world.promises.writes[call.id]:
            return Confirmed(b"null")
        return Unapplied(max(0, call.quiet_at - call.started_at))

    def is_busy_with(self, sent):
        return self._world.clock.now < self.busy_until and sent.temper in ("deferring", "dropping")

    def _later(self, seconds, action):
        self.busy_until = max(self.busy_until, self._world.clock.now + seconds + 0.001)
        self._world.clock.after(seconds, action)

    def _call_back(self, sent, ending):
        self._world.kafka.append(Word(sent, ending))
