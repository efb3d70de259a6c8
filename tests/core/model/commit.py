"""The function commit_batch."""

from toolrail.workers.core.protocol import Receipt

from .admission import admit, place
from .claims import bucket_state, claim, reserve
from .followers import follow, wake_followers, woken_followers
from .later_writes import last_write
from .loans import lend
from .news import store_cancels, store_completions, store_reports, store_wakes
from .reading import look_around, next_lanes, page_of_lane
from .tables import OFFSET
from .transitions import store_transitions
from .waits import wait_for_turn

TOO_LATE = "a later batch of this worker has been committed"


def commit(db, worker, batch):
    """Give a receipt, or None if the batch is fenced, or TOO_LATE."""
    if batch.number <= db.batches.get(worker, (0, None))[0]:
        return TOO_LATE
    db.batches[worker] = batch.number, batch.isolated
    owned = {n for n, each in enumerate(db.partitions) if each.epoch in batch.epochs}
    if (batch.poll and len(owned) < len(batch.epochs)) or not batch.touched <= owned:
        return None
    receipt = Receipt(clock_offset=OFFSET, paused=sorted(db.pauses))
    has_followers = batch.has_followers or woken_followers(db, owned)

    if batch.released:
        _release(db, worker, batch)
    db.permits = [permit for permit in db.permits if permit[0] not in batch.returned_permits]
    receipt.reported = store_reports(db, batch.reports)
    store_completions(db, batch.completions)
    receipt.outdated = store_transitions(db, batch.transitions)

    receipt.overtaken = place(db, batch.placements, owned)
    resent = admit(db, worker, batch, receipt)
    store_transitions(db, [each for each in batch.refusals if each.call.call_hash not in resent])
    store_cancels(db, batch.cancels)
    store_wakes(db, batch.wakes)
    stored = {each.call.call_hash for each in batch.arrivals + batch.placements}
    wake_followers(db, stored)
    receipt.joined = follow(db, owned, batch.most_followers) if has_followers else []
    receipt.has_lent = lend(db, stored | {each.call_hash for each in receipt.joined})
    for number, fetch in batch.progress.items():
        db.partitions[number].next_offset = fetch.next_offset

    refused = receipt.refused_buckets = reserve(db, batch.buckets)
    receipt.claimed = claim(db, worker, owned, batch.claims, receipt.outdated | resent, refused)
    receipt.buckets = {each.bucket: bucket_state(db, each.bucket) for each in batch.buckets}

    receipt.last_writes = [last_write(db, db.calls.get(call.call_hash)) for call in batch.cached]
    receipt.paged = [call for page in batch.pages for call in page_of_lane(db, page)]
    receipt.scanned = [lane for scan in batch.scans for lane in next_lanes(db, scan)]
    receipt.findings = batch.poll and look_around(db, worker, owned, batch.poll)
    receipt.blockers = wait_for_turn(db, _not_started(batch, receipt))
    receipt.new_epochs = [(n, db.next_number()) for n in sorted(batch.touched) if batch.marks]
    for number, epoch in receipt.new_epochs:
        db.partitions[number].epoch = epoch
    return receipt


def _not_started(batch, receipt):
    arrivals = zip(batch.arrivals, receipt.positions, strict=True)
    calls = [each.call for each, position in arrivals if position in receipt.blocked]
    calls += [each.call for each in batch.claims if each.call.call_hash not in receipt.claimed]
    return [call.call_hash for call in (*batch.queued, *calls)]


def _release(db, worker, batch):
    for row in filter(None, (db.calls.get(call.call_hash) for call in batch.released)):
        if row.state == "running" and row.worker == worker and row.fencing_token > batch.last_token:
            row.state, row.attempts = "waiting", row.attempts - 1
    db.permits = [each for each in db.permits if each[2] != worker or each[0] <= batch.last_token]
