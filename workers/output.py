"""What a tool returned or raised, as JSON and text that every reader can take."""

import contextlib
import json
import traceback
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from ..contracts.bounds import (
    MAX_DEPTH,
    MAX_MESSAGE_CHARS,
    MAX_METADATA_BYTES,
    MAX_OUTPUT_BYTES,
    MAX_STORED_OUTPUT_BYTES,
)
from ..contracts.jsontext import deeper_than, may_nest
from ..contracts.messages import Error
from ..infra.ledger import Row
from ..tools import ToolError

# Python's and pydantic's parsers refuse a longer integer.
MAX_DIGITS = 4300
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


@dataclass(slots=True)
class Encoded:
    """The JSON that the ledger can keep, and why the result can't carry it, if so."""

    text: bytes | None
    problem: str = ""
    is_json: bool = True


def encode(value: Any) -> bytes:
    """JSON has no NaN, and null would say something else."""
    return to_json(value, inf_nan_mode="strings", fallback=_row_as_object)


def _row_as_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, Row):
        raise TypeError(f"JSON has nothing for a {type(value).__name__}")
    return dict(value)


def encode_output(output: Any) -> tuple[bytes | None, str]:
    """Give the text and the problem of an output, which may be encoded already."""
    done = output if type(output) is Encoded else encoded(output)
    return done.text, done.problem


def encoded(output: Any) -> Encoded:
    try:
        text = encode(output)
        if (text.find(b"NaN") >= 0 or text.find(b"Infinity") >= 0) and not _has_long_number(text):
            text = encode(json.loads(text))  # a model's own settings can leave NaN bare
        if len(text) <= 2 * MAX_DEPTH:  # too short to break any limit
            return Encoded(text)
        if len(text) > MAX_STORED_OUTPUT_BYTES:
            return Encoded(None, f"It has {len(text):,} bytes, which is too many to keep.")
        if _has_long_number(text):
            return Encoded(None, f"It has a number of more than {MAX_DIGITS:,} digits.")
        if len(text) > MAX_OUTPUT_BYTES:
            return Encoded(text, f"It has {len(text):,} bytes. The ledger keeps it.")
        if may_nest(text, MAX_DEPTH) and deeper_than(from_json(text), MAX_DEPTH):
            return Encoded(None, f"It nests more than {MAX_DEPTH} levels deep.")
    except BaseException as error:  # A serializer or a generator is the tool's code.
        return Encoded(None, f"It is not JSON.\n{trace(error)}", is_json=False)
    return Encoded(text)


def _has_long_number(text: bytes) -> bool:
    if len(text) <= MAX_DIGITS or b"0" * (MAX_DIGITS + 1) not in text.translate(_AS_ZEROS):
        return False
    long: list[bool] = []  # the digits may be in a string
    json.loads(text, parse_int=lambda number: long.append(_is_long(number)))
    return any(long)


def _is_long(number: str) -> bool:
    return len(number.lstrip("-")) > MAX_DIGITS


def stored_output(text: bytes) -> Any:
    """Release 0.1.0 stored integers of any length. One that is too long is given as text."""
    return json.loads(text, parse_int=lambda n: n if _is_long(n) else int(n))


def stored_result(text: bytes) -> dict[str, Any]:
    """A result's fields, without an output or details that would not be sent today."""
    result: dict[str, Any] = stored_output(text)
    if _has_long_number(text):
        if result["error"]:
            result["error"]["details"] = None
        else:
            result |= {"output": None, "output_omitted": True}
    return result


def tool_error(error: ToolError) -> Error:
    details, problem = encode_output(error.details)
    fits = details and not problem and len(details) <= MAX_METADATA_BYTES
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


def unicode(text: str, *, cut: str = "") -> str:
    """Bounded, and with lone surrogates written as escapes. `cut` marks a text that was longer."""
    if len(text) > MAX_MESSAGE_CHARS:
        text = text[: MAX_MESSAGE_CHARS - len(cut)] + cut
    return text.encode(errors="backslashreplace").decode()
