"""A tool as each model API wants it described. The worker enforces what a dialect drops."""

import contextlib
import copy
import json
from typing import Any, Literal

from .aliases import parts_of, put_aliases
from .arguments.schemas import Document, Part
from .messages import ToolSpec

Dialect = Literal["openai-chat", "openai", "anthropic"]

_NOT_AT_THE_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")
# These can bring in fields or items that a closed schema would forbid.
_NEVER_STRICT = ("if", "dependentSchemas", "dependencies", "patternProperties", "prefixItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OPENAI_ENFORCES = (*_BOUNDS, "minItems", "maxItems", "pattern")
_TOLD = (*_OPENAI_ENFORCES, "minLength", "maxLength", "uniqueItems", "format", "default")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# OpenAI's limits on one strict schema.
_MAX_DEPTH = 10
_MAX_PARTS = 5000
_MAX_ENUM_VALUES = 1000
_MAX_CHARS = 120_000  # of fields' names and enums' values
_LONG_ENUM_VALUES, _MAX_LONG_ENUM_CHARS = 250, 15_000


class _NotStrict(Exception):
    """Strict mode can't express this schema."""


def tool_definition(spec: ToolSpec, dialect: Dialect, *, strict: bool = False) -> dict[str, Any]:
    """An entry for a request's `tools`. A schema that can't be strict goes out non-strict."""
    schema, mode = portable_schema(spec), {}
    if strict:
        with contextlib.suppress(_NotStrict):
            schema, mode = _Strict(_with_aliases(spec), dialect).schema(), {"strict": True}
    named = {"name": spec.name, "description": spec.description}
    if dialect == "anthropic":
        return {**named, "input_schema": schema, **mode}
    function = {**named, "parameters": schema, **mode}
    if dialect == "openai-chat":
        return {"type": "function", "function": function}
    return {"type": "function", "strict": False, **function}  # Responses is strict unless told


def portable_schema(spec: ToolSpec) -> Part:
    """One that every provider takes. Read the model's arguments through `with_real_names`."""
    schema = _one_object(_with_aliases(spec))
    for part in parts_of(schema):
        if isinstance(part.get("items"), list):  # a tuple before draft 2020-12
            part["prefixItems"] = part.pop("items")
        if "array" in _types(part):
            part.setdefault("items", {})
    return schema


def _with_aliases(spec: ToolSpec) -> Part:
    put_aliases(schema := copy.deepcopy(spec.input_schema))
    return schema


def _one_object(schema: Part) -> Part:
    """Turn a union at the top into one object with the fields of all its members."""
    plain = {name: value for name, value in schema.items() if name not in _NOT_AT_THE_TOP}
    if plain == schema:
        return {"properties": {}, **schema, "type": "object"}
    members = [shape for shape in Document(schema).root.alternatives() if dict in shape.kinds()]
    fields: dict[str, list[Any]] = {}
    for member in members:
        for name in member.names():
            form = _joined("allOf", member.field(name))
            if form not in fields.setdefault(name, []):
                fields[name].append(form)
    return {
        **plain,
        "type": "object",
        "properties": {name: _joined("anyOf", forms) for name, forms in fields.items()},
        "required": [name for name in fields if all(name in one.required() for one in members)],
    }


def _joined(keyword: str, schemas: list[Any]) -> Any:
    return {keyword: schemas} if len(schemas) > 1 else next(iter(schemas), {})


def _types(schema: Part) -> list[str]:
    names = schema.get("type", [])
    return [names] if isinstance(names, str) else list(names)


class _Strict:
    """Rewrites one schema. References are inlined, except those that lead back to themselves."""

    def __init__(self, root: Part, dialect: Dialect) -> None:
        self._root = root
        self._openai = dialect != "anthropic"
        self._recursive: list[str] = []
        self._parts = self._values = self._chars = 0

    def schema(self) -> Part:
        schema = self._rewrite(self._root, ("#",), 0)
        for number, ref in enumerate(self._recursive):  # which grows meanwhile
            schema.setdefault("$defs", {})[f"d{number}"] = self._rewrite({"$ref": ref}, (), 1)
        too_large = self._values > _MAX_ENUM_VALUES or self._chars > _MAX_CHARS
        if schema.get("type") != "object" or too_large:
            raise _NotStrict
        return schema

    def _rewrite(self, schema: Any, inside: tuple[str, ...], depth: int) -> Part:
        self._parts += 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._parts > _MAX_PARTS:
            raise _NotStrict
        if any(keyword in schema for keyword in _NEVER_STRICT) or (depth and "$id" in schema):
            raise _NotStrict
        if (ref := schema.get("$ref")) in inside:
            return self._reference(ref)
        if ref is not None:
            return self._rewrite(_merged(self._target(ref), schema, "$ref"), (*inside, ref), depth)
        if "allOf" in schema:
            if len(schema["allOf"]) != 1:
                raise _NotStrict
            return self._rewrite(_merged(schema["allOf"][0], schema, "allOf"), inside, depth)
        if members := schema.get("anyOf") or schema.get("oneOf"):
            if "properties" in schema or "items" in schema:
                raise _NotStrict
            form: Part = {"anyOf": [self._rewrite(one, inside, depth) for one in members]}
        else:
            form = self._typed(schema, inside, depth)
        told = {name: schema[name] for name in _TOLD if schema.get(name) is not None}
        for name in list(told):
            if "type" in form and self._enforces(name, told[name]):
                form[name] = told.pop(name)
        words = [schema.get("description"), json.dumps(told, ensure_ascii=False) if told else ""]
        if any(words):
            form["description"] = " ".join(filter(None, words))
        return form

    def _enforces(self, keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value in _FORMATS
        if keyword == "pattern" and "(?" in value.replace("(?:", ""):  # lookarounds and flags
            return False
        return self._openai and keyword in _OPENAI_ENFORCES

    def _typed(self, schema: Part, inside: tuple[str, ...], depth: int) -> Part:
        types = _types(schema)
        form: Part = {}
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            chars = sum(len(str(value)) for value in values)
            too_long = len(values) > _LONG_ENUM_VALUES and chars > _MAX_LONG_ENUM_CHARS
            if too_long or any(type(value) not in _SCALARS for value in values):
                raise _NotStrict
            if self._openai and any(map(_needs_escapes, values)):
                raise _NotStrict
            self._values += len(values)
            self._chars += chars
            types = list(dict.fromkeys(_SCALARS[type(value)] for value in values))
            form["enum"] = values
            if len(types) > 1 and not self._openai:  # Anthropic refuses an enum of several types
                return form
        if not types:
            raise _NotStrict
        form["type"] = types[0] if len(types) == 1 else types
        if "array" in types:
            form["items"] = self._rewrite(schema.get("items"), inside, depth + 1)
        if "object" in types:
            form |= self._closed(schema, inside, depth)
        return form

    def _closed(self, schema: Part, inside: tuple[str, ...], depth: int) -> Part:
        listed, required = schema.get("properties", {}), schema.get("required", [])
        others = schema.get("additionalProperties", "properties" not in schema)
        if others is not False or not set(required) <= set(listed):
            raise _NotStrict
        self._chars += sum(map(len, listed))
        fields = {name: self._rewrite(one, inside, depth + 1) for name, one in listed.items()}
        if self._openai:
            fields |= {name: _nullable(one) for name, one in fields.items() if name not in required}
            required = list(fields)
        return {"properties": fields, "required": required, "additionalProperties": False}

    def _target(self, ref: str) -> Any:
        start, *path = ref.split("/")
        target: Any = self._root if start == "#" else None
        for name in path:
            target = target.get(name) if isinstance(target, dict) else None
        return target

    def _reference(self, ref: str) -> Part:
        if not self._openai:
            raise _NotStrict
        if ref == "#":
            return {"$ref": ref}
        if ref not in self._recursive:
            self._recursive.append(ref)
        return {"$ref": f"#/$defs/d{self._recursive.index(ref)}"}


_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def _needs_escapes(value: Any) -> bool:
    """OpenAI's strict mode refuses a quote or a line break in an enum's value."""
    return "\\" in json.dumps(value, ensure_ascii=False)


def _merged(base: Any, schema: Part, keyword: str) -> Part:
    """`base`, which `keyword` of `schema` brought in, with the rest of `schema`."""
    rest = {name: value for name, value in schema.items() if name != keyword}
    if not isinstance(base, dict) or {"properties", "required", "allOf"} & set(base) & set(rest):
        raise _NotStrict
    return {**base, **rest}


def _nullable(schema: Part) -> Part:
    form = {name: value for name, value in schema.items() if name != "description"}
    members = form.get("anyOf", [form])
    if any("null" in _types(member) for member in members):
        return schema
    described = {name: value for name, value in schema.items() if name == "description"}
    return {"anyOf": [*members, {"type": "null"}], **described}
