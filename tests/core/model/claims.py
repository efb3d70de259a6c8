"""The lane rule, and the buckets."""

from toolrail.workers.core.buckets import BucketState
from toolrail.workers.core.protocol import Grant


def may_start(db, row, claim_from):
    own = row.call_hash if row.passes_own_lost_attempt else b""
    return not (
        conflicts(db, row, claim_from)
        or any(each.lane in row.lost_lanes and each.retry != own for each in db.lost_attempts)
        or db.pauses & {"", row.tool}
    )


def conflicts(db, row, claim_from=0):
    first, *further = (in_the_way(db, row, lane) for lane in row.own_lanes)
    return [e for e in first if e.position >= claim_from] + [e for lane in further for e in lane]


def in_the_way(db, row, lane):
    return [
        earlier
        for earlier in db.whole_lane(*lane)
        if earlier.position < row.position
        and not (row.effect == earlier.effect == "read" and earlier.state != "held")
    ]


def start(db, row, worker, fencing_token):
    db.version += 1
    if not row.attempts:
        row.first_started_at = db.now
    row.state, row.worker, row.fencing_token = "running", worker, fencing_token
    row.attempts, row.started_at = row.attempts + 1, db.now


def claim(db, worker, owned, claims, unclaimable, refused_buckets):
    granted = {}
    for call, claim_from, reservation in claims:
        row = db.calls.get(call.call_hash)
        if (
            row
            and (row.state, row.fencing_token) == ("waiting", call.fencing_token)
            and row.revision == call.revision
            and row.partition in owned
            and bool(row.doubt) == bool(call.doubt)
            and not (row.completion or (row.cancelled and not (row.doubt or row.is_under_way)))
            and call.call_hash not in unclaimable
            and refused_buckets.isdisjoint(reservation.buckets)
            and may_start(db, row, claim_from)
        ):
            start(db, row, worker, db.next_number())
            record = None if call.payload else row.record
            granted[call.call_hash] = Grant(row.fencing_token, record, row.checkpoint)
            limited = [bucket for bucket in reservation.buckets if bucket.concurrency]
            db.permits += [(row.fencing_token, bucket, worker) for bucket in limited]
    return granted


def bucket_state(db, bucket):
    running = sum(each == bucket and worker in db.workers for _, each, worker in db.permits)
    return db.buckets.get(bucket, BucketState())._replace(running=running)


def reserve(db, updates):
    refused = set()
    for bucket, assumed, new in updates:
        state = bucket_state(db, bucket)
        is_less = state.full_at > assumed.full_at or state.running > assumed.running
        if is_less or state[1:5] != assumed[1:5]:
            refused.add(bucket)
        elif new:
            db.buckets[bucket] = new
    return refused
