"""What a tool returned or raised, as JSON and text that every reader can take."""

import contextlib
import json
import traceback
from typing import Any

from pydantic_core import from_json, to_json

from ...contracts.bounds import (
    MAX_DEPTH,
    MAX_MESSAGE_CHARS,
    MAX_METADATA_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_STORED_OUTPUT_BYTES,
)
from ...contracts.jsontext import deeper_than, may_nest
from ...contracts.messages import Error
from ...contracts.results import MAX_DIGITS, has_long_number, unicode
from ...infra.ledger import Row
from ...tools import ToolError
from ..core.outcomes import Returned

NOT_JSON = "It is not JSON."


def _encode(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="strings", fallback=_row_as_object)


def _row_as_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, Row):
        raise TypeError(f"JSON has nothing for a {type(value).__name__}")
    return dict(value)


def _returned(output: Any) -> Returned:
    """Raises only for a value that is not JSON. A serializer or a generator is the tool's code."""
    text = _encode(output)
    if (text.find(b"NaN") >= 0 or text.find(b"Infinity") >= 0) and not has_long_number(text):
        text = _encode(json.loads(text))  # a model's own settings can leave NaN bare
    if len(text) <= 2 * MAX_DEPTH:  # too short to break any limit
        return Returned(text)
    if len(text) > MAX_STORED_OUTPUT_BYTES:
        return Returned(None, f"It has {len(text):,} bytes, which is too many to keep.")
    if has_long_number(text):
        return Returned(None, f"It has a number of more than {MAX_DIGITS:,} digits.")
    if len(text) > MAX_OUTPUT_BYTES:
        return Returned(text, f"It has {len(text):,} bytes. The ledger keeps it.")
    if may_nest(text, MAX_DEPTH) and deeper_than(from_json(text), MAX_DEPTH):
        return Returned(None, f"It nests more than {MAX_DEPTH} levels deep.")
    return Returned(text)


def encode_output(output: Any) -> Returned:
    try:
        return _returned(output)
    except BaseException as error:
        return Returned(None, f"{NOT_JSON}\n{trace(error)}")


def tool_error(error: ToolError) -> Error:
    given = encode_output(error.details)
    details = None if given.problem else given.output
    fits = details and len(details) <= MAX_METADATA_BYTES
    return Error(
        code=unicode(error.code),
        source="tool",
        retryable=error.retryable,
        details=from_json(details) if details and fits else None,
        message=unicode(error.message),
    )


def trace(error: BaseException) -> str:
    """A traceback for the operator. Where it is too long, its end says the most."""
    with contextlib.suppress(Exception):
        text = "".join(traceback.format_exception(error))
        half = MAX_MESSAGE_CHARS // 2 - 4
        return unicode(text if len(text) <= 2 * half else f"{text[:half]}\n...\n{text[-half:]}")
    return type(error).__name__
