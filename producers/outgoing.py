"""From what a caller gives to the bytes of a call, or to its refusal."""

import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import to_jsonable_python

from ..contracts.bounds import MAX_CALL_BYTES, MAX_DEPTH
from ..contracts.jsontext import deeper_than
from ..contracts.keys import KeyReader, MissingPrincipal
from ..contracts.messages import Call, CatalogEntry, Error, Principal, Result
from ..contracts.problems import InvalidArguments
from ..contracts.records import Malformed, read_call, validate_call

_FIELDS = frozenset(Call.model_fields)
_encode = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, default=to_jsonable_python
).encode


def make_call(given: Mapping[str, Any]) -> Call:
    """Unlike a worker, refuse an unknown field: here it is a slip, and not a newer producer."""
    if unknown := given.keys() - _FIELDS:
        raise TypeError(f"a call has no field {', '.join(sorted(map(repr, unknown)))}")
    principal = given.get("principal")
    if isinstance(principal, Mapping) and (unknown := principal.keys() - Principal.model_fields):
        raise TypeError(f"a principal has no field {', '.join(sorted(map(repr, unknown)))}")
    fields = dict(given)
    if fields.get("id") is None:
        fields["id"] = str(uuid.uuid4())
    if isinstance(fields.get("arguments"), Mapping):
        fields["arguments"] = dict(fields["arguments"])
    deadline = fields.get("deadline")
    if isinstance(deadline, int | float | timedelta) and not isinstance(deadline, bool):
        try:
            span = deadline if isinstance(deadline, timedelta) else timedelta(seconds=deadline)
            fields["deadline"] = datetime.now(UTC) + span
        except (OverflowError, ValueError):
            raise ValueError(f"deadline: {deadline} is out of range; None sets none") from None
    return validate_call(fields)


def encode_call(call: Call, reply: dict[str, Any]) -> bytes:
    if deeper_than(call.arguments, MAX_DEPTH):
        raise InvalidArguments(f"The arguments nest more than {MAX_DEPTH} levels deep.")
    fields = {name: value for name, value in vars(call).items() if value is not None}
    try:
        # Half of a surrogate pair becomes its JSON escape, so that the worker names the fault.
        value = _encode(fields | {"reply": reply}).encode(errors="backslashreplace")
    except (TypeError, ValueError) as error:
        raise InvalidArguments(f"The arguments are not JSON: {error}") from None
    if len(value) > MAX_CALL_BYTES:
        raise InvalidArguments(
            f"The call has {len(value):,} bytes, and the limit is {MAX_CALL_BYTES:,}. Send less."
        )
    return value


def route_of(call: Call, encoded: bytes, keys: KeyReader) -> str:
    """The key that a worker will find in the record. Without one, the call goes by its id."""
    try:
        try:
            key = keys.key(call.arguments, call.principal)
        except InvalidArguments:  # encoding can make them valid, as it does {7: 1}
            key = keys.key(read_call(encoded).arguments, call.principal)
    except (InvalidArguments, MissingPrincipal, Malformed):  # the worker will say so
        return call.id
    return call.id if key is None else key


def refused(call: Call, entry: CatalogEntry | None, error: Error, key: str | None = None) -> Result:
    """The result of a call that is never sent."""
    return Result(
        id=call.id,
        toolset=entry.toolset if entry else None,
        tenant=call.tenant,
        tool=call.tool,
        key=key,
        status="error",
        applied=None if entry and entry.effect == "read" else "no",
        error=error,
        finished_at=datetime.now(UTC),
        run_id=call.run_id,
        metadata=call.metadata,
    )
