"""The ledger's steps in words."""

from ..model.commit import TOO_LATE

_OF_BATCH = "released returned_permits transitions placements arrivals model_calls refusals buckets"
_OF_BATCH += " claims pages scans poll marks entered cached queued reports completions cancels"
_OF_BATCH += " wakes"
_OF_RECEIPT = "outdated known set_aside overtaken blocked refused_buckets joined blockers has_lent"
_OF_FINDINGS = "changed due incoming watched"
PARTS = f"{_OF_BATCH} {_OF_RECEIPT} {_OF_FINDINGS}".split()


def parts_of(batch, receipt):
    """Those that are not empty."""
    wholes = (batch, _OF_BATCH), (receipt, _OF_RECEIPT), (receipt.findings, _OF_FINDINGS)
    return [
        name for whole, names in wholes if whole for name in names.split() if getattr(whole, name)
    ]


def describe(world, name, arguments, answer):
    if name == "commit":
        return _batch(world, *arguments, answer)
    if name == "store_transitions":
        return f"a tool commits {_changes(arguments[0], answer)}"
    words = _named(world, arguments)
    return None if name == "renew_lease" else f"{name} {words} {answer or ''}"


def _named(world, value):
    if isinstance(value, list | tuple):
        return [_named(world, each) for each in value]
    return world.sent[value].id if isinstance(value, bytes) else value


def _batch(world, worker, batch, receipt):
    head = f"worker {worker} batch {batch.number}"
    if receipt is None or receipt == TOO_LATE:
        return f"{head}: {receipt or 'fenced'}"
    found, arrivals = receipt.findings, zip(batch.arrivals, receipt.positions, strict=True)
    parts = {
        "releases": _ids(batch.released),
        "changes": _changes(batch.transitions + batch.refusals, receipt.outdated),
        "completes": _ids(each.call for each in batch.completions),
        "cancels": _ids(each.call for each in batch.cancels),
        "places": _ids(each.call for each in batch.placements),
        "admits": [_arrival(each, position, receipt) for each, position in arrivals],
        "claims": [(c.id, receipt.claimed.get(c.call_hash, [0])[0]) for c, *_ in batch.claims],
        "lets in": _named(world, [(each.call_hash, each.position) for each in receipt.joined]),
        "blocks": _named(world, list(receipt.blockers.items())),
        "is outdated": sorted(bucket.name for bucket in receipt.refused_buckets),
        "pages": batch.pages and [len(batch.pages), *_ids(receipt.paged)],
        "scans": batch.scans and [len(receipt.scanned)],
        "finds due": found and _ids(found.due),
        "finds incoming": found and _ids(found.incoming),
        "finds changed": found and len(found.changed),
        "finds orphans": found and _ids(each.call for each in found.watched if each.is_orphan),
    }
    said = "; ".join(f"{what} {value}" for what, value in parts.items() if value)
    return said and f"{head}: {said}"


def _arrival(arrival, position, receipt):
    marks = [
        name for name in ("known", "set_aside", "blocked") if position in getattr(receipt, name)
    ]
    call = arrival.call
    return " ".join([call.id, call.tool, f"{call.keys}@{position}", call.state, *marks])


def _changes(changes, refused):
    return [
        f"{new.call.id} {new.was}>{new.state} {new.code or ''}".strip()
        + " REFUSED" * (new.call.call_hash in refused)
        for new in changes
    ]


def _ids(calls):
    return [call.id for call in calls]
