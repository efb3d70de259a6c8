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
from toolrail.workers.core.protocol import Change
from toolrail.workers.core.replay_order import ReplayOrder

from .followers import add_follower
from .later_writes import can_go_first
from .news import set_cancelled
from .transitions import store_transitions


def pause(db, tool):
    db.pauses.add(tool)


def resume(db, tool):
    db.pauses.discard(tool)


def approve(db, call_hash):
    _decide(db, [call_hash], Approved())
    db.calls[call_hash].approved = True


def deny(db, call_hash):
    _decide(db, [call_hash], refused("denied", "No."))


def cancel(db, call_hash):
    row = db.calls[call_hash]
    set_cancelled(db, row)
    is_in_doubt = row.state == "waiting" and row.may_have_applied
    if not (row.state in ("running", "deferred") or is_in_doubt or row.completion):
        _decide(db, [call_hash], cancelled())


def resolve(db, call_hash, has_applied):
    db.calls[call_hash].may_have_applied = has_applied
    _decide(db, [call_hash], Returned(b"null") if has_applied else cancelled())


def discard(db, call_hash):
    row = db.calls[call_hash]
    kept = row.code, row.applied
    _decide(db, [call_hash], Discarded())
    row.code, row.applied = kept


def replay(db, hashes, overruled):
    rows = [db.calls[each] for each in hashes]
    for row in [r for r in rows if r.state == "dead" and r.writes and can_go_first(db, r)]:
        row.state, row.lane, row.position = "held", row.own_lane, row.first_position
    for row in rows:
        row.position = row.first_position if row.state == "dead" else row.position
        row.cancelled, row.forced, row.overruled, row.replayed_at = False, True, overruled, db.now
    _decide(db, hashes, Replayed())
    order = ReplayOrder()
    for row in sorted(rows, key=lambda row: row.position):
        if row.state == "incoming" and (after := order.after(db.open_call(row, with_record=False))):
            add_follower(db, row, after)


def _decide(db, hashes, outcome):
    rows = [db.calls[each] for each in hashes]
    db.changes += sorted({Change(row.partition, row.lane) for row in rows if row.lane is not None})
    calls = [db.open_call(row, with_record=True) for row in rows]
    assert not store_transitions(db, [next_state(call, outcome) for call in calls])
