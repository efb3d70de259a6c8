"""JSON as it was written: nothing in it is completed, dropped, rounded or merged silently."""

import json
import re
import uuid
from collections import Counter
from typing import Any

from pydantic_core import from_json, to_json

from .numbers import Digits, Written, read_float


class Repeated(dict[str, Any]):
    """An object in whose text the fields in `names` stood more than once."""

    names: list[str]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    repeated = Repeated(fields)
    repeated.names = [name for name, n in Counter(name for name, _ in pairs).items() if n > 1]
    return repeated


_SCALARS = frozenset({str, int, float, bool, type(None)})
_MAX_QUICK_BYTES = 4096  # so that a try in vain costs little, and no number is too long for Python
_MAX_QUICK_BITS = 64
_FRACTION = re.compile(rb"\.\d+(?:[,}\]eE]|$)")
_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=read_float)


def loads(text: str) -> Any:
    """Parse one JSON value, or raise ValueError.

    Repeated fields, NaN and lone surrogates are kept, so that the caller can say where they are.
    """
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def quick_loads(text: bytes) -> Any:
    """What `loads` gives, for short and compact text with no fraction in it. For any other, None.

    This parser is faster, but would drop a repeated field. If it had, the text would not come back.
    """
    if len(text) > _MAX_QUICK_BYTES or _FRACTION.search(text):
        return None
    try:
        value = from_json(text)
    except ValueError:
        return None
    return value if to_json(value) == text else None


def quick_dumps(value: Any, levels: int) -> bytes | None:
    """What `dumps` gives as compact UTF-8, or None if the value needs more care than this takes.

    It takes JSON's own types but floats, in no more than `levels` objects and arrays.
    """
    try:
        return to_json(value) if _is_simple((value,), levels) else None
    except ValueError:  # half of a surrogate pair
        return None


def _is_simple(items: Any, levels: int) -> bool:
    for item in items:
        kind = type(item)
        if kind is str or item is None or kind is bool:
            continue
        if kind is int:
            if item.bit_length() > _MAX_QUICK_BITS:
                return False
        elif kind is dict and levels:
            for name in item:
                if type(name) is not str:
                    return False
            if not _is_simple(item.values(), levels - 1):
                return False
        elif not (kind is list and levels and _is_simple(item, levels - 1)):
            return False
    return True


def dumps(value: Any, **options: Any) -> str:
    """Like `json.dumps`, but the numbers that `loads` read keep their digits."""
    return encode(value, json.JSONEncoder(**options))


def encode(value: Any, encoder: json.JSONEncoder) -> str:
    """`dumps`, for those who keep their encoder."""
    text = encoder.encode(value)  # first, since it refuses a value that contains itself
    if not _has_digits([value]):
        return text
    mark = uuid.uuid4().hex  # the encoder writes no text without quotes, so they are taken off
    return re.sub(f'"{mark}(.*?)"', r"\1", encoder.encode(_marked(value, mark)))


def _has_digits(items: Any) -> bool:
    for item in items:
        if type(item) in _SCALARS:
            continue
        if isinstance(item, Written | Digits):
            return True
        if isinstance(item, dict) and _has_digits(item.values()):
            return True
        if isinstance(item, list | tuple) and _has_digits(item):
            return True
    return False


def _marked(value: Any, mark: str) -> Any:
    if isinstance(value, dict):
        return {name: _marked(item, mark) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_marked(item, mark) for item in value]
    return f"{mark}{value}" if isinstance(value, Written | Digits) else value


def first_repeated(value: Any) -> str | None:
    """The path of a field that stood more than once in the text that `loads` read."""
    if isinstance(value, Repeated):
        return value.names[0]
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (path := first_repeated(item)) is not None:
                return f"{name}.{path}"
    return None


def deeper_than(value: Any, levels: int) -> bool:
    """Whether objects and arrays nest more than `levels` deep."""
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list | tuple):
        return False
    if levels == 0:
        return True
    for item in value:  # noqa: SIM110  # a generator, and a call for each scalar, take twice as long
        if type(item) not in _SCALARS and deeper_than(item, levels - 1):
            return True
    return False


def may_nest(text: bytes, levels: int) -> bool:
    """False if the text has too few brackets for `deeper_than`, which is slower."""
    return len(text) > 2 * levels and text.count(b"{") + text.count(b"[") > levels


def printable(text: str) -> str:
    """Escape what a terminal, a log or a text column would not take as plain text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
