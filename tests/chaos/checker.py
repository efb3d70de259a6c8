"""Judges a recorded history against the promises. It imports nothing from toolrail."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

OUTSIDE = ("charge", "push", "limited")  # their effects are beyond the ledger's reach
# A rate-limited attempt may start 0.05 s late, and the scheduler can add to that.
LATE_SECONDS = 0.1
# A worker that thaws may go on with an attempt for this long before it sees that its lease is gone.
THAW_SECONDS = 1


@dataclass
class Attempt:
    id: str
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
    kills: dict[int, float] = field(default_factory=dict)  # by pid
    freezes: list[tuple[int, float, float]] = field(default_factory=list)


def violations(history):
    return list(_Judge(history).all())


class _Judge:
    def __init__(self, history):
        self.history = history
        self.calls = {}
        for call in history.calls:
            self.calls.setdefault(call["id"], call)
        self.final = {}
        for result in sorted(history.results, key=lambda result: result["revision"]):
            if result["status"] != "rejected":
                self.final[result["id"]] = result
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
        effects = len(self.rows[id]) if tool == "add" else sum(each.effects for each in attempts)
        if effects > 1 and tool in ("add", "charge"):
            yield f"doubled: took effect {effects} times"
        if (applied == "yes" and not effects) or (applied == "no" and effects):
            yield f"applied is {applied}, but it took effect {effects} times"
        if applied == "unknown" and tool == "add":
            yield "a transactional write's outcome is unknown"
        if (applied is None) != (tool == "count"):
            yield f"applied is {applied} for {tool}"
        if len({each.idempotency_key for each in attempts}) > 1:
            yield "its idempotency key changed"
        if len(attempts) > result["attempts"]:
            yield f"{len(attempts)} attempts ran, but {result['attempts']} were counted"
        counted = self.rows[id] or [each.token for each in attempts[-1:]]
        if applied == "yes" and result["output"] not in counted:
            yield "its output is not that of the attempt that counted"

    def one_order(self, ids):
        """Each attempt must begin after all that it must follow have ended, with a higher token."""
        after_write = after_any = (-math.inf, 0, None)
        for id in ids:
            writes = self.calls[id]["tool"] != "count"
            for attempt in self.binding_attempts(id):
                end, token, other = after_any if writes else after_write
                if attempt.start < end:
                    yield f"reordered: {id} began {end - attempt.start:.4f} s before {other} ended"
                elif attempt.token <= token:
                    yield f"reordered: {id} has a lower fencing token than {other}"
                mark = attempt.end, attempt.token, id
                after_any = max(after_any, mark)
                after_write = max(after_write, mark) if writes else after_write

    def binding_attempts(self, id):
        """Those that could leave a trace. A frozen process's are a stated limit."""
        tool, attempts = self.calls[id]["tool"], self.attempts[id]
        if tool in OUTSIDE:
            return [each for each in attempts if not self.was_frozen(each)]
        if tool == "add":
            return [each for each in attempts if each.token in self.rows[id]]
        return attempts[-1:] if self.final.get(id, {}).get("status") == "ok" else []

    def reads_see_earlier_writes(self, ids):
        additions = 0
        for id in ids:
            additions += len(self.rows[id])
            seen = self.final.get(id, {}).get("output")
            if self.calls[id]["tool"] == "count" and seen not in (None, [additions, additions]):
                yield f"reordered: {id} saw {seen} additions, not {additions}"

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
