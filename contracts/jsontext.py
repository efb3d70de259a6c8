"""JSON as it was really written: nothing in it is completed, dropped or merged silently."""

import json
from collections import Counter
from typing import Any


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
_decoder = json.JSONDecoder(object_pairs_hook=_object)


def loads(text: str) -> Any:
    """Parse one JSON value, or raise ValueError.

    Repeated fields, NaN and lone surrogates are kept, so that the caller can say where they are.
    """
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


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
    return text.count(b"{") + text.count(b"[") > levels


def printable(text: str) -> str:
    """Escape what a terminal, a log or a text column would not take as plain text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
