"""A pydantic validator whose unions of objects are safe on untrusted input.

pydantic tries every member of a union on the whole value, so nested unions take exponential time
and give exponentially many errors. It also falls back on a member that drops fields silently,
and gives a float to a member that rounds it, though a Decimal beside it would not.
"""

from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError, SchemaValidator, core_schema

from ..contracts.arguments.problems import MAX_PART_PROBLEMS
from ..contracts.numbers import is_rounded

_SCALARS = {"none", "bool", "int", "float", "decimal", "str", "literal", "enum", "uuid", "date"}
# The entries of a core schema that hold the user's values, not schemas.
_DATA = {"default", "expected", "members", "metadata", "serialization", "config"}

# By union and value. An entry holds on to its value, so that no other value can take that id.
_outcomes: ContextVar[dict[tuple[int, int], tuple[Any, Any]]] = ContextVar("outcomes")


def validator(adapter: TypeAdapter[Any], *, has_decimal: bool) -> Callable[[Any], Any]:
    """Validate values that already have JSON's exact types."""
    unions: list[_Union] = []
    schema = _rewritten(adapter.core_schema, None, unions, has_decimal)
    if not (unions or has_decimal):
        # Not strict, since a strict model would refuse a date as text.
        return lambda value: adapter.validator.validate_python(value, strict=False)
    for union in unions:
        union.compile(schema.get("definitions", []))
    whole = _compiled(schema, None)

    def validate(value: Any) -> Any:
        token = _outcomes.set({})
        try:
            return whole.validate_python(value, strict=False)
        finally:
            _outcomes.reset(token)

    return validate


class _Union:
    """Validates each value once, and reports on the nearest member alone."""

    def __init__(self, schema: Any, config: Any) -> None:
        self._schema, self._config = schema, config

    def compile(self, definitions: list[Any]) -> None:
        schema = core_schema.definitions_schema(self._schema, definitions)
        self._validator = _compiled(schema, self._config)

    def validate(self, value: Any) -> Any:
        outcomes, key = _outcomes.get(), (id(self), id(value))
        if key not in outcomes:
            try:
                outcomes[key] = value, self._validator.validate_python(value, strict=False)
            except ValidationError as error:
                outcomes[key] = value, _nearest(error)
        outcome = outcomes[key][1]
        if isinstance(outcome, ValidationError):
            raise outcome
        return outcome


def _compiled(schema: Any, config: Any) -> SchemaValidator:
    # Otherwise each model's own validator would stand in for its rewritten schema.
    return SchemaValidator(schema, config, _use_prebuilt=False)


def _rewritten(node: Any, config: Any, unions: list[_Union], exact: bool) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_rewritten(item, config, unions, exact) for item in node)
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    if not isinstance(kind, str):  # fields by name, or members by tag
        return {name: _rewritten(item, config, unions, exact) for name, item in node.items()}
    original, node = node, dict(node)
    if exact and kind in ("int", "float", "decimal"):
        ref = node.pop("ref", None)
        return core_schema.no_info_before_validator_function(_unrounded, node, ref=ref)
    if kind in ("model", "dataclass", "typed-dict"):
        config = dict(node.get("config", {}))
        if "allow" not in (config.get("extra_fields_behavior"), node.get("extra_behavior")):
            config["extra_fields_behavior"] = "forbid"
            node.pop("extra_behavior", None)
        node["config"] = config
    for name in node.keys() - _DATA:
        node[name] = _rewritten(node[name], config, unions, exact)
    if kind == "union":
        members, kinds = _members(node), [member["type"] for member in _members(original)]
        if exact:  # a label is part of an error's place, where the wrapper must not show
            node["choices"] = list(zip(members, kinds, strict=True))
        if sum(kind not in _SCALARS for kind in kinds) > 1:
            ref = node.pop("ref", None)
            node["choices"] = [(member, str(index)) for index, member in enumerate(members)]
            unions.append(_Union(node, config))
            return core_schema.no_info_plain_validator_function(unions[-1].validate, ref=ref)
    return node


def _members(union: Any) -> list[Any]:
    return [one[0] if isinstance(one, tuple) else one for one in union["choices"]]


def _unrounded(value: Any) -> Any:
    """Then a Decimal fits it best, a float still takes it, and an int only if it is whole."""
    return Decimal(str(value)) if is_rounded(value) else value


def _nearest(error: ValidationError) -> ValidationError:
    """The schema has passed, so the member that was meant failed on its validators alone."""
    members = defaultdict(list)
    for detail in error.errors(include_url=False, include_context=False, include_input=False):
        members[detail["loc"][:1]].append(detail)
    nearest = min(
        members.values(),
        key=lambda details: sum(
            d["type"] not in ("value_error", "assertion_error") for d in details
        ),
    )
    details = [
        InitErrorDetails(
            type=PydanticCustomError("value_error", "{text}", {"text": detail["msg"]}),
            loc=detail["loc"][1:],
            input=None,
        )
        for detail in nearest[:MAX_PART_PROBLEMS]
    ]
    return ValidationError.from_exception_data(error.title, details)
