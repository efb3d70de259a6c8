"""One seed's run: workers' real cores under faults, which then stop. Every call must end."""

from collections import Counter
from random import Random

from toolrail.workers.core.protocol import Receipt

from ..model.commit import TOO_LATE
from ..model.followers import give_up_following
from ..model.leases import declare_silent, revoke_lease
from ..model.tables import OFFSET, PartitionRow, Tables
from ..model.transitions import store_transitions
from . import operator
from .calls import CHECKOUT, Sent, Word
from .clock import Clock
from .faults import FAULTS
from .kafka import Kafka
from .link import snapshot
from .plan import Plan
from .promises import Promises
from .provider import Provider
from .trace import describe, parts_of
from .worker import Worker

# With no call changed for so long, one is stuck. A lost attempt's key waits for less.
PATIENCE_SECONDS = 15
MAX_SECONDS = 600
AFTER_SECONDS = 1


class World:
    def __init__(self, seed, *, plan=None, trace=None, steps=None):
        """`trace` is called with each line of what happens. `steps` gathers those of the ledger."""
        self._trace, self._steps = trace, steps
        self.random, self.clock = Random(seed), Clock()
        self.plan = plan or Plan(self.random)
        self.tools = {(rules.name, 1): rules for rules in (*self.plan.tools, CHECKOUT)}
        self.db = Tables([PartitionRow() for _ in range(self.plan.partitions)])
        self.kafka, self.promises = Kafka(self, self.plan.partitions), Promises(self)
        self.sent = {sent.call_hash: sent for _, sent in self.plan.sends if isinstance(sent, Sent)}
        steps = [each for sent in self.sent.values() for pair in sent.steps for each in pair]
        self.sent |= {each.call_hash: each for each in steps}
        self._parents = {each.id: each.parent for each in steps}
        self.provider = Provider(self)
        self.workers = {}
        self.has_lost_workers = False
        self.seen = Counter()  # what the run has met with

    def play(self):
        return self.begin().finish()

    def begin(self):
        clock, plan = self.clock, self.plan
        self.note(plan)
        for _ in range(plan.workers):
            self._start_worker()
        for at, sent in plan.sends:
            clock.after(at, self.kafka.append, sent)
        for names, act, most in ((plan.faults, self._harm, 12), (plan.steps, self.operate, 40)):
            for _ in range(self.random.randint(1, most) if names else 0):
                clock.after(plan.moment(), act, self.random.choice(names))
        return self

    def finish(self):
        self.clock.run_until(max(self.clock.now, self.plan.seconds + 3.5))
        self._settle()
        self.promises.check_at_end()
        return self

    def live(self):
        return [worker for worker in self.workers.values() if worker.is_alive]

    def replace(self, worker):
        self.clock.after(self.random.choice([0.05, 0.5]), self._start_worker)
        self.clock.after(2, self.kafka.remove, worker)

    def note(self, *words, counts_as=None):
        self.seen.update(filter(None, [counts_as]))
        if self._trace:
            self._trace(" ".join([f"{self.clock.now:9.6f}", *map(str, words)]))

    def step(self, function, *arguments):
        """Everything that changes the ledger's calls, leases and partitions goes through here."""
        db, name = self.db, function.__name__
        db.now, last_number = round(self.clock.now + OFFSET, 6), db.last_number
        answer = function(db, *arguments)
        self.seen[TOO_LATE if answer == TOO_LATE else name] += 1
        self.has_lost_workers |= function in (declare_silent, revoke_lease)
        if self._trace and (words := describe(self, name, arguments, answer)):
            self.note(words)
        if self._steps is not None:
            self._steps.append((db.now, name, *snapshot((arguments, answer))))
        if function is store_transitions and not answer:
            self.promises.committed(*arguments[0])
        self.promises.check_followers()
        if isinstance(answer, Receipt):
            self.seen.update(parts_of(arguments[1], answer))
            for row in db.calls.values():
                if row.fencing_token > last_number:
                    self.promises.claimed(row)
        return answer

    def publish(self, result):
        self.promises.published(result)
        self.db.outbox.pop(result, None)
        if parent := self._parents.get(result.id):
            self.kafka.append(Word(parent, wakes=True))

    def tend_followers(self):
        partitions = zip(self.db.partitions, self.kafka.logs, strict=True)
        if self.db.followers and all((p.next_offset or 0) == len(log) for p, log in partitions):
            self.step(give_up_following, AFTER_SECONDS)

    def send_what_is_due(self):
        """Results that were left in the outbox, and answers to resends. Say if there were any."""
        db = self.db
        due = [result for result, at in db.outbox.items() if at < db.now]
        for result in due:
            self.publish(result)
        for call_hash, is_answered in db.resends.items():
            row = db.find(call_hash)
            if not is_answered and row.result and (row.state == "done" or not row.completion):
                self.promises.published(row.result)
                db.resends[call_hash] = True
        return bool(due)

    def _start_worker(self):
        id, lacking = len(self.workers) + 1, self.random.choice([None, None, "novel"])
        tools = {name: rules for name, rules in self.tools.items() if rules.name != lacking}
        self.workers[id] = Worker(self, id, tools)

    def _harm(self, fault):
        if workers := self.live():
            busy = [worker for worker in workers if worker.attempts]
            worker = self.random.choice(self.random.choice([workers, busy or workers]))
            self.note(worker, "meets the fault", fault, counts_as=fault)
            FAULTS[fault](worker)

    def operate(self, step):
        operator.act(self, step)

    def _settle(self):
        version, changed_at = None, 0
        for worker in self.live():
            worker.link.mishaps.clear()
        while left := self._left():
            if version != self.db.version:
                version, changed_at = self.db.version, self.clock.now
            is_patient = self.clock.now < min(changed_at + PATIENCE_SECONDS, MAX_SECONDS)
            assert is_patient, f"the faults have stopped, and this never ends: {left[:5]}"
            operator.free_keys(self)
            self.clock.run_until(self.clock.now + 0.25)

    def _left(self):
        db, logs = self.db, self.kafka.logs
        left = [
            f"{row.id} is {row.state}"
            for row in db.calls.values()
            if row.state != "dead" or row.completion
        ]
        left += ["a request or a webhook is to come"] * (self.clock.now < self.provider.busy_until)
        for number, (partition, log) in enumerate(zip(db.partitions, logs, strict=True)):
            left += [f"partition {number} is unread"] * ((partition.next_offset or 0) < len(log))
        left += ["a result is unsent"] * (bool(db.outbox) or not all(db.resends.values()))
        left += ["a wait is left"] * bool(db.waits or db.followers)
        left += ["a permit is out"] * any(worker in db.workers for *_, worker in db.permits)
        for worker in self.live():
            core = worker.core
            kept = core._window.lanes or core._window.calls or core._slots.running or core._attempts
            kept = kept or core._ready._blocked or core._ready.unchecked
            left += [f"{worker} keeps calls in memory"] * bool(kept or worker.attempts)
        return left
