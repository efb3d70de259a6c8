"""The core's data as the composite types of infra/ledger/sql/types.sql, and back."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pydantic import TypeAdapter

from ...contracts.bounds import MAX_OUTPUT_BYTES
from ...contracts.keys import Keys
from ...contracts.messages import Error
from ...contracts.results import encode
from ...infra.ledger import decoded, encoded
from ..core.call import OpenCall, Payload
from ..core.outcomes import Completed, Doubt
from ..core.protocol import Arrival, BucketUpdate, Claim
from ..core.transition import Transition

Values = tuple[Any, ...]

MAX_SHORTENED_BYTES = 2048  # beside a longer record, its envelope is nothing
_DOUBT = TypeAdapter(Doubt)
_REPLY = re.compile(rb',"reply":\{[^{}\\]*\}\}')


def transition(new: Transition) -> Values:
    call, output = new.call, new.output
    if not new.is_plain and output and len(output) <= MAX_OUTPUT_BYTES:
        output = None  # the result has it
    return (
        *(call.call_hash, new.was, new.fencing_token, new.was_revision, new.state, new.revision),
        *(new.attempts, new.failures, new.crashes, new.may_have_applied),
        call.fingerprint if call.writes else None,
        *(new.delay, new.code, new.applied, new.finished_at),
        None if new.is_plain else new.result,
        output,
        _shortened(call) if new.state == "done" else None,
        *(call.completion is not None, new.doubt and encode(new.doubt), new.quiet_in),
    )


def _shortened(call: OpenCall) -> bytes | None:
    """A record as a client lays it out, less what the archive has in columns, and its reply."""
    record = call.payload.record if call.payload else b""
    head = f'{{"v":1,"id":"{call.id}","tool":"{call.tool}","arguments":'.encode()
    if len(record) > MAX_SHORTENED_BYTES or not record.startswith(head):
        return None
    reply = _REPLY.fullmatch(record, max(record.rfind(b',"reply":{'), 0))
    return record[len(head) : reply.start()] if reply else None


def messages(changes: Iterable[Transition]) -> list[Values]:
    return [(new.call.call_hash, *record[:4]) for new in changes for record in new.records or ()]


def notes(changes: Iterable[Transition], grace_seconds: float) -> Iterator[Values]:
    """`grace_seconds` past its time-out, a lost attempt has surely stopped."""
    for new in changes:
        if not (new.events or new.approved):  # a request and a lost attempt have events too
            continue
        call = new.call
        about = call.call_hash, new.revision, new.attempts
        for kind, detail in new.events:
            yield _note("event", about, kind, detail.encode(), new.finished_at)
        if new.awaiting:
            yield _note("request", about, new.awaiting.autonomy, new.request)
        if new.approved and new.status == "ok" and call.who:
            yield _note("trust", about, call.tool, call.who)
        if new.lost:
            yield _note("lost", about, seconds=grace_seconds)


def _note(
    what: str,
    about: tuple[bytes, int, int],
    name: str | None = None,
    detail: bytes | None = None,
    seconds: float | None = None,
) -> Values:
    return about[0], what, *about[1:], name, detail, seconds


def arrival(new: Arrival) -> Values:
    call = new.call
    assert call.payload
    return (
        *(
            call.call_hash,
            call.partition,
            call.lane if call.state in ("waiting", "running") else None,
        ),
        *(new.claim_from, call.tool, call.version, call.effect, encoded(call.key)),
        *(call.fingerprint if call.writes else None, new.by_fingerprint, new.deadline),
        *(call.id.encode(), encoded(call.tenant), encoded(call.principal)),
        *(encoded(call.sent().run_id), call.trace, call.payload.record),
        *(_further(new) if call.further_keys else (None, None)),
        *(new.after or None, None if new.refusal else new.not_before, call.priority),
        *(call.parent, call.hold, call.hold and _turn(call)),
    )


def _turn(call: OpenCall) -> int | None:
    parent = call.sent().step_of
    return parent.hold.turn if parent and parent.hold else None


def placement(new: Arrival) -> Values:
    call = new.call
    return (
        *(call.call_hash, call.revision, call.partition),
        call.lane if call.state in ("waiting", "running") else None,
        *(call.tool, call.version, call.effect, encoded(call.key)),
        *(call.fingerprint if call.writes else None, new.by_fingerprint, new.deadline),
        *(_further(new) if call.further_keys else (None, None)),
        new.not_before,
    )


def completion(new: Arrival) -> Values:
    assert new.completion
    assert new.call.payload
    return new.call.call_hash, completion_text(new.completion), new.call.payload.record


def completion_text(completed: Completed) -> bytes:
    return (
        b"error " + encode(completed.error)
        if completed.error
        else b"ok " + (completed.output or b"")
    )


def _completed(stored: bytes) -> Completed:
    kind, _, text = stored.partition(b" ")
    return (
        Completed(text or None)
        if kind == b"ok"
        else Completed(None, Error.model_validate_json(text))
    )


def cancel(new: Arrival) -> Values:
    return new.call.call_hash, encoded(new.call.principal), new.call.tool


def _further(new: Arrival) -> Values:
    return [key.encode() for key in new.call.further_keys], new.further_partitions


def model_call(new: Arrival) -> Values:
    call = new.call
    return (
        call.call_hash,
        encoded(call.principal),
        new.answer_handed_over,
        encoded(new.model_turn),
        new.sent_at,
    )


def claim(new: Claim) -> Values:
    call = new.call
    known = call.call_hash, call.fencing_token, call.revision
    return *known, new.claim_from, not call.payload, call.doubt is not None


def attempt(call: OpenCall, fencing_token: int, lane: int) -> Values:
    return call.call_hash, fencing_token, lane, call.tool, call.version


def bucket_update(update: BucketUpdate, id: int) -> Values:
    return id, update.bucket.name, (id, *update.assumed), update.new and (id, *update.new)


def bucket_uses(claims: Iterable[Claim], id_of: Callable[..., int]) -> list[Values]:
    return [
        (each.call.call_hash, id_of(bucket), bool(bucket.concurrency))
        for each in claims
        for bucket in each.reservation.buckets
    ]


def open_call(row: Any, now: float) -> OpenCall:
    """From the columns of an open_call, whose times are seconds from `now`."""
    record = row["record"]
    return OpenCall(
        call_hash=row["call_hash"],
        id=row["id"].decode(),
        partition=row["partition"],
        tool=row["tool"],
        tenant=decoded(row["tenant"]),
        principal=decoded(row["principal"]),
        version=row["version"],
        effect=row["effect"],
        key=decoded(row["key"]),
        further_keys=further_keys(row),
        parent=row["parent"],
        hold=row["hold"],
        lane=row["lane"] or 0,
        state=row["state"],
        position=row["position"],
        fencing_token=row["fencing_token"],
        revision=row["revision"],
        attempts=row["attempts"],
        failures=row["failures"],
        crashes=row["crashes"],
        may_have_applied=row["may_have_applied"],
        cancelled=row["cancelled"],
        forced=row["forced"],
        priority=row["priority"],
        completion=row["completion"] and _completed(row["completion"]),
        doubt=row["doubt"] and _DOUBT.validate_json(row["doubt"]),
        fingerprint=row["fingerprint"],
        duplicate_of=decoded(row["duplicate_of"]),
        trace=row["trace"],
        size=row["size"],
        admitted_at=now + row["admitted_in"],
        first_started_at=now + (row["first_started_in"] or row["admitted_in"]),
        started_at=now + (row["started_in"] or 0),
        ready_at=now + (row["ready_in"] or 0),
        quiet_at=now + (row["quiet_in"] or 0),
        payload=None if record is None else Payload(record),
    )


def further_keys(row: Any) -> Keys:
    return tuple(key.decode() for key in row["further_keys"] or ())


def open_calls(rows: Sequence[Any] | None, now: float) -> list[OpenCall]:
    return [open_call(row, now) for row in rows or ()]
