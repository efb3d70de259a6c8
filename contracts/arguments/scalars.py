"""A quick test for the commonest arguments: plain scalars that are right as they stand.

It only ever says that `ArgumentReader` would find nothing to repair and nothing to refuse.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from .constraints import rules
from .schemas import Shape
from .values import IS_PLAIN, identity

_NOTES = {"title", "description", "default", "examples", "deprecated", "$schema", "$defs", "$ref"}
# A schema with any other keyword is left to the reader.
_OF_OBJECT = {*_NOTES, "type", "properties", "required", "additionalProperties"}
_OF_SCALAR = {
    *(*_NOTES, "type", "enum", "const", "format", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}

_Test = Callable[[Any], object]


class Scalars:
    def __init__(self, root: Shape) -> None:
        self._is_simple = _has_only(root, _OF_OBJECT) and dict in root.kinds()
        self._required = frozenset(root.required())
        fields = {name: root.child(root.field(name)) for name in root.names()}
        self._tests = {name: _tests(field) for name, field in fields.items() if IS_PLAIN[str](name)}
        self._defaults = [(n, d) for n, field in fields.items() for d in field.each("default")[:1]]

    def fit(self, raw: Any, names: Iterable[str] | None = None) -> bool:
        """Whether these fields of the arguments, or else the whole of them, need no reading."""
        if type(raw) is not dict or not self._is_simple:
            return False
        if names is None and not raw.keys() >= self._required:
            return False
        try:
            for name in raw if names is None else names:
                value = raw[name]
                for test in self._tests[name][type(value)]:
                    if not test(value):
                        return False
        except KeyError:
            return False
        return True

    def with_defaults(self, raw: Any) -> dict[str, Any]:
        """A copy of arguments that fit."""
        arguments = dict(raw)
        for name, default in self._defaults:
            if name not in arguments:
                arguments[name] = deepcopy(default)
        return arguments


def _has_only(shape: Shape, keywords: set[str]) -> bool:
    return all(part.keys() <= keywords for part in shape.parts)


def _tests(field: Shape) -> dict[type, list[_Test]]:
    """By each type that the field may have."""
    if not _has_only(field, _OF_SCALAR):
        return {}
    listed = [_among(values) for values in field.enums()]
    return {
        kind: [is_plain, *listed, *(test for p in field.parts for test, _ in rules(p, kind))]
        for kind, is_plain in IS_PLAIN.items()
        if kind in field.kinds()
    }


def _among(values: list[Any]) -> _Test:
    allowed = set(map(identity, values))
    return lambda value: identity(value) in allowed
