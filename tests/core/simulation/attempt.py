"""A stand-in for workers/run and for the tools, which tells the promises what really happens."""

from dataclasses import replace

from toolrail.contracts.messages import Error
from toolrail.workers.core.lifecycle import next_state
from toolrail.workers.core.outcomes import (
    Awaiting,
    Deferred,
    Failed,
    Interrupted,
    Misplaced,
    Refused,
    Returned,
    Reused,
    Stopped,
    TryLater,
    Unstarted,
    cancelled,
    expired,
    refused,
)
from toolrail.workers.core.protocol import Ended, Report

from ..model.leases import LEASE_SECONDS
from ..model.transitions import store_transitions
from .faults import ambush
from .records import Step

APPROVAL_SECONDS = DEFER_SECONDS = 2


class Attempt:
    def __init__(self, worker, call, reservation, lease_generation):
        self.worker, self.call, self.reservation = worker, call, reservation
        world = self._world = worker.world
        self.sent = world.sent[call.call_hash]
        self._rules = worker.tools[call.tool, call.version]
        self.fencing_token = call.fencing_token
        turn = (
            world.db.find(call.hold).position + call.position / 1e6 if call.hold else call.position
        )
        self.step = Step(call.id, call.revision, turn)
        self.began_at = None  # as the tool was due to, which a freeze can put off
        self._generations = lease_generation, worker.core.cache.generation
        self._invoked = self._is_over = self._is_cancelled = False
        self._asks, self._after_report = bool(call.doubt), None
        world.promises.resumed(call)
        self._interruption = None
        assert call.payload.record == self.sent.record
        call.fingerprint = self.sent.fingerprint
        worker.after(world.random.uniform(0, 0.001), self._begin)

    def __str__(self):
        return f"{self.call.tool} {self.sent.id} on {self.call.keys} (token {self.fencing_token})"

    def review(self):
        if self._has_lapsed() and self.call.effect == "idempotent" and not self._asks:
            self.interrupt()

    def cancel(self):
        self._is_cancelled = True
        if not self.call.writes:
            self.interrupt(cancelled())

    def reported(self, is_stored):
        if is_stored:
            self._world.promises.checkpoints[self.call.id] = self.fencing_token
        else:
            self._interruption = self._interruption or Interrupted("Taken.")
        self._after_report()

    def interrupt(self, why=None):
        """Half of the tools are threads, which run on."""
        if not (self._interruption or self._is_over or self._asks):
            self._interruption = why or Interrupted("Stopped.")
            if self._invoked and self._world.random.random() < 0.5:
                self._end(self._interruption)

    def stop(self):
        self._is_over = True
        self._world.promises.stopped(self)

    def _has_lapsed(self):
        return self._generations[0] != self.worker.lease.generation

    def _begin(self):
        now = self._world.clock.now
        if outcome := self._check(now):
            return self._end(outcome)
        self.began_at = max(now, self.reservation.start_at)
        self.worker.after(self.began_at - now, self._invoke)

    def _check(self, now):
        call, sent, world = self.call, self.sent, self._world
        if self.worker.core.is_draining or self._interruption or self._has_lapsed():
            return Unstarted()
        if self.worker.link.is_cut and (call.effect == "transactional" or call.tool == "refund"):
            return Unstarted(0.5)
        if now > self.reservation.start_by:
            return Unstarted(late_by=now - self.reservation.start_at)
        if self._asks:
            return None
        if sent.deadline and sent.deadline < now:
            return expired()
        if sent.temper == "forbidden":
            return refused("forbidden", "No.")
        if sent.temper == "misplaced" and self._is_lucky():
            return Misplaced()
        if self._rules.cache_seconds and (output := self.worker.core.cache.get(call, now)):
            world.promises.answered(self)
            return Reused(output)
        if call.cached:
            return Unstarted()
        if call.tool == "refund" and not world.db.find(call.call_hash).approved:
            return Awaiting("confirm", "A refund", APPROVAL_SECONDS + world.random.random())
        return None

    def _invoke(self):
        if self._interruption:
            return self._end(Unstarted())
        world, self._invoked = self._world, True
        if self._asks:
            return self.worker.after(0.01, self._end, world.provider.ask(self))
        world.promises.started(self)
        if self.sent.seconds > LEASE_SECONDS and world.plan.ambushes:
            world.plan.ambushes -= 1
            world.note(self.worker, "meets the fault ambush")
            ambush(self.worker)
        self.worker.after(self.sent.seconds / 2, self._act, self.sent.outcome or self._outcome())

    def _outcome(self):
        is_outside = self.call.effect in ("idempotent", "at_most_once")
        match self.sent.temper:
            case "deferring" if is_outside or self.call.tool == "look":
                is_lost = is_outside and self._world.random.random() < 0.3
                return Failed("It got no answer.") if is_lost else Deferred(DEFER_SECONDS)
            case "dropping" if self._rules.reconciles and self._is_lucky():
                return Failed("It timed out.")
            case "refusing":
                return Refused(Error(code="declined", message="No.", source="tool"))
            case "broken":
                return Failed("It raised.")
            case "flaky" if self._is_lucky():
                return Failed("It raised.")
            case "busy" if self._is_lucky():
                return TryLater("Busy.", self._world.random.choice([None, 0, 0.3]))
        return Returned(self._world.promises.output(self))

    def _is_lucky(self):
        return self._world.random.random() < 0.6

    def _act(self, outcome):
        world, is_outside = self._world, self.call.effect in ("idempotent", "at_most_once")
        acts = isinstance(outcome, Returned) or (isinstance(outcome, Failed) and self._is_lucky())
        if self._is_over:
            return None
        if self.sent.temper == "deferring" and isinstance(outcome, Deferred | Failed):
            world.provider.start(self)
        elif acts and self.sent.temper == "dropping" and isinstance(outcome, Failed):
            world.provider.land_late(self)
        elif acts and is_outside:
            world.promises.wrote(self)
        if not self.sent.reports or self.call.effect == "transactional":
            return self.worker.after(self.sent.seconds / 2, self._return, outcome)
        self._after_report = lambda: self._return(Stopped() if self._is_cancelled else outcome)
        token = self.fencing_token
        self.worker.core.on_report(Report(self.call.call_hash, token, b"{}", b"%d" % token))
        self.worker.wake()

    def _return(self, outcome):
        if self._is_over:
            return None
        if self.sent.temper == "lethal":
            return self.worker.kill()
        outcome = self._interruption or outcome
        if isinstance(outcome, TryLater):
            outcome = replace(outcome, was_probe=self.reservation.is_probe)
        if isinstance(outcome, Returned):
            self._world.promises.answered(self)
        if isinstance(outcome, Returned) and self.call.effect == "transactional":
            return self._commit(outcome)
        if isinstance(outcome, Returned) and (seconds := self._rules.cache_seconds):
            until, cache = self.began_at + seconds, self.worker.core.cache
            cache.put(self.call, outcome.output, until, self._generations[1])
        return self._end(outcome)

    def _commit(self, outcome):
        self.stop()
        change = self._conclude(outcome)

        def committed(is_refused):
            if is_refused:
                return self._end(Unstarted())
            self.worker.publish([change])
            return self._end(outcome, change)

        failed = lambda: self._end(Failed("Its transaction failed."))  # noqa: E731
        self.worker.link.ask(store_transitions, [change], then=committed, or_else=failed)

    def _conclude(self, outcome):
        return next_state(self.call, outcome, self._rules, self._world.random.random())

    def _end(self, outcome, stored=None):
        self.stop()
        self._world.note(self.worker, "ends", self, type(outcome).__name__)
        del self.worker.attempts[self.fencing_token]
        change = stored or self._conclude(outcome)
        ended = Ended(change, outcome, self.reservation, self._invoked, stored is not None)
        self.worker.core.on_ended(ended)
        self.worker.wake()
