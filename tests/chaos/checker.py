"""Judges a recorded history against the promises. It imports nothing from toolrail."""

import bisect
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

OUTSIDE = ("charge", "push", "limited")  # their effects are beyond the ledger's reach
ADDS = ("add", "add_if_approved", "add_or_hold")
# A rate-limited attempt may start 0.05 s late, and the scheduler can add to that.
LATE_SECONDS = 0.1
# A worker that thaws may go on with an attempt for this long before it sees that its lease is gone.
THAW_SECONDS = 1


@dataclass
class Attempt:
    id: str
    number: int
    token: int
    pid: int
    idempotency_key: str
    start: float
    end: float = math.inf
    effects: int = 0


@dataclass
class History:
    calls: list[dict]  # from the calls topic, each partition in its order
    results: list[dict]  # from the results topic
    dead_letters: list[dict]
    unanswered: list[str]  # ids of sends whose own sender heard nothing
    attempts: list[Attempt]
    additions: list[tuple[str, int]]  # the id and the token of each committed row
    limit: tuple[float, int, int]  # rate, burst and concurrency
    approved: dict[str, float] = field(default_factory=dict)  # when, by id
    kills: dict[int, float] = field(default_factory=dict)  # by pid
    freezes: list[tuple[int, float, float]] = field(default_factory=list)
    runs: list[dict] = field(default_factory=list)  # of the agent loop, seven writes each


def violations(history):
    return list(_Judge(history).all())


