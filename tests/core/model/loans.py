"""Lending priorities."""

from toolrail.workers.core.protocol import Change


def lend(db, hashes):
    """Say whether any call did."""
    lent = set()
    for row in filter(None, map(db.calls.get, hashes)):
        for lane in row.own_lanes if row.lane is not None and row.key else ():
            ahead = [each for each in db.whole_lane(*lane) if each.position < row.position]
            if ahead and ahead[-1].priority < row.priority:
                loan = lane[1], row.priority
                db.loans[loan] = max(row.position, db.loans.get(loan, 0))
                lent.add((lane, loan))
    changes = {Change(*lane) for lane, _ in lent}
    for lane, loan in lent:
        ahead = (each for each in db.whole_lane(*lane) if each.position < db.loans[loan])
        changes |= {Change(each.partition, each.lane) for each in ahead}
    db.changes += sorted(changes)
    return bool(lent)
