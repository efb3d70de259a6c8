"""Giving calls their places."""

from .claims import may_start, start
from .followers import add_follower
from .later_writes import is_overtaken, repeated_by
from .tables import Row


def admit(db, worker, batch, receipt):
    """Give the hashes of which no arrival was new."""
    receipt.positions = [db.next_number() for _ in batch.arrivals]
    receipt.known, receipt.set_aside, receipt.blocked, added = set(), set(), set(), {}
    for arrival, position in zip(batch.arrivals, receipt.positions, strict=True):
        call = arrival.call
        if db.find(call.call_hash):
            receipt.known.add(position)
            db.resends[call.call_hash] = False
            continue
        row = db.calls[call.call_hash] = Row(
            **{
                name: getattr(call, name)
                for name in ("call_hash", "id", "tenant", "parent", "hold")
            },
            **_read_from(arrival),
            record=call.payload.record,
            position=position,
            admitted_at=db.now,
            priority=call.priority,
        )
        _join(db, row, call, None if arrival.refusal else arrival.not_before)
        if arrival.after:
            row.state = "incoming"
            add_follower(db, row, arrival.after)
        added[call.call_hash] = arrival
    for arrival in batch.model_calls:
        if arrival.call.call_hash in added:
            _judge_repeat(db, db.calls[arrival.call.call_hash], arrival.model_turn, receipt)
    for call_hash, arrival in added.items():
        row = db.calls[call_hash]
        if arrival.claim_from is None or row.state != "waiting":
            continue
        if may_start(db, row, arrival.claim_from):
            start(db, row, worker, row.position)
        else:
            receipt.blocked.add(row.position)
    return {each.call.call_hash for each in batch.arrivals} - set(added)


def place(db, placements, owned):
    """Give the replays that a later write has overtaken."""
    rows = [db.calls.get(each.call.call_hash) for each in placements if each.call.revision]
    letters = [row for row in rows if row and row.replayed_at and not row.overruled]
    replayed_at = min((row.replayed_at for row in letters), default=0)
    passed = {row.call_hash for row in letters if is_overtaken(db, row, replayed_at)}
    for arrival in placements:
        call = arrival.call
        if call.call_hash in passed:
            continue
        row, position = db.calls.get(call.call_hash), db.next_number()
        if row and row.state in ("incoming", "delayed") and row.revision == call.revision:
            if row.partition not in owned:
                continue
            for name, value in _read_from(arrival).items():
                setattr(row, name, value)
            admitted_at = db.now if row.state == "delayed" else row.admitted_at
            _join(db, row, call, arrival.not_before)
            row.admitted_at = admitted_at
            row.position = position if row.state == "waiting" else row.position
    return passed


def _read_from(arrival):
    call = arrival.call
    fields = {n: getattr(call, n) for n in ("partition", "tool", "version", "effect", "key")}
    fingerprint = call.fingerprint if call.writes else None
    fields |= {"further_keys": call.further_keys, "further_partitions": arrival.further_partitions}
    return fields | {"fingerprint": fingerprint, "deadline": arrival.deadline}


def _join(db, row, call, not_before):
    db.version += 1
    row.ready_at = row.due_at = not_before
    if call.state in ("waiting", "running"):
        row.state, row.lane, row.due_at = "waiting", call.lane, row.deadline
    else:
        row.state = "delayed" if not_before else "incoming"
    if row.cancelled or row.completion:
        row.due_at = row.admitted_at


def _judge_repeat(db, row, model_turn, receipt):
    earlier = repeated_by(db, row, model_turn)
    db.unanswered[(earlier or row).call_hash] = model_turn
    if earlier:
        row.state, row.lane, row.due_at, row.duplicate_of = "incoming", None, None, earlier.id
        receipt.set_aside.add(row.position)
