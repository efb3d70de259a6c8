"""How one shape's rules on a single value are tighter than another's."""

import math
from collections.abc import Iterator
from fractions import Fraction

from ..arguments.formats import FORMATS
from ..arguments.schemas import Shape

UNSURE = "can't tell whether all that was valid still is"

_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}


def narrowings(old: Shape, new: Shape, kind: type) -> Iterator[str]:
    """For the values of one Python type. Enums and what is inside a value are the caller's."""
    if kind in (int, float):
        yield from _numbers(old, new, kind)
    if suffix := _SIZES.get(kind):
        least, most = f"min{suffix}", f"max{suffix}"
        if (bound := max(new.each(least), default=0)) > max(old.each(least), default=0):
            yield f"{least} is now {bound}"
        if (bound := min([*new.each(most), math.inf])) < min([*old.each(most), math.inf]):
            yield f"{most} is now {bound}"
    if kind is str:
        yield from _text(old, new)
    if kind is list and any(new.each("uniqueItems")) and not any(old.each("uniqueItems")):
        yield "must no longer repeat an item"


def _text(old: Shape, new: Shape) -> Iterator[str]:
    for pattern in new.each("pattern"):
        if not old.each("pattern"):
            yield f"must now match {pattern}"
        elif pattern not in old.each("pattern"):
            yield f"the pattern is now {pattern}; {UNSURE}"
    before, after = (set(shape.each("format")) - {"password"} for shape in (old, new))
    for name in sorted(after - before):
        yield f"must now have the format {name}"
    if not after - before:
        for name in sorted((before - after) & FORMATS.keys()):
            yield f"is no longer read as a {name}, so its spellings now differ, also in a key"


def _numbers(old: Shape, new: Shape, kind: type) -> Iterator[str]:
    for keyword, sign, words in (
        ("minimum", 1, ("at least", "greater than")),
        ("maximum", -1, ("at most", "less than")),
    ):
        before, after = (_bound(shape, keyword, sign, kind) for shape in (old, new))
        if after > before:
            yield f"must now be {words[after[1]]} {sign * after[0]}"
    steps = [Fraction(str(step)) for step in old.each("multipleOf") + [1] * (kind is int)]
    for step in new.each("multipleOf"):
        if all(each % Fraction(str(step)) for each in steps):
            yield f"must now be a multiple of {step}"


def _bound(shape: Shape, keyword: str, sign: int, kind: type) -> tuple[float, bool]:
    """The tightest bound times `sign`, and whether it is exclusive. A larger pair is tighter."""
    bounds = []
    for part in shape.parts:
        exclusive = part.get(f"exclusive{keyword.title()}", False)
        if keyword in part:  # Draft 4 puts a flag beside the bound.
            bounds.append((sign * part[keyword], exclusive is True))
        if type(exclusive) in (int, float):
            bounds.append((sign * exclusive, True))
    if kind is int:
        bounds = [
            (math.floor(at) + 1 if beyond else math.ceil(at), False)
            for at, beyond in bounds
            if abs(at) != math.inf
        ]
    return max(bounds, default=(-math.inf, False))
