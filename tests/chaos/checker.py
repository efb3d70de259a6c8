"""Judges a recorded history against the promises. It imports nothing from toolrail."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tests.chaos import bank, psp, sagas

AT_MOST_ONCE = ("charge", "charge_in_thread")
IDEMPOTENT = ("push", "push_in_thread", "limited")
OUTSIDE = AT_MOST_ONCE + IDEMPOTENT  # their effects are beyond the ledger's reach
ADDS = ("add", "add_if_approved", "add_or_hold")
# A rate-limited attempt may start 0.05 s late, and the scheduler can add to that.
LATE_SECONDS = 0.1
# A worker that thaws may go on with an attempt for this long before it sees that its lease is gone.
THAW_SECONDS = 1
NEVER = math.inf


@dataclass
class Attempt:
    id: str
    number: int
    token: int
    pid: int
    idempotency_key: str
    start: float
    end: float = math.inf
    effects: int = 0  # outside, or as committed rows
    undone_by: float = NEVER  # the number of the restore that took its row away


class Restore(NamedTuple):
    dumped_at: float  # what happened before this is in the backup
    began: float
    ended: float


@dataclass
class History:
    calls: list[dict]  # from the calls topic, each partition in its order
    results: list[dict]  # from the results topic
    dead_letters: list[dict]
    unanswered: list[str]  # ids of sends whose own sender heard nothing
    attempts: list[Attempt]
    additions: list[tuple[str, int, int | None]]  # each row ever committed: id, token, undone_by
    limit: tuple[float, int, int]  # rate, burst and concurrency
    booted_at: float  # results have the wall clock's times, and all else counts from this
    approved: dict[str, float] = field(default_factory=dict)  # when, by id
    insisted: list[tuple[str, float, float]] = field(default_factory=list)  # overtaken, by key
    kills: dict[int, float] = field(default_factory=dict)  # by pid
    freezes: list[tuple[int, float, float]] = field(default_factory=list)
    outages: list[tuple[int, float, float]] = field(default_factory=list)  # these may cost a lease
    restores: list[Restore] = field(default_factory=list)
    runs: list[dict] = field(default_factory=list)  # of the agent loop, seven writes each
    books: bank.Books = field(default_factory=bank.Books)
    payments: dict[str, list[psp.Entry]] = field(default_factory=dict)  # by id


def violations(history):
    return list(_Judge(history).all())


class _Judge:
    def __init__(self, history):
        self.history = history
        self.calls = {}
        for call in history.calls:
            self.calls.setdefault(call["id"], call)
        self.final, self.results = {}, defaultdict(list)
        for result in sorted(history.results, key=lambda result: result["revision"]):
            if result["status"] != "rejected":
                self.final[result["id"]] = result
                self.results[result["id"]].append(result)
        rows = defaultdict(list)
        for id, token, undone_by in history.additions:
            rows[id, token].append(NEVER if undone_by is None else undone_by)
        self.attempts = defaultdict(list)
        for attempt in sorted(history.attempts, key=lambda attempt: attempt.token):
            attempt.end = min(attempt.end, history.kills.get(attempt.pid, math.inf))
            if undone_by := rows.get((attempt.id, attempt.token)):
                attempt.effects, attempt.undone_by = len(undone_by), max(undone_by)
            self.attempts[attempt.id].append(attempt)

    def all(self):
        yield from self.every_call_is_answered()
        yield from self.a_revision_has_one_outcome()
        yield from bank.violations(
            self.history.books, self.calls, self.final, self.history.restores
        )
        for judge in psp, sagas:
            yield from judge.violations(
                self.history.payments, self.calls, self.final, bool(self.history.restores)
            )
        judged = (*bank.TOOLS, *psp.TOOLS, *sagas.TOOLS)
        self.calls = {id: call for id, call in self.calls.items() if call["tool"] not in judged}
        for id in self.calls.keys() & self.final.keys():
            yield from (f"{id}: {text}" for text in self.an_id_acts_once(id))
            yield from (f"{id}: {text}" for text in self.applied_is_true(id))
        lanes = defaultdict(list)
        for id, call in self.calls.items():
            lanes[call["arguments"]["key"]].append(id)
        for key, ids in lanes.items():
            yield from (f"key {key}: {text}" for text in self.one_order(ids))
            yield from (f"key {key}: {text}" for text in self.no_replay_undoes_a_write(ids))
            yield from (f"key {key}: {text}" for text in self.reads_see_earlier_writes(ids))
        yield from self.limits_hold()
        for run in self.history.runs:
            yield from (f"{run['run_id']}: {text}" for text in self.a_run_is_true(run))

    def a_run_is_true(self, run):
        sent = {id: call for id, call in self.calls.items() if call.get("run_id") == run["run_id"]}
        applied = [id for id in sent if self.effective(id)]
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
            outcome = result | {"reply": None, "run_id": None}  # these are each sender's own
            if first.setdefault((result["id"], result["revision"]), outcome) != outcome:
                yield f"{result['id']}: two outcomes of revision {result['revision']}"

    def an_id_acts_once(self, id):
        tool, result, attempts = self.calls[id]["tool"], self.final[id], self.attempts[id]
        effective = sorted(self.effective(id), key=lambda attempt: attempt.start)
        if tool not in IDEMPOTENT and (
            any(each.effects > 1 for each in effective)
            or any(a.undone_by >= b.undone_by for a, b in itertools.pairwise(effective))
        ):
            yield f"doubled: took effect {sum(each.effects for each in effective)} times"
        if len({each.idempotency_key for each in attempts}) > 1:
            yield "its idempotency key changed"
        if (ran := sum(not self.was_forgotten(each) for each in attempts)) > result["attempts"]:
            yield f"{ran} attempts ran, but {result['attempts']} were counted"
        approved_at = self.history.approved.get(id, math.inf)
        if tool == "add_if_approved" and any(each.start < approved_at for each in attempts):
            yield "it ran unapproved"
        for each in attempts if tool != "count" else ():
            died = self.death_before(each)
            if died and died["revision"] == result["revision"] and not self.was_lost(each):
                yield "it ran unasked, after it had died"

    def applied_is_true(self, id):
        """Each result was true when it was given, and the last one still is."""
        tool, final, effective = self.calls[id]["tool"], self.final[id], self.effective(id)
        for result in self.results[id]:
            applied, at = result["applied"], self.time_of(result)
            if (applied is None) != (tool == "count"):
                yield f"applied is {applied} for {tool}"
            if applied == "unknown" and tool in ADDS:
                yield "a transactional write's outcome is unknown"
            if applied == "yes" and result["output"] not in [each.token for each in effective]:
                yield f"applied is yes in revision {result['revision']}, with no such effect"
            if applied == "no" and any(self.stands(each, at) for each in effective):
                yield f"applied is no in revision {result['revision']}, but it had taken effect"
        lasting = [each for each in effective if each.undone_by == NEVER]
        if final["applied"] == ("no" if lasting else "yes"):
            yield f"applied is {final['applied']} in the end, with {len(lasting)} lasting effects"
        elif final["applied"] == "yes":
            counted = lasting if tool in ADDS else self.attempts[id][-1:]
            if final["output"] not in [each.token for each in counted]:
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
            if after.end < before.start:
                yield f"a token fell: {before.id} ran after {after.id}, with a lower one"
            elif (early := before.end - after.start) > 0:
                yield f"overlap: {after.id} began {early:.4f} s before {before.id} ended"

    def must_follow(self, attempts, measure):
        """Pair each attempt with the furthest of those before it that it may not run beside."""
        for index, attempt in enumerate(attempts):
            if rivals := [each for each in attempts[:index] if self.excludes(each, attempt)]:
                yield max(rivals, key=measure), attempt

    def excludes(self, before, after):
        tool = self.calls[before.id]["tool"]
        if before.id == after.id and tool in IDEMPOTENT:
            return not self.was_lost(before)
        return not tool == self.calls[after.id]["tool"] == "count"

    def no_replay_undoes_a_write(self, ids):
        """Unless the operator insisted, none runs after a newer write that took effect."""
        for index, id in enumerate(ids):
            for attempt in self.attempts[id] if self.calls[id]["tool"] != "count" else ():
                if self.was_replayed(attempt) and not self.was_insisted_on(attempt):
                    for newer in ids[index + 1 :]:
                        if any(self.stands(each, attempt.start) for each in self.effective(newer)):
                            yield f"overtaken: {id} was replayed after {newer} had applied"
                            break

    def reads_see_earlier_writes(self, ids):
        additions = [a for id in ids if self.calls[id]["tool"] in ADDS for a in self.effective(id)]
        for id in ids:
            seen = self.final.get(id, {}).get("output")
            if self.calls[id]["tool"] == "count" and seen is not None:
                read = self.attempts[id][-1]
                earlier = [each for each in additions if each.token < read.token]
                # These differ only for a read that ran during a restore.
                least = sum(self.outlasts(each, read.end, "began") for each in earlier)
                most = sum(self.outlasts(each, read.start, "ended") for each in earlier)
                if not set(seen) <= {least, most}:
                    yield f"{id} saw {seen} additions, not {least}"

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

    def effective(self, id):
        return [attempt for attempt in self.attempts[id] if attempt.effects]

    def binding_attempts(self, id):
        """Those that could leave a trace."""
        tool, attempts = self.calls[id]["tool"], self.attempts[id]
        if tool in OUTSIDE:
            return attempts
        if tool in ADDS:
            return self.effective(id)
        return attempts[-1:] if self.final.get(id, {}).get("status") == "ok" else []

    def stands(self, attempt, at):
        """Whether it had run by then, and no restore had begun to undo it."""
        return attempt.start < at and self.outlasts(attempt, at, "began")

    def outlasts(self, attempt, at, edge):
        undone_by = attempt.undone_by
        return undone_by == NEVER or at < getattr(self.history.restores[undone_by], edge)

    def time_of(self, result):
        return datetime.fromisoformat(result["finished_at"]).timestamp() - self.history.booted_at

    def deaths_before(self, attempt):
        dead = [each for each in self.results[attempt.id] if each["status"] == "dead"]
        return [each for each in dead if self.time_of(each) < attempt.start]

    def death_before(self, attempt):
        return next(reversed(self.deaths_before(attempt)), None)

    def was_replayed(self, attempt):
        died = self.death_before(attempt)
        return died and died["revision"] < self.final[attempt.id]["revision"]

    def was_insisted_on(self, attempt):
        died, its_key = self.death_before(attempt), self.calls[attempt.id]["arguments"]["key"]
        return died and any(
            key == its_key and self.time_of(died) < ended and began < attempt.start
            for key, began, ended in self.history.insisted
        )

    def was_moved(self, attempt):
        """A call that a person approves or replays joins the back, unless it has held its key."""
        tool = self.calls[attempt.id]["tool"]
        if tool == "add_or_hold":  # it held nothing while it seemed to have applied
            return any(r["error"]["code"] == "rolled_back" for r in self.deaths_before(attempt))
        return tool == "add_if_approved" or self.was_replayed(attempt)

    def was_forgotten(self, attempt):
        """It was counted after a backup, by a ledger that then went back."""
        restores = self.history.restores
        return any(each.dumped_at < attempt.start < each.ended + THAW_SECONDS for each in restores)

    def was_lost(self, attempt):
        return any(
            pid == attempt.pid and attempt.start < ended and attempt.end > began
            for pid, began, ended in self.history.outages
        )

    def was_frozen(self, attempt):
        """Its permit was given to another, so it counts against no limit."""
        return any(
            pid == attempt.pid and attempt.start < thawed + THAW_SECONDS and attempt.end > frozen
            for pid, frozen, thawed in self.history.freezes
        )
