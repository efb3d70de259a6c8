"""From what a caller gives to the bytes of a call, or to its refusal."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from ..contracts.arguments.problems import InvalidArguments
from ..contracts.bounds import MAX_AFTER, MAX_CALL_BYTES, MAX_DEPTH
from ..contracts.jsontext import deeper_than, encode, quick_dumps
from ..contracts.keys import KeyReader, Keys
from ..contracts.messages import HIGHEST_V, Call, CatalogEntry, Earlier, Error, Principal, Result
from ..contracts.names import unknown_tool_message
from ..contracts.plain import plain
from ..contracts.records import WORKERS_FIELDS, earlier_calls, validate_call
from .unanswered import Name

_FIELDS = frozenset({*Call.model_fields, "delay"}).difference(WORKERS_FIELDS)
_PRINCIPAL_FIELDS = frozenset(Principal.model_fields)
_SPANS = (int, float, timedelta)
_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)


def make_call(given: Mapping[str, Any]) -> Call:
    """Unlike a worker, refuse an unknown field: here it is a slip, and not a newer producer."""
    fields = dict(given)
    if not _FIELDS.issuperset(fields):
        unknown = fields.keys() - _FIELDS
        raise TypeError(f"a call has no field {', '.join(sorted(map(repr, unknown)))}")
    who = fields.get("principal")
    if who and isinstance(who, Mapping) and (unknown := who.keys() - _PRINCIPAL_FIELDS):
        raise TypeError(f"a principal has no field {', '.join(sorted(map(repr, unknown)))}")
    if fields.get("id") is None:
        fields["id"] = new_id()
    if type(arguments := fields.get("arguments")) is dict or isinstance(arguments, Mapping):
        fields["arguments"] = dict(arguments)
    if (delay := fields.pop("delay", None)) not in (None, 0, timedelta(0)):
        if fields.get("not_before") is not None:
            raise TypeError("a call has a delay or a not_before, not both")
        fields["not_before"] = _moment("delay", delay)
    if "deadline" in fields:
        fields["deadline"] = _moment("deadline", fields["deadline"])
    return validate_call(fields)


def _moment(name: str, given: Any) -> Any:
    """A span counts from now."""
    if isinstance(given, datetime) and given.utcoffset() is None:
        raise ValueError(f"{name}: {given} has no timezone, so it could be any of many times")
    if not isinstance(given, _SPANS) or isinstance(given, bool):
        return given
    try:
        return datetime.now(UTC) + (given if isinstance(given, timedelta) else timedelta(0, given))
    except (OverflowError, ValueError):
        raise ValueError(f"{name}: {given} is out of range; None sets none") from None


def new_id() -> str:
    """What `str(uuid.uuid4())` gives, in a third of the time."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


class Unsendable(Exception):
    """`ever` says that no other send of this call can have been sent either."""

    def __init__(self, code: str, message: str, *, ever: bool) -> None:
        super().__init__(message)
        self.code, self.ever = code, ever

    def result(self, call: Call, entry: CatalogEntry | None, *, is_new: bool) -> Result:
        """Unless the call's id `is_new`, an earlier send of it may have run."""
        result = refused(call, entry, Error(code=self.code, message=str(self)))
        if result.applied and result.error and not (is_new or self.ever):
            result.applied = "unknown"
            result.error.message = str(self).replace(" Nothing was run.", "")
        return result


class Misuse(Unsendable):
    """No fault of the call, so the client raises for it however it was sent."""


class WouldDeadlock(Misuse):
    def __init__(self, key: str) -> None:
        message = (
            f"The running tool holds the key {key}, so a call on that key can't start until the "
            "tool has ended. Declare the tool with @toolset.workflow and use ctx.call, or submit "
            "the call and don't wait for it."
        )
        super().__init__("would_deadlock", message, ever=False)


class TooNew(Misuse):
    def __init__(self, entry: CatalogEntry) -> None:
        message = (
            "A delay, a priority, a cancel, a completion and a call that must follow another need "
            f"v {HIGHEST_V} of the wire format. The workers of {entry.toolset} read only "
            f"v {entry.highest_v}. Upgrade them."
        )
        super().__init__("workers_too_old", message, ever=False)


def unknown_tool(call: Call, entries: Iterable[CatalogEntry]) -> Unsendable:
    """It may have been offered when the call was first sent."""
    message = unknown_tool_message(call.tool, {entry.name for entry in entries})
    return Unsendable("unknown_tool", message, ever=False)


