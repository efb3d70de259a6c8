"""A JSON Schema, seen as the parts that all apply to one value."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from .constraints import matcher

Part = dict[str, Any]

TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "object": dict,
    "array": list,
    "null": type(None),
}
_NOTHING: Part = {"type": []}


class Document:
    """A schema with its references resolved. None is ever fetched."""

    def __init__(self, schema: Part) -> None:
        self._targets: dict[int, Any] = {}
        dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
        registry: Registry[Any] = Registry()
        self._link(schema, registry.resolver_with_root(dialect.create_resource(schema)), dialect)
        self.root = Shape(self).plus([schema])

    def _link(self, schema: Any, resolver: Any, dialect: Specification[Any]) -> None:
        if not isinstance(schema, dict) or id(schema) in self._targets:
            return
        self._targets[id(schema)] = True
        if "$dynamicRef" in schema or "$recursiveRef" in schema:
            raise ValueError("dynamic references are not supported; use $ref")
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            matcher(pattern)
        if "$ref" in schema:
            try:
                target = resolver.lookup(schema["$ref"])
            except Unresolvable:
                raise ValueError(
                    f"the $ref {schema['$ref']!r} is not in the schema, and references are never "
                    "fetched; put its target under $defs"
                ) from None
            self._targets[id(schema)] = target.contents
            self._link(target.contents, target.resolver, dialect)
        for child in dialect.subresources_of(schema):
            if isinstance(child, dict):
                self._link(child, resolver.in_subresource(dialect.create_resource(child)), dialect)

    def gather(self, schema: Any, parts: dict[int, Part]) -> None:
        """Add a schema to `parts`, with all that its $ref and allOf bring along."""
        if schema is False:
            schema = _NOTHING
        if schema is True or id(schema) in parts:
            return
        parts[id(schema)] = schema
        for other in (self._targets.get(id(schema), True), *schema.get("allOf", ())):
            self.gather(other, parts)


@dataclass(frozen=True, eq=False)
class Shape:
    """Schemas that all apply to one value, and which of their choices are already made."""

    document: Document
    parts: tuple[Part, ...] = ()
    settled: frozenset[tuple[int, str]] = frozenset()

    def plus(self, schemas: Iterable[Any], settled: Iterable[tuple[int, str]] = ()) -> "Shape":
        parts = {id(part): part for part in self.parts}
        for schema in schemas:
            self.document.gather(schema, parts)
        return Shape(self.document, tuple(parts.values()), self.settled.union(settled))

    def child(self, schemas: Iterable[Any]) -> "Shape":
        return Shape(self.document).plus(schemas)

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def unsettled(self, *keywords: str) -> list[tuple[Part, str]]:
        return [
            (part, keyword)
            for part in self.parts
            for keyword in keywords
            if keyword in part and (id(part), keyword) not in self.settled
        ]

    def union(self) -> tuple[str, list["Shape"]] | None:
        """The first open anyOf or oneOf, and the shape under each of its members."""
        for part, keyword in self.unsettled("anyOf", "oneOf"):
            return keyword, [self.plus([one], [(id(part), keyword)]) for one in part[keyword]]
        return None

    def alternatives(self) -> Iterator["Shape"]:
        """Every way to settle the unions."""
        if union := self.union():
            for member in union[1]:
                yield from member.alternatives()
        else:
            yield self

    def enums(self) -> list[list[Any]]:
        return self.each("enum") + [[value] for value in self.each("const")]

    def kinds(self) -> set[type]:
        """The Python types that a value may have. Where float is among them, so is int."""
        kinds = set(TYPES.values())
        listed = [{type(value) for value in values} for values in self.enums()]
        for names in self.each("type"):
            listed.append({TYPES[name] for name in ([names] if isinstance(names, str) else names)})
        for allowed in listed:
            kinds &= allowed | {int} if float in allowed else allowed
        return kinds

    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.each("required") for name in names))

    def names(self) -> list[str]:
        """The fields that the schema lists."""
        listed = [name for fields in self.each("properties") for name in fields]
        return list(dict.fromkeys(listed + self.required()))

    def field(self, name: str) -> list[Any]:
        """The schemas for a field, which are none if nothing speaks of it."""
        schemas = []
        for part in self.parts:
            patterns = part.get("patternProperties", {})
            own = [schema for pattern, schema in patterns.items() if matcher(pattern)(name)]
            if name in part.get("properties", ()):
                own.append(part["properties"][name])
            if not own and "additionalProperties" in part:
                own.append(part["additionalProperties"])
            schemas += own
        return schemas or self.each("unevaluatedProperties")

    def tuple_length(self) -> int:
        return max((len(_items(part)[0]) for part in self.parts), default=0)

    def item(self, index: int) -> list[Any]:
        """The schemas for an array's item."""
        schemas = [
            first[index] if index < len(first) else rest for first, rest in map(_items, self.parts)
        ]
        return [schema for schema in schemas if schema is not None] or self.each("unevaluatedItems")


def _items(part: Part) -> tuple[list[Any], Any]:
    if isinstance(part.get("items"), list):  # before draft 2020-12
        return part["items"], part.get("additionalItems")
    return part.get("prefixItems", []), part.get("items")
