"""The JSON and the text of results, in a form that every reader can take."""

import json
from typing import Any

from pydantic_core import to_json

from .bounds import MAX_MESSAGE_CHARS
from .jsontext import dumps

# Python's and pydantic's parsers refuse a longer integer.
MAX_DIGITS = 4300
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def encode(value: Any) -> bytes:
    """JSON has no NaN, and null would say something else."""
    return to_json(value, inf_nan_mode="strings")


def encode_completed(output: Any) -> bytes:
    """An output that came as JSON, with every digit of its numbers."""
    try:
        return dumps(output, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except ValueError:
        return encode(output)


def has_long_number(text: bytes) -> bool:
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
    if has_long_number(text):
        if result["error"]:
            result["error"]["details"] = None
        else:
            result |= {"output": None, "output_omitted": True}
    return result


def unicode(text: str, *, cut: str = "") -> str:
    """Bounded, and with lone surrogates written as escapes. `cut` marks a text that was longer."""
    if len(text) > MAX_MESSAGE_CHARS:
        text = text[: MAX_MESSAGE_CHARS - len(cut)] + cut
    return text.encode(errors="backslashreplace").decode()