class _Judge:
    def __init__(self, history):
        self.history = history
        self.calls = {}
        for call in history.calls:
            self.calls.setdefault(call["id"], call)
        self.final, self.first = {}, {}
        for result in sorted(history.results, key=lambda result: result["revision"]):
            if result["status"] != "rejected":
                self.final[result["id"]] = result
                self.first.setdefault(result["id"], result)
        self.attempts = defaultdict(list)
        for attempt in sorted(history.attempts, key=lambda attempt: attempt.token):
            attempt.end = min(attempt.end, history.kills.get(attempt.pid, math.inf))
            self.attempts[attempt.id].append(attempt)
        self.rows = defaultdict(list)
        for id, token in history.additions:
            self.rows[id].append(token)

    def all(self):
        yield from self.every_call_is_answered()
        yield from self.a_revision_has_one_outcome()
        for id in self.calls.keys() & self.final.keys():
            yield from (f"{id}: {text}" for text in self.an_id_acts_once(id))
        lanes = defaultdict(list)
        for id, call in self.calls.items():
            lanes[call["arguments"]["key"]].append(id)
        for key, ids in lanes.items():
            yield from (f"key {key}: {text}" for text in self.one_order(ids))
            yield from (f"key {key}: {text}" for text in self.reads_see_earlier_writes(ids))
        yield from self.limits_hold()
        for run in self.history.runs:
            yield from (f"{run['run_id']}: {text}" for text in self.a_run_is_true(run))

    def a_run_is_true(self, run):
        sent = {id: call for id, call in self.calls.items() if call.get("run_id") == run["run_id"]}
        applied = [id for id in sent if self.rows[id] or any(a.effects for a in self.attempts[id])]
        steps = Counter(sent[id]["arguments"]["n"] for id in applied)
        if any(count > 1 for count in steps.values()):
            yield f"doubled: a step took effect under two ids, among {applied}"
        if run["status"] != "done":
            yield f"it ended as {run['status']}: {run['reason']}"
        if not run["failed_writes"] and len(steps) != 7:
            yield f"it names no failed write, but {len(steps)} steps took effect"
        told = {result["id"]: result for result in run["results"]}
        for id in sent.keys() - told.keys() - set(run["pending"]):
            yield f"it says nothing of {id}"
        for id, result in told.items():
            if result["status"] == "ok" and id not in applied:
                yield f"it claims {id}, which had no effect"

    def every_call_is_answered(self):
        for id in self.calls.keys() - self.final.keys():
            yield f"{id}: lost, with no result"
        for id in self.history.unanswered:
            yield f"{id}: a sender was not answered"
        letters = {(each["id"], each["revision"]) for each in self.history.dead_letters}
        for result in self.history.results:
            if result["status"] == "dead" and (result["id"], result["revision"]) not in letters:
                yield f"{result['id']}: dead, with no dead letter"
            if result["status"] == "rejected":
                yield f"{result['id']}: a true resend was rejected"

    def a_revision_has_one_outcome(self):
        first = {}
        for result in self.history.results:
            outcome = result | {"reply": None}
            if first.setdefault((result["id"], result["revision"]), outcome) != outcome:
                yield f"{result['id']}: two outcomes of revision {result['revision']}"

    def an_id_acts_once(self, id):
        tool, result, attempts = self.calls[id]["tool"], self.final[id], self.attempts[id]
        applied = result["applied"]
        effects = len(self.rows[id]) if tool in ADDS else sum(each.effects for each in attempts)
        if effects > 1 and tool in (*ADDS, "charge"):
            yield f"doubled: took effect {effects} times"
        if (applied == "yes" and not effects) or (applied == "no" and effects):
            yield f"applied is {applied}, but it took effect {effects} times"
        if applied == "unknown" and tool in ADDS:
            yield "a transactional write's outcome is unknown"
        if (applied is None) != (tool == "count"):
            yield f"applied is {applied} for {tool}"
        if len({each.idempotency_key for each in attempts}) > 1:
            yield "its idempotency key changed"
        if len(attempts) > result["attempts"]:
            yield f"{len(attempts)} attempts ran, but {result['attempts']} were counted"
        approved_at = self.history.approved.get(id, math.inf)
        if tool == "add_if_approved" and any(each.start < approved_at for each in attempts):
            yield "it ran unapproved"
        counted = self.rows[id] or [each.token for each in attempts[-1:]]
        if applied == "yes" and result["output"] not in counted:
            yield "its output is not that of the attempt that counted"

    def one_order(self, ids):
        """Fencing tokens must follow the topic's order, and time must follow the tokens."""
        attempts = [attempt for id in ids for attempt in self.binding_attempts(id)]
        in_place = [attempt for attempt in attempts if not self.was_moved(attempt)]
        for before, after in self.must_follow(in_place, lambda attempt: attempt.token):
            if after.token <= before.token:
                yield f"reordered: {after.id} has a lower fencing token than {before.id}"
        attempts.sort(key=lambda attempt: attempt.token)
        for before, after in self.must_follow(attempts, lambda attempt: attempt.end):
            if (early := before.end - after.start) > 0:
                yield f"overlap: {after.id} began {early:.4f} s before {before.id} ended"

    def must_follow(self, attempts, measure):
        """Pair each attempt with the furthest of those before it that it may not run beside."""
        last_write = last = None
        for attempt in attempts:
            writes = self.calls[attempt.id]["tool"] != "count"
            if before := last if writes else last_write:
                yield before, attempt
            last = max(last or attempt, attempt, key=measure)
            if writes:
                last_write = max(last_write or attempt, attempt, key=measure)

    def was_moved(self, attempt):
        """A call that a person approves or replays joins the back, unless it has held its key."""
        tool, first = self.calls[attempt.id]["tool"], self.first.get(attempt.id)
        replayed = first and first["status"] == "dead" and attempt.number > first["attempts"]
        return tool == "add_if_approved" or (replayed and tool != "add_or_hold")

    def binding_attempts(self, id):
        """Those that could leave a trace. A frozen process's are a stated limit."""
        tool, attempts = self.calls[id]["tool"], self.attempts[id]
        if tool in OUTSIDE:
            return [each for each in attempts if not self.was_frozen(each)]
        if tool in ADDS:
            return [each for each in attempts if each.token in self.rows[id]]
        return attempts[-1:] if self.final.get(id, {}).get("status") == "ok" else []

    def reads_see_earlier_writes(self, ids):
        additions = sorted(token for id in ids for token in self.rows[id])
        for id in ids:
            seen = self.final.get(id, {}).get("output")
            if self.calls[id]["tool"] == "count" and seen is not None:
                earlier = bisect.bisect(additions, self.attempts[id][-1].token)
                if seen != [earlier, earlier]:
                    yield f"{id} saw {seen} additions, not {earlier}"

    def limits_hold(self):
        rate, burst, concurrency = self.history.limit
        attempts = [
            attempt
            for id, call in self.calls.items()
            if call["tool"] == "limited"
            for attempt in self.attempts[id]
            if not self.was_frozen(attempt)
        ]
        level, last = 0, 0
        for start in sorted(each.start for each in attempts):
            level, last = max(0, level - (start - last) * rate) + 1, start
            if level > burst + rate * LATE_SECONDS:
                yield f"limit: {level:.0f} starts ahead of the rate at {start:.3f}"
                break
        changes = Counter(each.start for each in attempts)
        changes.subtract(each.end for each in attempts)
        running = 0
        for time, change in sorted(changes.items()):
            if (running := running + change) > concurrency:
                yield f"limit: {running} attempts at once at {time:.3f}"
                break

    def was_frozen(self, attempt):
        return any(
            pid == attempt.pid and attempt.start < thawed + THAW_SECONDS and attempt.end > frozen
            for pid, frozen, thawed in self.history.freezes
        )
