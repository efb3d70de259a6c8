"""Calls that stay out of their lanes until others have their places."""

import math

from toolrail.workers.core.protocol import Joined

from .tables import FollowerRow

OUTSIDE_LANES = math.inf


def add_follower(db, row, after):
    if row.completion:
        return
    row.due_at = OUTSIDE_LANES
    new = FollowerRow(row.position, row.partition, db.now, [])
    db.followers.setdefault(row.call_hash, new).after += after


def has_no_place(db, call_hash):
    row = db.find(call_hash)
    return call_hash in db.followers or not row or row.state == "incoming"


def woken_followers(db, owned):
    woken = [each for each, f in db.followers.items() if not f.awaited and f.partition in owned]
    return sorted(woken, key=lambda each: db.followers[each].position)


def wake_followers(db, hashes):
    woken = [each for each, follower in db.followers.items() if follower.awaited in hashes]
    for each in woken:
        db.followers[each].awaited = None
    return woken


def follow(db, owned, most):
    joined, woken = [], woken_followers(db, owned)[:most]
    while woken and most > 0:
        most -= len(woken)
        for follower in map(db.followers.get, woken):
            follower.awaited = next((e for e in follower.after if has_no_place(db, e)), None)
        freed = [each for each in woken if not db.followers[each].awaited]
        freed.sort(key=lambda each: db.followers[each].position)
        moved = [_free(db, each) for each in freed]
        joined += sorted(filter(None, moved), key=lambda each: each.position)
        woken = [e for e in wake_followers(db, freed) if db.followers[e].partition in owned]
    return joined


def _free(db, call_hash):
    del db.followers[call_hash]
    db.version += 1
    row, position = db.calls.get(call_hash), db.next_number()
    if not row or row.due_at != OUTSIDE_LANES:
        return None
    row.due_at = None
    if not (row.first_position or row.ready_at):
        row.state, row.lane = "waiting", row.own_lane
        row.position, row.due_at = position, row.deadline
    return Joined(call_hash, row.partition, row.lane, row.position)


def give_up_following(db, seconds):
    stuck = {each for each in db.followers if _is_stuck(db, each, 2 * seconds)}
    for call_hash, follower in db.followers.items():
        cut = follower.awaited if call_hash in stuck else None
        left = [each for each in follower.after if db.find(each) and each != cut]
        if follower.since < db.after(-seconds) and left != follower.after:
            db.version += 1
            follower.after, follower.awaited = left, None
            if (row := db.calls.get(call_hash)) and row.due_at == OUTSIDE_LANES:
                row.due_at = db.now


def _is_stuck(db, call_hash, seconds):
    follower, seen = db.followers[call_hash], set()
    awaited = db.followers.get(follower.awaited)
    if not awaited or awaited.position < follower.position or follower.since >= db.after(-seconds):
        return False
    while call_hash in db.followers and call_hash not in seen:
        seen.add(call_hash)
        call_hash = db.followers[call_hash].awaited
    return call_hash in seen or (call_hash is not None and not db.find(call_hash))
