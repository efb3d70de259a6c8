"""A stand-in for workers/flows, which makes one move in each attempt and is then suspended.

So every step and every undo needs a wake. tests/workers/test_flows.py plays the real one.
"""

import json

from toolrail.contracts.messages import Error
from toolrail.workers.core.outcomes import Interrupted, Returned, Stuck, Suspended, Undone
from toolrail.workers.core.protocol import Report

from .attempt import Attempt

FAILED = Error(code="step_failed", message="A step has failed.")
FOR_EVER = 3600  # so that a lost wake is noticed


class WorkflowAttempt(Attempt):
    def reported(self, is_stored):
        self._after_report() if is_stored else self._end(Interrupted("Taken."))

    def interrupt(self, why=None):
        pass

    def _check(self, now):
        return None if self.call.is_under_way else super()._check(now)

    def _invoke(self):
        sent, has_failed = json.loads(self.call.checkpoint or "[[], false]")
        db, steps = self._world.db, self.sent.steps
        rows = {each.id: db.find(each.call_hash) for pair in steps for each in pair}
        for each in (each for pair in steps for each in pair if each.id in sent):
            if not rows[each.id] or rows[each.id].state != "done":
                return self._send(each)
        ran = [(step, undo) for step, undo in steps if step.id in sent]
        has_failed = has_failed or any(rows[step.id].code for step, _ in ran)
        if not has_failed and len(ran) == len(steps):
            return self._end(Returned(b"null"))
        if not (has_failed or db.find(self.call.call_hash).cancelled):
            return self._save(sent, steps[len(ran)][0], has_failed=False)
        undos = [undo for step, undo in reversed(ran) if rows[step.id].applied == "yes"]
        if undo := next((each for each in undos if each.id not in sent), None):
            return self._save(sent, undo, has_failed=True)
        is_stuck = any(rows[each.id].code for each in undos)
        return self._end(Stuck(FAILED, "yes") if is_stuck else Undone(FAILED))

    def _save(self, sent, step, *, has_failed):
        journal = json.dumps([[*sent, step.id], has_failed]).encode()
        self._after_report = lambda: self.worker.after(0.002, self._send, step)
        self.worker.core.on_report(Report(self.call.call_hash, self.fencing_token, None, journal))
        self.worker.wake()

    def _send(self, step):
        if not self._world.db.find(step.call_hash):
            self._world.kafka.append(step)
        self.worker.after(self._world.random.choice([0, 0.01, 0.1]), self._end, Suspended(FOR_EVER))
