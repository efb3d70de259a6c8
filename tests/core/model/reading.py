"""Pages, scans and the poll."""

from toolrail.workers.core.protocol import Findings, LostAttempt, Sighting
from toolrail.workers.store.rows import completion_text

from .tables import GRACE_SECONDS, TIMEOUT_SECONDS


def page_of_lane(db, page):
    rows = [row for row in db.lane(page.partition, page.lane) if row.position > page.after]
    return [db.open_call(row, with_record=False) for row in rows[: page.most]]


def next_lanes(db, scan):
    lanes = {row.lane for row in db.calls.values() if row.partition == scan.partition} - {None}
    lanes = sorted(lane for lane in lanes if lane >= scan.lane)
    return [(scan.partition, lane) for lane in lanes[: scan.most]]


def look_around(db, worker, owned, poll):
    changed = sorted((c for c in db.changes if c[0] in owned), key=lambda c: c[0])[: poll.most]
    for each in changed:
        db.changes.remove(each)
    mine = [row for row in db.calls.values() if row.partition in owned]
    mine = [row for row in mine if row.state != "running" or row.completion]
    due = [row for row in mine if row.due_at and row.due_at <= db.now]
    incoming = [row for row in mine if row.state == "incoming" and not row.due_at]
    incoming *= poll.wants_incoming
    cancellable = filter(None, map(db.calls.get, poll.cancellable))
    _add_forgotten_attempts(db, worker, poll.running)
    db.lost_attempts = {
        lost: ends_by
        for lost, ends_by in db.lost_attempts.items()
        if ends_by >= db.now and lost.fencing_token not in poll.over
    }
    return Findings(
        changed=[each for each in changed if not each.call_hash or _waits(db, each.call_hash)],
        due=_first(db, sorted(due, key=lambda row: (row.due_at, row.position)), poll),
        incoming=_first(db, sorted(incoming, key=lambda row: row.position), poll),
        watched=list(_sightings(db, worker, poll)),
        cancelled=[row.fencing_token for row in cancellable if row.cancelled],
        lost=list(db.lost_attempts),
        has_more_changes=len(changed) == poll.most,
    )


def _waits(db, call_hash):
    return call_hash in db.calls and db.calls[call_hash].state == "waiting"


def _first(db, rows, poll):
    calls, size = [], 0
    for row in rows[: poll.most]:
        if size < poll.most_bytes:
            calls.append(db.open_call(row, with_record=True))
        size += len(row.record) + (len(completion_text(row.completion)) if row.completion else 0)
    return calls


def _sightings(db, worker, poll):
    size = 0
    for row in filter(None, map(db.calls.get, sorted(poll.watched))):
        lease, is_fenced = (
            db.workers.get(row.worker),
            row.effect in ("read", "transactional", "workflow"),
        )
        is_lost = row.worker == worker or not lease or (lease.silent and is_fenced)
        is_orphan = row.state == "running" and is_lost
        needs_record = is_orphan or row.state == "waiting"
        call = db.open_call(row, with_record=needs_record and size < poll.most_bytes)
        size += len(row.record) * needs_record
        yield Sighting(call, is_orphan, is_orphan and db.batches[row.worker][1] == row.call_hash)


def _add_forgotten_attempts(db, worker, running):
    for call in running:
        row, token = db.calls.get(call.call_hash), call.fencing_token
        if not row or (row.state, row.fencing_token) != ("running", token):
            retry = call.call_hash if call.effect == "idempotent" else None
            for lost in (LostAttempt(token, lane, retry, worker) for lane in call.lanes):
                db.lost_attempts.setdefault(lost, db.after(TIMEOUT_SECONDS + GRACE_SECONDS))
