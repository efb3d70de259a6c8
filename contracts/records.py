"""Reading a call from a record's bytes, and telling whether two sends are one call."""

import hashlib
import hmac
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from .bounds import (
    MAX_CALL_BYTES,
    MAX_DEPTH,
    MAX_MESSAGE_CHARS,
    MAX_METADATA_BYTES,
    MAX_RECORD_DEPTH,
)
from .jsontext import Repeated, deeper_than, dumps, loads, may_nest, printable, quick_loads
from .messages import Call, Completion
from .names import tool_name
from .numbers import canonical

WORKERS_FIELDS = ("step_of", "wakes", "digest")


class Malformed(ValueError):
    """A record that is no call. `call` holds what is needed to answer it, if that is readable."""

    def __init__(self, reason: str, call: Call | None = None) -> None:
        super().__init__(printable(reason[:MAX_MESSAGE_CHARS]))
        self.call = call


def read_json(record: bytes) -> Any:
    """Raises ValueError."""
    value = quick_loads(record) or loads(record.decode("utf-8-sig"))
    if may_nest(record, MAX_RECORD_DEPTH) and deeper_than(value, MAX_RECORD_DEPTH):
        raise ValueError("nested too deeply")
    return value


def read_call(record: bytes) -> Call:
    try:
        fields = read_json(record)
    except ValueError as error:
        raise Malformed(f"The record is not UTF-8 JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise Malformed("The record is not a JSON object.")
    try:
        if "malformed" in fields and "digest" in fields:
            raise ValueError("it was malformed when it came")
        if len(record) > MAX_CALL_BYTES and not fields.get("sealed"):  # or what is inside counts
            raise ValueError(f"it has {len(record):,} bytes, and the limit is {MAX_CALL_BYTES:,}")
        return validate_call(fields)
    except ValueError as error:
        raise Malformed(f"The call can't be read: {error}.", _salvage(fields)) from None


def validate_call(fields: dict[str, Any]) -> Call:
    """Check all but the arguments, or raise ValueError with every problem on one line."""
    for part in (fields, fields.get("principal"), fields.get("reply"), fields.get("complete")):
        if type(part) is Repeated:
            raise ValueError(f"{', '.join(part.names)} is given more than once")
    try:
        call: Call = Call.__pydantic_validator__.validate_python(fields)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:20])
        raise ValueError("; ".join(problems)) from None
    if call.after and (call.tenant, call.id) in earlier_calls(call):
        raise ValueError("after names the call itself")
    if call.complete:
        _check_completion(call.complete, is_alone=call.is_answered)
    if call.metadata:
        _check_free_form("metadata", call.metadata)
    if (principal := call.principal) and (principal.attributes or principal.roles):
        _check_free_form("principal", [principal.roles, principal.attributes])
    return call


def validate_written(fields: dict[str, Any]) -> Call:
    """For a sender who can be told at once. Were `delay` ignored, its call would run now."""
    if fields.get("delay") is not None:
        raise ValueError("delay is an option of the Python client; give the time as not_before")
    if any(fields.get(name) is not None for name in WORKERS_FIELDS):
        raise ValueError(f"{', '.join(WORKERS_FIELDS)} are only for workers")
    if fields.get("sealed") is not None:
        raise ValueError("give the arguments, which are sealed here")
    return validate_call(fields)


def earlier_calls(call: Call) -> list[tuple[str | None, str]]:
    """The tenant and the id of each call that this one names in `after`."""
    return [
        (call.tenant, each) if isinstance(each, str) else (each.tenant or None, each.id)
        for each in call.after or ()
    ]


def _check_completion(completion: Completion, *, is_alone: bool) -> None:
    if not is_alone:
        raise ValueError("a completion can't also be a cancel or a receipt")
    if completion.error and completion.output is not None:
        raise ValueError("a completion has an output or an error, not both")
    if completion.error:
        _check_free_form("the error", vars(completion.error))
    _check_free_form("the output", completion.output, MAX_CALL_BYTES)


def _check_free_form(name: str, value: Any, most_bytes: int = MAX_METADATA_BYTES) -> None:
    if deeper_than(value, MAX_DEPTH):
        raise ValueError(f"{name} nests more than {MAX_DEPTH} levels deep")
    try:
        size = len(to_json(value))
    except ValueError:
        raise ValueError(f"{name} holds something that is not JSON or not Unicode") from None
    if size > most_bytes:
        raise ValueError(f"{name} has {size:,} bytes, and the limit is {most_bytes:,}")


def _salvage(fields: dict[str, Any]) -> Call | None:
    """Keep the fields that are valid, provided that they say whose call it is."""
    if isinstance(fields, Repeated) and {"id", "principal"} & set(fields.names):
        return None
    kept = {"id": fields.get("id"), "tool": "?", "principal": fields.get("principal")}
    if type(principal := kept["principal"]) is dict:  # its tenant is all that an answer needs
        kept["principal"] = {"tenant": principal.get("tenant")}
    try:
        call = validate_call(kept)
    except ValueError:
        return None
    for name in (
        "principal",
        "tool",
        "arguments",
        "run_id",
        "metadata",
        "reply",
        "sealed",
        "digest",
    ):
        try:
            call = validate_call(kept | {name: fields.get(name)})
        except ValueError:
            continue
        kept[name] = fields.get(name)
    return call


def identify(toolset: str, tenant: str | None, id: str) -> bytes:
    """Sixteen bytes that stand for one call in a namespace.

    The first six are of the id alone, so that the primary key also finds calls by their id. The
    other ten tell apart those that share it. Both are stored, and in every idempotency key.
    """
    tenant = tenant or ""
    whole = hashlib.sha256(f"{toolset}:{len(tenant)}:{tenant}{id}".encode())
    return hashlib.sha256(id.encode()).digest()[:6] + whole.digest()[:10]


def idempotency_key(namespace: str, call_hash: bytes) -> str:
    """Providers have stored these, so it must never change."""
    return hashlib.sha256(namespace.encode() + call_hash).hexdigest()[:32]


def hash_range(id: str) -> tuple[bytes, bytes]:
    """The least and the greatest hash that a call with this id can have."""
    start = identify("", None, id)[:6]
    return start + bytes(10), start + b"\xff" * 10


def same_call(first: Call, second: Call) -> bool:
    """Whether the second of two sends with one id repeats the first."""
    return _essence(first) == _essence(second)


def call_digest(call: Call, secret: bytes) -> str:
    """Equal where `same_call` is true. It is in the locations that gateways have handed out."""
    return hmac.digest(secret, dumps(_essence(call)).encode(), "sha256").hex()[:24]


def _essence(call: Call) -> tuple[str, str | None, str]:
    arguments = call.arguments
    if isinstance(arguments, str):
        try:
            arguments = loads(arguments) if arguments.strip() else None
        except ValueError:
            arguments = call.arguments
    if deeper_than(arguments, MAX_DEPTH + 1):
        arguments = "too deep to run"
    text = dumps(_canonical({} if arguments is None else arguments))
    return tool_name(call.tool), call.principal.id if call.principal else None, text


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        fields = {name: _canonical(value[name]) for name in sorted(value)}
        return [fields, value.names] if isinstance(value, Repeated) else fields
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return canonical(value) if isinstance(value, float) else value
