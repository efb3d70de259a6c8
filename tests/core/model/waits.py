"""Calls that wait for one through a further key."""

from toolrail.workers.core.protocol import Change

from .claims import in_the_way


def wait_for_turn(db, hashes):
    blockers = {}
    for row in filter(None, map(db.calls.get, hashes)):
        if row.state != "waiting":
            continue
        first, *further = (in_the_way(db, row, lane) for lane in row.own_lanes)
        unseen = [each for each in first if each.lane != row.lane]
        unseen += [each for lane in further for each in lane]
        if unseen:
            blocker = blockers[row.call_hash] = max(unseen, key=lambda e: e.position).call_hash
            db.waits[blocker, row.call_hash] = Change(row.partition, row.lane, row.call_hash)
    return blockers


def end_waits(db, hashes):
    db.changes += [db.waits.pop(each) for each in sorted(db.waits) if each[0] in hashes]