def encode_call(call: Call, reply: dict[str, Any] | None) -> tuple[bytes, Any]:
    """Give the record, and the arguments as JSON's own types. Raises Unsendable."""
    fields = {name: value for name, value in vars(call).items() if value is not None}
    fields["v"], fields["reply"] = call.least_v, reply
    if not call.cancel:
        del fields["cancel"]
    if (after := fields.pop("after", None)) and call.is_answered:
        fields["after"] = [each if isinstance(each, str) else vars(each) for each in after]
    if completion := call.complete:
        fields["complete"] = vars(completion) | {
            "error": completion.error and vars(completion.error)
        }
    if not fields["metadata"]:
        del fields["metadata"]
    if "principal" in fields:
        fields["principal"] = vars(fields["principal"])
    if call.deadline:
        fields["deadline"] = call.deadline.isoformat()
    if call.not_before:
        fields["not_before"] = call.not_before.isoformat()
    value = quick_dumps(fields, MAX_DEPTH)
    if value is None:
        value, fields = _encode_with_care(fields)
    arguments = fields.get("arguments")
    # A seal is a third longer than the call in it, which has been measured.
    if (size := len(value) - len(call.sealed or "") // 2) > MAX_CALL_BYTES:
        message = f"The call has {size:,} bytes, and the limit is {MAX_CALL_BYTES:,}. Send less."
        # With less metadata, say, the same call would have fitted.
        raise Unsendable(
            "invalid_arguments", message, ever=len(_encode(arguments)) > MAX_CALL_BYTES
        )
    return value, arguments


def encode_following(
    call: Call, arguments: Any, reply: dict[str, Any], follows: Sequence[Name]
) -> bytes:
    """The record of a call that `encode_call` has taken, with more calls in its `after`."""
    named = dict.fromkeys([*earlier_calls(call), *(name[1:] for name in follows)])
    after = [id if tenant == call.tenant else Earlier(id=id, tenant=tenant) for tenant, id in named]
    if len(after) <= MAX_AFTER:
        with contextlib.suppress(Unsendable):  # its size would tell of other tenants' ids
            following = call.model_copy(update={"arguments": arguments, "after": after})
            return encode_call(following, reply)[0]
    message = "The call has no room to name the earlier calls that it must follow. Send less."
    raise Unsendable("invalid_arguments", message, ever=False)


def _encode_with_care(fields: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Also give the fields as JSON's own types."""
    try:
        _check_depth(fields.get("arguments"))
        try:
            value = _encode(fields)
        except TypeError:  # most calls are plain already, and are spared the walk
            fields = plain(fields)
            _check_depth(fields.get("arguments"))
            value = _encode(fields)
    except RecursionError:
        message = f"The arguments nest more than {MAX_DEPTH} levels deep."
        raise Unsendable("invalid_arguments", message, ever=True) from None
    except (TypeError, ValueError) as error:
        message = f"The arguments are not JSON: {error}"
        raise Unsendable("invalid_arguments", message, ever=True) from None
    return value, fields


def _check_depth(arguments: Any) -> None:
    if deeper_than(arguments, MAX_DEPTH):
        raise RecursionError


def _encode(value: Any) -> bytes:
    """Half of a surrogate pair becomes its JSON escape, so that the worker names the fault."""
    return encode(value, _ENCODER).encode(errors="backslashreplace")


def keys_of(call: Call, arguments: Any, reader: KeyReader) -> Keys:
    """The keys that a worker will find in the record."""
    try:
        try:
            return reader.route(arguments, call.principal)
        except InvalidArguments:  # encoding can make them valid, as it does {7: 1}
            return reader.route(plain(arguments), call.principal)
    except ValueError:  # the worker will say what is wrong
        return ()


def refused(call: Call, entry: CatalogEntry | None, error: Error, keys: Keys = ()) -> Result:
    """The result of a call that is never sent."""
    return Result(
        id=call.id,
        toolset=entry.toolset if entry else None,
        tenant=call.tenant,
        tool=call.tool,
        key=keys[0] if keys else None,
        keys=list(keys),
        status="error",
        applied=None if entry and entry.effect == "read" else "no",
        error=error,
        finished_at=datetime.now(UTC),
        run_id=call.run_id,
        metadata=call.metadata,
    )
