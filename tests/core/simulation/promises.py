"""The promises of docs/guarantees.md, checked against what the tools really did."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from toolrail.workers.core.limits import LATE_SECONDS, LATE_SHARE

from ..model.claims import conflicts

OUTSIDE = ("idempotent", "at_most_once")


class Read(NamedTuple):
    seen: int  # how many writes its key had had, by its output
    was_current: bool
    overlapped: bool


class Promises:
    def __init__(self, world):
        self._world = world
        self.writes = defaultdict(list)  # by id, the revisions in which it took effect
        self.results = {}  # by id and revision
        self.answered_at = {}  # by id
        self.attempts = []  # whose tools ran
        self._history = defaultdict(list)  # by key, the ids and revisions of its writes
        self._reads = {}  # by fencing token
        self._running = []
        self._last_write = {}  # by key
        self._starts = defaultdict(list)  # by bucket
        self._most_pinned = 0

    def value(self, key):
        return len(self._history[key]) if key else 0

    def started(self, attempt):
        self._world.note(attempt.worker, "starts", attempt)
        if attempt.call.key and attempt.call.effect in OUTSIDE:
            self._check_alone(attempt.sent)
            last = self._last_write.get(attempt.call.key, attempt)
            has_grown = last.sent is attempt.sent or last.fencing_token < attempt.fencing_token
            assert has_grown, f"a fencing token fell: {attempt} after {last}"
            self._last_write[attempt.call.key] = attempt
        self._running.append(attempt)
        self.attempts.append(attempt)
        for rule, scope in attempt.sent.limits:
            self._check_limit(attempt, rule, scope)

    def stopped(self, attempt):
        if attempt in self._running:
            self._running.remove(attempt)

    def wrote(self, attempt):
        self._write(attempt.sent, attempt.revision)

    def read(self, attempt, seen):
        """It counts only if its result is stored, since a worker that was passed may read on."""
        is_current = seen == self.value(attempt.call.key)
        self._reads[attempt.fencing_token] = Read(
            seen, is_current, bool(self._rivals(attempt.sent))
        )

    def committed(self, change):
        """A transaction's writes, with its result."""
        sent = self._world.sent[change.call.call_hash]
        self._check_alone(sent)
        self._write(sent, change.revision)

    def claimed(self, row):
        earlier = [each.id for each in conflicts(self._world.db, row)]
        assert not earlier, f"out of order: {row.id} was claimed before {earlier}"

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
            is_lethal = sent.temper == "lethal"
            if not (is_lethal or self._world.has_lost_workers):
                assert not row.crashes, f"{row.id} was taken for crashed, and no worker was lost"
        for result in self.results.values():
            applied = any(revision <= result.revision for revision in self.writes[result.id])
            assert result.applied != ("no" if applied else "yes"), f"`applied` is false: {result}"
        for log in self._world.kafka.logs:
            self._check_order(log)

    def _rivals(self, sent):
        """The outside writes that run on its key. An idempotent one may run beside its retry."""
        return [
            each
            for each in self._running
            if sent.key and each.call.key == sent.key and each.call.effect in OUTSIDE
            if each.sent is not sent or sent.effect != "idempotent"
        ]

    def _check_alone(self, sent):
        rivals = self._rivals(sent)
        assert not rivals, f"two writes at once: {sent.id} and {rivals[0]}"

    def _write(self, sent, revision):
        earlier = self.writes[sent.id]
        if sent.effect == "at_most_once":  # an operator may replay it, who was told of the doubt
            assert revision not in earlier, f"an at_most_once write ran twice: {sent.id}"
        assert sent.effect != "transactional" or not earlier, f"{sent.id} was committed twice"
        earlier.append(revision)
        self._history[sent.key].append((sent.id, revision))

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

    def _check_order(self, log):
        """Of the calls that kept the places that they had in their keys' partitions."""
        world, spans = self._world, defaultdict(list)
        for sent in dict.fromkeys(log):
            row, history = world.db.find(sent.call_hash), self._history[sent.key]
            if sent.effect == "read" and row.result.status == "ok":
                read = self._reads[row.fencing_token]
                assert read.was_current, f"{sent.id} read what a write had outdated"
                assert not read.overlapped, f"{sent.id} read while a write ran"
                places = [read.seen - 0.5] if row.revision == 0 else []
            else:
                places = [index for index, each in enumerate(history) if each == (sent.id, 0)]
            is_plain = sent.key and sent.partition is None and sent.tool != "refund"
            if is_plain and places and sent.temper != "misplaced":
                spans[sent.key].append((sent.id, min(places), max(places)))
        for key, ordered in spans.items():
            for (first, _, end), (second, begin, _) in itertools.pairwise(ordered):
                assert end <= begin, f"out of order on {key}: {second} acted before {first}"
