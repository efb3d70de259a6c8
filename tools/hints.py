"""A function's type hints and docstring, as a JSON Schema and a pydantic validator."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema
from typing_extensions import TypedDict

from .context import Context

_DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?$"
_NAME_PATTERNS = {"int": r"^(0|-?[1-9][0-9]*)$", "float": _DECIMAL, "bool": "^(true|false)$"}


class Hints:
    """What a function says of itself. `scope` has the names around its declaration."""

    def __init__(self, function: Callable[..., Any], scope: dict[str, Any]) -> None:
        source, docstring, preset = _source(function)
        doc = docstring_parser.parse(docstring or "")
        described = {p.arg_name: p.description for p in doc.params}
        self.description = (doc.description or "").strip()
        self.context: str | None = None
        self.positional: list[str] = []
        fields = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name in preset:
                continue
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ValueError(
                    f"a model can't fill {parameter}; name each parameter, or use Toolset.add"
                )
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional.append(name)
            hint = None if name == "ctx" else _hint(parameter, source, scope)
            if name == "ctx" or hint is Context or Context in get_args(hint):
                if self.context:
                    raise ValueError(f"{self.context} and {name} both take the Context; drop one")
                self.context = name
            else:
                fields[name] = _field(hint, parameter.default, described.get(name))
        infos = {name: FieldInfo.from_annotation(hint) for name, hint in fields.items()}
        self.aliases = {str(info.validation_alias or name): name for name, info in infos.items()}
        try:
            # Unlike a model's fields, a TypedDict's can have any name.
            arguments = TypedDict("Arguments", fields)  # type: ignore[misc]
            self.adapter: TypeAdapter[Any] = TypeAdapter(arguments)
            if not self.adapter.pydantic_complete:
                self.adapter.rebuild(_types_namespace={**_globals(source), **scope})
            self.schema = self.adapter.json_schema(schema_generator=_ToolSchema)
        except (PydanticUserError, NameError) as error:
            raise ValueError(
                "every parameter needs a type that JSON can carry; pass anything else through "
                f"ctx.deps. {error}"
            ) from error
        self.schema.pop("title", None)
        self.schema["additionalProperties"] = False
        parts = list(_parts(self.adapter.core_schema))
        self.invents = any(map(_invents, parts))
        self.has_decimal = any(part.get("type") == "decimal" for part in parts)


def output_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    """From its return type, if it has one that says something and that JSON Schema can express."""
    source = _source(function)[0]
    try:
        hint = _evaluated(inspect.get_annotations(source).get("return", Any), source, {})
        return TypeAdapter(hint).json_schema(mode="serialization") or None
    except Exception:  # a return type may be anything, and no call depends on it
        return None


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for each in schema if isinstance(schema, list | tuple) else ():
        yield from _parts(each)


def _invents(part: dict[str, Any]) -> bool:
    """Whether its default, such as a new UUID or the time, may differ from call to call."""
    factory = part.get("default_factory")
    return callable(factory) and factory not in (list, dict, set, frozenset, tuple)


def _source(function: Any) -> tuple[Any, str | None, set[str]]:
    """The function that has the hints, its docstring, and what a partial has already set."""
    preset: set[str] = set()
    while isinstance(function := inspect.unwrap(function), functools.partial):
        preset.update(function.keywords)
        function = function.func
    if inspect.isroutine(function):
        return function, inspect.getdoc(function), preset
    method = inspect.unwrap(type(function).__call__)
    return method, method.__doc__ or function.__doc__, preset


def _globals(source: Any) -> dict[str, Any]:
    return getattr(source, "__globals__", {})


def _evaluated(annotation: Any, source: Any, scope: dict[str, Any]) -> Any:
    """One by one, since the return type may be imported for type checkers only."""
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    return get_type_hints(holder, _globals(source), scope, include_extras=True)["hint"]


def _hint(parameter: inspect.Parameter, source: Any, scope: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        raise ValueError(f"{parameter.name} has no type hint; write `{parameter.name}: str`, say")
    try:
        return _evaluated(parameter.annotation, source, scope)
    except NameError as error:
        raise ValueError(
            f"the type of {parameter.name} is unknown ({error}); define or import it above the "
            "tool, outside `if TYPE_CHECKING`"
        ) from None


def _field(hint: Any, default: Any, description: str | None) -> Any:
    notes: Iterable[Any] = getattr(hint, "__metadata__", ())
    if description and not any(getattr(note, "description", None) for note in notes):
        hint = Annotated[hint, Field(description=description)]
    if default is inspect.Parameter.empty:
        return hint
    return Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]


class _ToolSchema(GenerateJsonSchema):
    """Arguments are read by the schema first, so it must say what the types accept."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title repeats the name, and costs tokens.

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        for member in described.get("anyOf", ()):
            if member.get("type") == "string":
                member["pattern"] = _DECIMAL
        return described

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        if pattern := _NAME_PATTERNS.get(schema.get("keys_schema", {}).get("type", "")):
            described["propertyNames"] = {"pattern": pattern}
        elif "propertyNames" in described:
            names = self.resolve_ref_schema(described["propertyNames"])
            if names.get("type", "string") != "string":
                del described["propertyNames"]  # An enum of numbers is left to pydantic.
        if len(patterns := described.get("patternProperties", ())) == 1:
            described["propertyNames"] = {
                **described.get("propertyNames", {}),
                "pattern": next(iter(patterns)),
            }
        return described

    def generator_schema(self, schema: core_schema.GeneratorSchema) -> JsonSchemaValue:
        raise ValueError("an Iterable can be read only once; make it a list")

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        described = super().str_schema(schema)
        pattern = schema.get("pattern")
        if isinstance(pattern, re.Pattern) and pattern.flags != re.UNICODE:
            del described["pattern"]  # JSON Schema has no flags.
        return described

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        described = super().tagged_union_schema(schema)
        if callable(schema["discriminator"]) and "oneOf" in described:
            described["anyOf"] = described.pop("oneOf")  # Only the function tells them apart.
        return described
