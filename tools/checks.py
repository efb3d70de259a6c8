"""Checks on the numbers and functions in a declaration."""

import functools
import inspect
import math
from collections.abc import Iterable
from typing import Any

# Counts are stored in PostgreSQL's `integer`.
_MAX_COUNT = 2**31 - 1
# As good as for ever, and it can still be added to a time or taken from one.
MAX_SECONDS = 100 * 365 * 86_400


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= _MAX_COUNT:
        raise ValueError(f"{name} must be a whole number from 1 to {_MAX_COUNT}, not {value!r}")


def check_seconds(name: str, value: object, *, zero: bool = False) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or not 0 <= value < math.inf
        or (value == 0 and not zero)
    ):
        least = "0 or more" if zero else "more than 0"
        raise ValueError(f"{name} must be a finite number of seconds, {least}, not {value!r}")


def bounded(seconds: float) -> float:
    return min(seconds, MAX_SECONDS)


def takes(function: Any, count: int, names: Iterable[str] = ()) -> bool:
    """Whether something can be called with so many positional arguments, and these named ones."""
    wrapped = getattr(function, "__wrapped__", None)
    if wrapped and inspect.ismethod(function):
        wrapped = functools.partial(wrapped, function.__self__)
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        signature.bind(*[None] * count, **dict.fromkeys(names))
    except TypeError:
        return False
    except ValueError:  # it is written in C
        return wrapped is None or takes(wrapped, count, names)
    passes_on = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
    return takes(wrapped, count, names) if wrapped and passes_on else True
