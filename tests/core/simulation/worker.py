"""A real core, in a stand-in for workers/loop.py and its process."""

from toolrail.workers.core.scheduler import Scheduler

from ..model.commit import commit
from ..model.leases import end_lease
from ..model.transitions import result_of
from .attempt import Attempt
from .intake import Intake
from .lease import RENEW_SECONDS, Lease
from .link import Link
from .workflow import WorkflowAttempt

DRAIN_SECONDS = 1.5
# Rounds of the loop with no rest and no change to any call. Paging a whole backlog takes fewer.
MAX_IDLE_ROUNDS = 250


class Worker:
    def __init__(self, world, id, tools):
        self.world, self.id, self.tools = world, id, tools
        self.core = Scheduler(id, tools, world.plan.bounds, world.random.random)
        self.core.on_fleet(world.tools, {})
        self.link, self.lease, self.intake = Link(self), Lease(self), Intake(self)
        self.attempts = {}  # by fencing token
        self.is_alive, self.frozen_until, self.revoked_at = True, 0, 0
        self._is_committing = False
        self._timer = self._idle_rounds = self._ledger_version = 0
        self.after(0, self._keep_up)

    def __str__(self):
        return f"worker {self.id}"

    def after(self, seconds, action, *arguments):
        """Nothing happens in a process that is dead, nor in one that is frozen until it thaws."""
        self.world.clock.after(seconds, self._act, action, arguments)

    def wake(self, seconds=0):
        self._timer += 1
        self.after(seconds, self._step, self._timer)

    def kill(self):
        self.world.note(self, "ends")
        self.is_alive = False
        for attempt in self.attempts.values():
            attempt.stop()
        self.world.replace(self)

    def drain(self):
        if not self.core.is_draining:
            self.core.is_draining = True
            self.wake()
            self.after(0.02, self._leave)
            self.after(0.05, self._end_if_drained, self.world.clock.now + DRAIN_SECONDS)

    def _act(self, action, arguments):
        if (frozen_for := self.frozen_until - self.world.clock.now) > 0:
            self.after(frozen_for + self.world.random.uniform(0, 0.002), action, *arguments)
        elif self.is_alive:
            action(*arguments)

    def _step(self, timer):
        if timer != self._timer or self._is_committing:
            return
        core, now, generation = self.core, self.world.clock.now, self.lease.generation
        core.has_lease = generation is not None
        if batch := core.next_batch(now):
            self._is_committing = True
            self.link.ask(
                *(commit, self.id, batch),
                then=lambda receipt: self._committed(batch, receipt, generation),
                or_else=lambda: self._failed(batch, fenced=False),
                stores=batch.has_work,
            )
            self._count_round(has_rest=self.link.is_slow or self.link.is_cut)
        else:
            delay = core.next_wake(now) - now
            self._count_round(has_rest=delay > 0)
            self.wake(max(0.001, delay))

    def _count_round(self, has_rest):
        has_changed = self._ledger_version != self.world.db.version
        self._ledger_version = self.world.db.version
        self._idle_rounds = 0 if has_rest or has_changed else self._idle_rounds + 1
        assert self._idle_rounds < MAX_IDLE_ROUNDS, f"{self} is in a busy loop"

    def _committed(self, batch, receipt, generation):
        if receipt is None:
            self.world.note(self, "is fenced", counts_as="fenced")
            return self._failed(batch, fenced=True)
        world, now = self.world, self.world.clock.now
        effects = self.core.committed(batch, receipt, now)
        world.promises.check_memory(self)
        self.publish(effects.stored + effects.refusals)
        for call, reservation in effects.start:
            kind = WorkflowAttempt if call.effect == "workflow" else Attempt
            self.attempts[call.fencing_token] = kind(self, call, reservation, generation)
        for attempt in filter(None, map(self.attempts.get, effects.cancel)):
            attempt.cancel()
        for token, is_stored in effects.reported:
            if attempt := self.attempts.get(token):
                attempt.reported(is_stored)
        self.core.on_parsed([world.sent[c.call_hash].read_again(c, now) for c in effects.parse])
        self._resume()

    def _failed(self, batch, *, fenced):
        self.core.failed(batch)
        self.intake.give_up(fenced=fenced)
        self.after(0 if fenced else self.world.random.uniform(0, 0.1), self._resume)

    def _resume(self):
        self._is_committing = False
        self.wake()

    def publish(self, changes):
        for change in changes:
            if change.status:
                self.after(0.005, self.world.publish, result_of(change))

    def _keep_up(self):
        world, had_lease = self.world, self.lease.generation
        self.lease.renew()
        if had_lease is None:
            self.wake()
        for attempt in list(self.attempts.values()):
            attempt.review()
        if self.lease.is_heard and not self.core.is_draining:
            world.kafka.join(self)
        elif self in world.kafka.members:
            self._leave()
        if not self.link.is_cut and world.send_what_is_due():
            self.core.on_decision()
        if not self.link.is_cut:
            world.tend_followers()
        self.after(RENEW_SECONDS, self._keep_up)

    def _leave(self):
        self.world.kafka.remove(self)
        self.intake.assign([])

    def _end_if_drained(self, interrupt_at):
        now = self.world.clock.now
        if (self.attempts or not self.core.is_flushed) and now < interrupt_at + 1:
            for attempt in list(self.attempts.values()) if now > interrupt_at else ():
                attempt.interrupt()
            return self.after(0.05, self._end_if_drained, interrupt_at)
        if not self.attempts and not self.link.is_cut:
            self.world.step(end_lease, self.id)
            self.world.has_lost_workers |= not self.core.is_flushed
        self.kill()
