"""A call's row as an operator may see it."""

import contextlib
import operator
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from ...contracts.bounds import MAX_DEPTH
from ...contracts.jsontext import deeper_than, dumps, first_repeated, loads
from ...contracts.messages import Call, Principal, Result
from ...contracts.numbers import displayed
from ...contracts.results import stored_result
from ...contracts.sensitive.redaction import MASK, Redactor
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...workers.for_ops import UNREADABLE, OpenCall, Payload, Redaction, answerable


class Event(BaseModel):
    """A check, a failed attempt or a decision."""

    at: datetime
    revision: int
    attempt: int
    kind: str
    detail: str
    actor: str | None


class Shown(NamedTuple):
    principal: Principal | None
    arguments: Any
    redactor: Redactor | None


def shown_call(row: Row, redaction: Redaction, column: str = "record") -> Shown:
    """`row` has the call's tool, its code, and a record in `column`."""
    call = answerable(row[column]) or Call.model_construct(id="", tool=UNREADABLE)
    payload = Payload(row[column], call)
    stored = OpenCall(call_hash=b"", id=call.id, partition=0, tool=row["tool"], payload=payload)
    redactor = redaction.redactor(stored, row["code"])
    arguments = redactor.arguments(call.arguments) if redactor else call.arguments
    if deeper_than(arguments, MAX_DEPTH):
        arguments = "[nested too deeply to show]"
    return Shown(call.principal, _encodable(arguments), redactor)


def with_hidden(edited: Any, shown: Any, real: Any) -> Any:
    """An edit of what was `shown`, with the `real` value wherever a mask was left as it stood."""
    if MASK not in dumps(edited, default=str):
        return edited
    if edited == shown:
        return real
    edited, real = _opened(edited), _opened(real)
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(real, dict):
        known = edited.keys() & shown.keys() & real.keys()
        return edited | {n: with_hidden(edited[n], shown[n], real[n]) for n in known}
    # Only while one item at most has changed is it sure that none has moved.
    are_lists = all(isinstance(e, list) and len(e) == len(edited) for e in (edited, shown, real))
    if are_lists and sum(map(operator.ne, edited, shown)) <= 1:
        return list(map(with_hidden, edited, shown, real))
    return edited


def _opened(value: Any) -> Any:
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and isinstance(opened := loads(value), dict | list):
            return value if first_repeated(opened) else opened
    return value


def read_result(stored: bytes) -> Result:
    try:
        return Result.model_validate(stored_result(stored))
    except ValidationError:
        raise ToolrailError("The call has a result that needs a later toolrail. Upgrade.") from None


def _encodable(value: Any) -> Any:
    """With lone surrogates written as escapes, and as text a number that a float would round."""
    if isinstance(value, float):
        return displayed(value)
    if isinstance(value, dict):
        return {_encodable(name): _encodable(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
