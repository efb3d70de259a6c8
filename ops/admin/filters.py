"""A filter as the parameters of a query."""

from collections.abc import Mapping
from typing import Any

from ...contracts.jsontext import printable
from ..filters import OUTCOMES, STATES, BadFilter, CallFilter, LetterFilter
from .session import as_bytes

_IDS = ("key", "tenant", "principal", "run_id")


def filter_values(where: LetterFilter) -> list[Any]:
    """Those of `letter_filter`."""
    return _values(where, "toolset tool code key tenant since until cause")


def call_filter_values(where: CallFilter) -> list[Any]:
    """Those of `call_filter`."""
    names = "state toolset tool key tenant principal run_id since until code outcome"
    state, *others = _values(where, names)
    states = None if state is None else state.split(",")
    for kind, given, known in ("state", states, STATES), ("outcome", others[-1:], OUTCOMES):
        if wrong := set(given or ()) - {*known, None}:
            raise BadFilter(f"{wrong.pop()!r} is no {kind}. Use {', '.join(known)}.")
    return [states and states + ["held"] * ("dead" in states), *others]


def _values(where: Mapping[str, Any], names: str) -> list[Any]:
    if unknown := where.keys() - set(names.split()):
        raise TypeError(f"unexpected filter: {', '.join(sorted(unknown))}")
    return [_value(name, where.get(name)) for name in names.split()]


def _value(name: str, value: Any) -> Any:
    if name in ("since", "until") and value and value.tzinfo is None:
        raise BadFilter("since and until need a time zone.")
    return (
        as_bytes(value) if name in _IDS else printable(value) if isinstance(value, str) else value
    )
