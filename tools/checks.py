"""Checks on the numbers and functions in a declaration."""

import inspect
import math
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


def takes(function: Any, count: int) -> bool:
    """Whether something can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True
