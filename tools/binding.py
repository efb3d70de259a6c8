"""From the arguments as sent to the values that a tool's function takes."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from typing import Any, Protocol

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from ..contracts.arguments.problems import Path, Problem, refusal, steps
from ..contracts.arguments.reader import ArgumentReader
from ..contracts.keys import Keys, KeyTemplates
from ..contracts.messages import Principal
from ..contracts.templates import EACH, pick
from .checks import takes
from .context import Context
from .errors import ToolError
from .hints import Hints
from .unions import validator


class Binding(Protocol):
    function: Callable[..., Any]
    schema: dict[str, Any]

    def bind(
        self, raw: object, templates: KeyTemplates, principal: Principal | None
    ) -> tuple[dict[str, Any], Keys]: ...

    def asked(self, raw: object, arguments: dict[str, Any]) -> dict[str, Any]: ...

    def invoke(self, ctx: Context, arguments: dict[str, Any]) -> Any: ...


class SchemaBinding:
    """For a handler that takes its arguments as one dict."""

    def __init__(self, handler: Callable[..., Any], schema: dict[str, Any]) -> None:
        if not takes(handler, 2):
            raise ValueError("its handler must take two arguments: (ctx, arguments)")
        self.function = handler
        try:
            self.schema = _checked(schema)
            self._reader = ArgumentReader(self.schema)
        except (AttributeError, KeyError, TypeError) as error:  # where the metaschema doesn't look
            raise ValueError(
                f"its schema is not valid JSON Schema ({error!r}); check that $schema is draft 4 "
                "or later, and that each $ref points at a valid schema"
            ) from error

    def bind(
        self, raw: object, templates: KeyTemplates, principal: Principal | None
    ) -> tuple[dict[str, Any], Keys]:
        arguments = self._reader.read(raw)
        return arguments, templates.render(arguments, principal)

    def asked(self, raw: object, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def invoke(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        return self.function(ctx, arguments)


class HintsBinding:
    """For a function with type hints: the schema reads the arguments, then pydantic builds them."""

    def __init__(self, function: Callable[..., Any], hints: Hints) -> None:
        self.function = function
        self.schema = _published(hints.schema)
        self._hints = hints
        self._reader = ArgumentReader(self.schema, zeros=hints.has_decimal)
        self._validate = validator(hints.adapter, has_decimal=hints.has_decimal)

    def bind(
        self, raw: object, templates: KeyTemplates, principal: Principal | None
    ) -> tuple[dict[str, Any], Keys]:
        sent: Any = raw
        if not self._reader.scalars.fit(raw):
            sent, reading = self._reader.examine(raw)
            if reading.problems:
                raise refusal(reading.problems + self._further_problems(sent, reading.problems))
        try:
            arguments = self._validate(sent)
            values = {}
            for field, (name, *inner) in templates.paths.items():
                value = arguments.get(self._hints.aliases.get(name, name))
                values[field] = _key_field(value, sent.get(name), inner)
        except BaseException as error:  # A validator is the tool's code, and may even exit.
            raise refusal(_problems(error)) from error
        keys = templates.fill(values, principal)
        return arguments, _in_sent_order(keys, templates, sent, principal)

    def asked(self, raw: object, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._reader.read(raw) if self._hints.invents else arguments

    def _further_problems(self, sent: dict[str, Any], known: list[Problem]) -> list[Problem]:
        """What the validators say of the parameters that have no problem yet."""
        bad = {_parameter(problem) for problem in known}
        sound = {name: value for name, value in sent.items() if name not in bad}
        try:
            self._validate(sound)
        except BaseException as error:
            return [problem for problem in _problems(error) if _parameter(problem) not in bad]
        return []

    def invoke(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        hints = self._hints
        named = {**arguments, hints.context: ctx} if hints.context else dict(arguments)
        return self.function(*[named.pop(name) for name in hints.positional], **named)


def _parameter(problem: Problem) -> str | int | None:
    return steps(problem.path)[0] if problem.path else None


def _key_field(value: Any, sent: Any, names: Sequence[str]) -> Any:
    """As `pick`, but from what the tool gets, since a validator may have changed it."""
    if not names:
        if type(value) is not str and type(value) is not int:
            value = to_jsonable_python(value, fallback=lambda _: None)
        return value if isinstance(value, str | int) else sent
    if names[0] != EACH:
        return _key_field(_member(value, names[0]), pick(sent, names[:1]), names[1:])
    if not isinstance(value, Collection) or isinstance(value, str | Mapping):
        return pick(sent, names)
    as_sent = sent if isinstance(sent, list) and len(sent) == len(value) else repeat(None)
    return [_key_field(*items, names[1:]) for items in zip(value, as_sent, strict=False)]


def _in_sent_order(
    keys: Keys, templates: KeyTemplates, sent: dict[str, Any], principal: Principal | None
) -> Keys:
    """The sender has routed the call by its first key, and a set has another order each time."""
    if not templates.has_lists:
        return keys
    try:
        places = {key: place for place, key in enumerate(templates.render(sent, principal))}
    except ValueError:
        places = {}
    return tuple(sorted(keys, key=lambda key: (places.get(key, len(places)), key)))


def _member(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(name)
    for attribute, field in getattr(type(value), "__pydantic_fields__", {}).items():
        if field.validation_alias == name:
            return getattr(value, attribute)
    return getattr(value, name, None)


def _problems(error: BaseException) -> list[Problem]:
    if isinstance(error, ToolError):
        return [Problem(None, error.message)]
    if not isinstance(error, ValidationError):
        # Its text was not written for the model, and may hold anything.
        return [Problem(None, f"the tool's checks failed on them ({type(error).__name__})")]
    problems = []
    for detail in error.errors(include_url=False, include_context=False, include_input=False):
        path: Path = None
        for step in detail["loc"]:
            path = path, step
        problems.append(Problem(path, detail["msg"].removeprefix("Value error, ")))
    return problems


def _published(schema: dict[str, Any]) -> dict[str, Any]:
    """A copy of the schema as producers will find it in the catalog."""
    try:
        copy: dict[str, Any] = json.loads(json.dumps(schema, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise ValueError(f"its schema must be plain JSON: {error}") from None
    return copy


def _checked(schema: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError('its schema must be a dict like {"type": "object", "properties": {...}}')
    schema = _published(schema)
    try:
        dialect: Any = validator_for(schema, default=Draft202012Validator)
        # Patterns are checked later, by the engine that runs them.
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise ValueError(
            f"its schema is not valid JSON Schema at {error.json_path}: {error.message}"
        ) from None
    return {**schema, "type": "object"}  # Model providers insist on it.
