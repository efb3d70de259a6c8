"""JSON Schema's rules on a single value: ranges, lengths, patterns and formats."""

import operator
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from ..numbers import is_rounded
from .formats import FORMATS
from .values import identity

# A test, and what to say when it fails.
Rule = tuple[Callable[[Any], object], str]

_RANGES = (
    ("minimum", operator.ge, "at least"),
    ("maximum", operator.le, "at most"),
    ("exclusiveMinimum", operator.gt, "greater than"),
    ("exclusiveMaximum", operator.lt, "less than"),
)
_SIZES = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "fields"),
}


@lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str], object]:
    """Search in linear time, unless the pattern needs look-around or back-references."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        try:
            return re.compile(pattern).search
        except re.error as error:
            raise ValueError(f"the pattern {pattern!r} is no regular expression: {error}") from None


def rules(schema: dict[str, Any], kind: type) -> Iterator[Rule]:
    """The rules that a schema sets for values of one Python type."""
    if kind in (int, float):
        yield from _number_rules(schema)
    if kind in _SIZES:
        suffix, unit = _SIZES[kind]
        if (least := schema.get(f"min{suffix}")) is not None:
            yield lambda value: len(value) >= least, f"must have at least {least} {unit}"
        if (most := schema.get(f"max{suffix}")) is not None:
            yield lambda value: len(value) <= most, f"must have at most {most} {unit}"
    if kind is str and "pattern" in schema:
        yield matcher(schema["pattern"]), f"must match the pattern {schema['pattern']}"
    if kind is str and (known := FORMATS.get(schema.get("format", ""))):
        yield known.canonical, f"must be {known.description}"
    if kind is list and schema.get("uniqueItems"):
        yield lambda items: len(set(map(identity, items))) == len(items), "must not repeat an item"


def _number_rules(schema: dict[str, Any]) -> Iterator[Rule]:
    for keyword, compare, words in _RANGES:
        bound = schema.get(keyword)
        if bound is True:  # Draft 4 puts a flag beside the bound.
            bound = schema[keyword.removeprefix("exclusive").lower()]
        if type(bound) in (int, float):
            yield _bounded(compare, bound), f"must be {words} {bound}"
    if "multipleOf" in schema:
        # As decimals, since 0.07 is no multiple of 0.01 in binary.
        step = Fraction(str(schema["multipleOf"]))
        yield (
            _either_reading(lambda number: Fraction(str(number)) % step == 0),
            f"must be a multiple of {schema['multipleOf']}",
        )


def _bounded(compare: Callable[[Any, Any], object], bound: Any) -> Callable[[Any], object]:
    def test(number: Any) -> object:
        if is_rounded(number):
            return compare(Fraction(str(number)), Fraction(str(bound)))
        return compare(number, bound)

    return _either_reading(test)


def _either_reading(test: Callable[[Any], object]) -> Callable[[Any], object]:
    """Some encoders write the float 0.1 as 0.10000000000000001. A Decimal is checked again."""
    return lambda number: test(number) or (is_rounded(number) and test(float(number)))
