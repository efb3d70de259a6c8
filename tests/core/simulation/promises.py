"""The promises of docs/explanation/guarantees.md, checked against what the tools really did."""

from collections import defaultdict

from toolrail.workers.core.limits import LATE_SECONDS, LATE_SHARE

from ..model.claims import conflicts
from ..model.followers import has_no_place
from .calls import CIRCLE, NEVER_SENT, Sent
from .records import OneByOne

OUTSIDE = ("idempotent", "at_most_once")


class Promises:
    def __init__(self, world):
        self._world = world
        self.writes = defaultdict(list)  # by id, the revisions in which it took effect
        self.results = {}  # by id and revision
        self.answered_at = {}  # by id
        self.attempts = []  # whose tools ran
        self.checkpoints = {}  # by id, the last attempt that heard that its own was stored
        self._serial = OneByOne()
        self._steps = {}  # by fencing token, for the attempts that gave an output
        self._overlapped = set()  # the fencing tokens of reads that ran beside a write
        self._running = []
        self._last_write = {}  # by key
        self._starts = defaultdict(list)  # by bucket
        self._most_pinned = 0

    def output(self, attempt):
        return self._serial.records.output(attempt.sent.keys, attempt.step)

    def started(self, attempt):
        self._world.note(attempt.worker, "starts", attempt)
        assert self._world.clock.now >= (attempt.sent.not_before or 0), f"too early: {attempt}"
        for key in attempt.sent.keys if attempt.call.effect in OUTSIDE else ():
            self._check_alone(attempt.sent)
            last = self._last_write.get(key, attempt)
            has_grown = last.sent is attempt.sent or last.fencing_token < attempt.fencing_token
            assert has_grown, f"a fencing token fell: {attempt} after {last}"
            self._last_write[key] = attempt
        self._running.append(attempt)
        self.attempts.append(attempt)
        for rule, scope in attempt.sent.limits:
            self._check_limit(attempt, rule, scope)

    def resumed(self, call):
        """A worker that thaws may hear of its claim after a later attempt's checkpoint."""
        if 0 < (stored := self.checkpoints.get(call.id, 0)) < call.fencing_token:
            assert int(call.checkpoint or 0) >= stored, f"{call.id} lost its checkpoint"

    def landed(self, attempt):
        """If its call was given up as unknown, it is in no order with the others."""
        sent, row = attempt.sent, self._world.db.find(attempt.sent.call_hash)
        self._count_write(sent, attempt.step.revision)
        if (row.revision, row.state) in (
            (attempt.step.revision, s) for s in ("waiting", "running")
        ):
            self._serial.add(sent.keys, attempt.step, writes=True)

    def stopped(self, attempt):
        if attempt in self._running:
            self._running.remove(attempt)

    def wrote(self, attempt):
        self._write(attempt.sent, attempt.step)

    def answered(self, attempt):
        """It counts only if its result is stored, since a worker that was passed may read on."""
        self._steps[attempt.fencing_token] = attempt.step
        self._serial.add(attempt.sent.keys, attempt.step, writes=False)
        if attempt.call.effect == "read" and self._rivals(attempt.sent):
            self._overlapped.add(attempt.fencing_token)

    def committed(self, change):
        """A transaction's writes, with its result."""
        sent = self._world.sent[change.call.call_hash]
        self._check_alone(sent)
        self._write(sent, self._steps[change.fencing_token])

    def claimed(self, row):
        earlier = [each.id for each in conflicts(self._world.db, row)]
        assert not earlier, f"out of order: {row.id} was claimed before {earlier}"
        assert not row.parent or row.parent in self._world.db.calls, (
            f"{row.id} outlives its workflow"
        )

    def check_followers(self):
        db = self._world.db
        for follower in db.followers.values():
            assert not follower.awaited or has_no_place(db, follower.awaited), "one was not woken"

    def published(self, result):
        first = self.results.setdefault(result[:2], result)
        self.answered_at.setdefault(result.id, self._world.clock.now)
        assert first == result, f"two results for one revision: {first} and {result}"

    def check_memory(self, worker):
        """Lanes with an attempt under way stay, and half of the bound is kept free beside them."""
        window, bounds = worker.core._window, self._world.plan.bounds
        if len(window.calls) > bounds.calls_in_memory:
            pinned = [
                len(lane.front) + 1
                for lane in window.lanes.values()
                if any(c.state != "waiting" or c.call_hash in window.watched for c in lane.front)
            ]
            self._most_pinned = max(self._most_pinned, sum(pinned))
            most = bounds.calls_in_memory * 3 // 2 + self._most_pinned
            assert len(window.calls) <= most, "too much in memory"

    def check_at_end(self):
        for row in self._world.db.every_call():
            sent = self._world.sent[row.call_hash]
            assert self.results.get((row.id, row.revision)) == row.result, f"{row.id} is unanswered"
            is_stranded = NEVER_SENT in sent.after
            assert not (is_stranded and row.attempts and not row.revision), f"{row.id} ran anyway"
            assert row.code != "after_missing" or self._follows_nothing(sent), row.id
            if sent.steps:
                self._check_workflow(sent, row.applied)
            is_lethal = sent.temper == "lethal"
            if not (is_lethal or self._world.has_lost_workers):
                assert not row.crashes, f"{row.id} was taken for crashed, and no worker was lost"
        workflows = {sent.id for sent in self._world.sent.values() if sent.steps}
        for result in (each for each in self.results.values() if each.id not in workflows):
            applied = any(revision <= result.revision for revision in self.writes[result.id])
            assert result.applied != ("no" if applied else "yes"), f"`applied` is false: {result}"
        self._check_outputs()
        for log in self._world.kafka.logs:
            self._check_order(
                [
                    s
                    for s in dict.fromkeys(log)
                    if isinstance(s, Sent) and not (s.after or s.not_before or s.hold)
                ]
            )
        self._check_order(self._world.plan.in_order)

    def _check_workflow(self, sent, applied):
        writes = [(step, undo) for step, undo in sent.steps if step.effect != "read"]
        done = [bool(self.writes[step.id]) for step, _ in writes]
        undone = [self._world.db.find(undo.call_hash) is not None for _, undo in writes]
        if self._world.db.find(sent.call_hash).code is None:
            assert all(done) and not any(undone), f"{sent.id} is ok, and not whole"  # noqa: PT018
        assert applied != "no" or done == undone, f"{sent.id} is half undone"

    def _follows_nothing(self, sent):
        """Behind a stranded call that came later, it may be taken for one of an endless chain."""
        left, seen = [sent.call_hash], set()
        while left and (call_hash := left.pop()) != NEVER_SENT:
            left += set(self._world.sent[call_hash].after) - seen
            seen.update(left)
        return NEVER_SENT in seen or sent.id in CIRCLE

    def _rivals(self, sent):
        """The outside writes that run on its keys. An idempotent one may run beside its retry."""
        return [
            each
            for each in self._running
            if each.call.effect in OUTSIDE and set(each.sent.keys) & set(sent.keys)
            if each.sent is not sent or sent.effect != "idempotent"
        ]

    def _check_alone(self, sent):
        rivals = self._rivals(sent)
        assert not rivals, f"two writes at once: {sent.id} and {rivals[0]}"

    def _write(self, sent, step):
        self._count_write(sent, step.revision)
        self._serial.add(sent.keys, step, writes=True)

    def _count_write(self, sent, revision):
        earlier = self.writes[sent.id]
        if sent.effect == "at_most_once":  # an operator may replay it, who was told of the doubt
            assert revision not in earlier, f"an at_most_once write ran twice: {sent.id}"
        assert sent.effect != "transactional" or not earlier, f"{sent.id} was committed twice"
        earlier.append(revision)

    def _check_limit(self, attempt, rule, scope):
        if rule.concurrency:  # a worker's permits end with its lease
            sharing = [
                each
                for each in self._running
                if (rule, scope) in each.sent.limits and each.worker.revoked_at < each.began_at - 1
            ]
            assert len(sharing) <= rule.concurrency, f"over the limit {rule.name}: {attempt}"
        if interval := rule.interval_seconds:
            starts, late = self._starts[rule, scope], max(LATE_SECONDS, LATE_SHARE * interval)
            starts.append(attempt.began_at)
            for count, first in enumerate(sorted(starts, reverse=True)[:20], 1):
                allowed = rule.burst + (max(starts) - first + late) / interval
                assert count <= allowed, f"over the limit {rule.name}: {attempt}"

    def _check_outputs(self):
        expected = self._serial.outputs()
        for row in self._world.db.every_call():
            step = self._steps.get(row.fencing_token)
            is_scripted = self._world.sent[row.call_hash].outcome
            if step and row.result[1:3] == (step.revision, "ok") and not is_scripted:
                assert row.fencing_token not in self._overlapped, f"{row.id} read while a write ran"
                is_right = row.result.output == expected[step]
                assert is_right, f"{row.id} saw what it would not in a run one by one"

    def _check_order(self, calls):
        """Those that kept their first places have them in this order, on every key."""
        last = {}
        positions = {step.id: step.position for step in self._serial.ranks if not step.revision}
        for sent in calls:
            is_plain = sent.partition is None and sent.tool != "refund"
            if is_plain and sent.id in positions and sent.temper != "misplaced":
                for first in filter(None, map(last.get, sent.keys)):
                    is_later = positions[first] < positions[sent.id]
                    assert is_later, f"out of order: {sent.id} acted before {first}"
                last |= dict.fromkeys(sent.keys, sent.id)
