"""An operator's steps, as workers/decisions.py and ops/admin take them."""

from toolrail.workers.core.lifecycle import next_state
from toolrail.workers.core.outcomes import (
    Approved,
    Discarded,
    Replayed,
    Returned,
    cancelled,
    refused,
)

from .transitions import store_transitions


def pause(db, tool):
    db.pauses.add(tool)


def resume(db, tool):
    db.pauses.discard(tool)


def approve(db, call_hash):
    _decide(db, call_hash, Approved())
    db.calls[call_hash].approved = True


def deny(db, call_hash):
    _decide(db, call_hash, refused("denied", "No."))


def cancel(db, call_hash):
    row = db.calls[call_hash]
    row.cancelled, row.due_at = True, None if row.state == "incoming" else row.admitted_at
    if not (row.state == "running" or (row.state == "waiting" and row.may_have_applied)):
        _decide(db, call_hash, cancelled())


def resolve(db, call_hash, has_applied):
    db.calls[call_hash].may_have_applied = has_applied
    _decide(db, call_hash, Returned(b"null") if has_applied else cancelled())


def discard(db, call_hash):
    row = db.calls[call_hash]
    kept = row.code, row.applied
    _decide(db, call_hash, Discarded())
    row.code, row.applied = kept


def replay(db, call_hash, overruled):
    row = db.calls[call_hash]
    lane = db.lane(row.partition, row.own_lane)
    following = [each.state for each in lane if each.position >= row.first_position]
    if row.state == "dead":
        row.position = row.first_position
        if row.writes and following[:1] == ["held"]:
            row.state, row.lane = "held", row.own_lane
    row.cancelled, row.forced, row.overruled, row.replayed_at = False, True, overruled, db.now
    _decide(db, call_hash, Replayed())


def _decide(db, call_hash, outcome):
    row = db.calls[call_hash]
    if row.lane is not None:
        db.changes.append((row.partition, row.lane))
    assert not store_transitions(db, [next_state(db.open_call(row, with_record=True), outcome)])
