"""The compare-and-set by which a call leaves a state."""

from typing import NamedTuple

from toolrail.workers.core.protocol import LostAttempt

from .followers import wake_followers
from .tables import GRACE_SECONDS, TIMEOUT_SECONDS
from .waits import end_waits

DUE_SECONDS = 1  # after which any worker sends a row of the outbox
_COPIED = ("state", "revision", "attempts", "failures", "crashes", "may_have_applied", "code")


class Result(NamedTuple):
    id: str
    revision: int
    status: str
    applied: str | None
    code: str | None
    output: bytes | None


def result_of(new):
    return Result(new.call.id, new.revision, new.status, new.applied, new.code, new.output)


def store_transitions(db, changes):
    """Give the hashes of those that were refused."""
    refused = set()
    for new in changes:
        row, expected = db.calls.get(new.call.call_hash), (new.was, new.fencing_token)
        yields = row and row.completion and new.code and not new.call.completion
        is_unaware = row and row.is_under_way and not new.may_have_applied
        yields = yields or (is_unaware and new.crashes > row.crashes)
        is_same = row and (row.state, row.fencing_token) == expected
        if is_same and row.revision == new.was_revision and not yields:
            _store(db, row, new)
        else:
            refused.add(new.call.call_hash)
    stored = {new.call.call_hash for new in changes} - refused
    end_waits(db, stored)
    wake_followers(db, stored)
    return refused


def _store(db, row, new):
    db.version += 1
    for name in _COPIED:
        setattr(row, name, getattr(new, name))
    row.applied, row.duplicate_of = new.applied, None
    if new.status:
        row.result = result_of(new)
        db.outbox[row.result] = db.after(DUE_SECONDS)
    if new.state == "done":
        db.finished[row.call_hash] = db.calls.pop(row.call_hash)
        return
    row.result, row.finished_at = (row.result, db.now) if new.status else (None, None)
    row.lane = row.own_lane if new.state in ("waiting", "deferred", "held") else None
    is_doubted = new.call.completion and new.state == "waiting" and new.doubt
    row.doubt, row.completion = new.doubt, None if new.status or is_doubted else row.completion
    if new.quiet_in is not None:
        row.quiet_at = max(row.quiet_at or 0, db.after(new.quiet_in))
    if new.state in ("dead", "held", "awaiting"):
        row.first_position = row.first_place
    row.ready_at = db.after(new.delay) if new.state == "waiting" else None
    row.due_at = _due_at(row, db.after(new.delay))
    if new.awaiting:
        row.approved = False
    if new.lost:
        retry = row.call_hash if row.passes_own_lost_attempt else None
        for lane in row.lost_lanes:
            lost = LostAttempt(row.fencing_token, lane, retry, row.worker)
            db.lost_attempts[lost] = round(row.started_at + TIMEOUT_SECONDS + GRACE_SECONDS, 6)


def _due_at(row, after_delay):
    if row.result:
        return None
    if row.completion:
        return row.admitted_at
    if row.effect == "workflow" and row.state == "deferred" and row.due_at == row.admitted_at:
        return row.due_at
    if row.is_under_way and row.state != "deferred":
        return None
    if row.state == "deferred" or row.doubt:
        return None if row.state == "waiting" else after_delay
    if row.cancelled:
        return row.admitted_at
    if row.state == "incoming":
        return None
    return row.deadline if row.state == "waiting" else min(row.deadline or after_delay, after_delay)
