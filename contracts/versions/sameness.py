"""Whether two schemas say the same, whatever their wording and the names of their $defs."""

from collections.abc import Collection
from typing import Any

from ..arguments.schemas import Part, Shape
from ..arguments.values import identity

_UNSAID = {
    *("title", "description", "examples", "deprecated", "readOnly", "writeOnly", "$comment"),
    *("$schema", "$id", "$anchor", "$defs", "definitions", "discriminator"),
    *("$ref", "allOf"),  # their targets are among a shape's parts
}
_HOLD_FIELDS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_HOLD_SCHEMAS = {
    *("anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties"),
}


def name_of(shape: Shape) -> object:
    """Equal for shapes that are made of the same parts of one document."""
    return tuple(map(id, shape.parts)), shape.settled


def same(old: Shape, new: Shape, only: Collection[str] | None = None) -> bool:
    """With `only`, other keywords don't count at the top level."""
    seen = set()
    pending = [(_said(old, only), _said(new, only))]

    def agree(first: Any, second: Any) -> bool:
        if isinstance(first, list) and isinstance(second, list):
            return len(first) == len(second) and all(map(agree, first, second))
        if not (isinstance(first, dict | bool) and isinstance(second, dict | bool)):
            return bool(first == second)
        if (pair := (id(first), id(second))) not in seen:
            seen.add(pair)
            pending.append((_said(old.child([first])), _said(new.child([second]))))
        return True

    def keyword_agrees(keyword: str, first: Any, second: Any) -> bool:
        if keyword in _HOLD_FIELDS:
            return first.keys() == second.keys() and all(agree(first[n], second[n]) for n in first)
        if keyword in _HOLD_SCHEMAS:
            return agree(first, second)
        return identity(first) == identity(second)

    while pending:
        olds, news = pending.pop()
        if [part.keys() for part in olds] != [part.keys() for part in news]:
            return False
        for first, second in zip(olds, news, strict=True):
            if not all(keyword_agrees(each, first[each], second[each]) for each in first):
                return False
    return True


def _said(shape: Shape, only: Collection[str] | None = None) -> list[Part]:
    parts = (
        {
            keyword: value
            for keyword, value in part.items()
            if (keyword not in _UNSAID if only is None else keyword in only)
            and (id(part), keyword) not in shape.settled
        }
        for part in shape.parts
    )
    return [part for part in parts if part]
