"""JSON's numbers, which can have more digits than a float holds."""

import math
from decimal import Decimal
from typing import Any, Self

# Exact arithmetic on a number takes time that grows with these, and no amount needs more.
_MAX_CHARS, _MAX_EXPONENT_DIGITS = 1000, 3
# Any 15 digits survive in a float. The point is the 16th character.
_SAFE_CHARS = 16


class Written(float):
    """A float that prints as it was written, so that a Decimal made of it has every digit."""

    is_usable: bool
    is_rounded: bool  # otherwise the float lacks only zeros at its end, as those of 19.90

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        exponent = text.lower().partition("e")[2].lstrip("+-0")
        self.is_usable = len(text) <= _MAX_CHARS and len(exponent) <= _MAX_EXPONENT_DIGITS
        self.is_rounded = not self.is_usable or Decimal(text) != Decimal(float.__repr__(self))
        return self

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[Any, ...]:
        return Written, (self._text,)


class Digits(str):
    """A number as text, which no encoder rounds. `jsontext.dumps` writes it without quotes."""

    __slots__ = ()


def read_float(text: str) -> float:
    """From a JSON number. It is Written only if the float alone would lose something."""
    number, is_plain = float(text), "e" not in text and "E" not in text
    is_short = is_plain and len(text) <= _SAFE_CHARS and text[-1] != "0"
    if is_short or repr(number) == text or not math.isfinite(number):
        return number
    written = Written(text)
    # Where a Decimal prints with an exponent, its zeros would change an action's stored hash.
    if written.is_rounded or (is_plain and abs(number) < 1e16 and "E" not in str(Decimal(text))):
        return written
    return number


def is_rounded(value: Any) -> bool:
    """Whether it is a float that is not the number which was written."""
    return type(value) is Written and value.is_rounded


def canonical(number: float) -> int | float | Digits:
    """One form for all spellings of a number, such as 5, 5.0 and 0.5e1."""
    if not (type(number) is Written and number.is_rounded):
        return int(number) if number.is_integer() else float(number)
    if not number.is_usable:
        return Digits(number)
    whole, _, fraction = f"{Decimal(str(number)):f}".partition(".")
    return Digits(f"{whole}.{fraction}".rstrip("0")) if fraction.strip("0") else int(whole)


def displayed(number: float) -> float | Digits:
    """For a view, which any encoder may write."""
    return Digits(number) if is_rounded(number) else float(number)
