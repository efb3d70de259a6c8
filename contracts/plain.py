"""A caller's Python values as JSON that says all that they hold.

pydantic's own dump is made for showing: it masks secrets, renames fields and leaves some out.
"""

import contextlib
import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, ValidationError
from pydantic_core import to_jsonable_python

_ABSENT: Any = object()


def plain(value: Any) -> Any:
    """Raises ValueError for what JSON can't carry, and RecursionError for a cycle."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return _object(value)
    if isinstance(value, list | tuple | deque | Iterator):
        return [plain(item) for item in value]
    if isinstance(value, Set):
        items = [plain(item) for item in value]
        # Only numbers come in the same order in every process, and a resend must be equal.
        return items if all(isinstance(i, int | float) for i in items) else sorted(items, key=repr)
    if hasattr(type(value), "get_secret_value"):
        return plain(value.get_secret_value())
    if hasattr(type(value), "__pydantic_validator__"):
        return _model(value)
    if dataclasses.is_dataclass(type(value)):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return to_jsonable_python(value)


def _object(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    fields = {}
    for key, item in mapping.items():
        if isinstance(name := plain(key), dict | list):
            raise ValueError(f"a {type(key).__name__} can't be the name of a field")
        name = name if isinstance(name, str) else json.dumps(name)
        if name in fields:
            raise ValueError("two keys of one dict are the same as text")
        fields[name] = plain(item)
    return fields


def _model(model: Any) -> Any:
    """Write a pydantic model or dataclass so that its class reads the same values back.

    A serializer may encode a value, as for base64, or hide it. Reading back tells which.
    """
    kind, dumped = type(model), None
    with contextlib.suppress(ValueError):
        dumped = kind.__pydantic_serializer__.to_python(
            model, mode="json", by_alias=False, round_trip=True, warnings=False
        )
    if isinstance(model, RootModel) or kind.__pydantic_decorators__.model_serializers:
        with contextlib.suppress(Exception):  # a validator may raise anything
            if _read_back(kind, dumped) == model:
                return dumped
        if isinstance(model, RootModel):
            return plain(model.root)
    dumped = dumped if isinstance(dumped, dict) else {}
    held, encoded, names = {}, {}, {}
    for attribute in kind.__pydantic_fields__:
        if (value := getattr(model, attribute, _ABSENT)) is _ABSENT:
            continue
        name = names[attribute] = _name_read(kind, attribute)
        try:
            held[name] = plain(value)
        except ValueError:  # only its serializer can write it
            if attribute not in dumped:
                raise
            held[name] = dumped[attribute]
        if dumped.get(attribute, held[name]) != held[name]:
            encoded[name] = dumped[attribute]
    if isinstance(model, BaseModel):
        held |= plain(model.model_extra or {})
    return held | _faithful(model, held, encoded, names)


def _faithful(
    model: Any, held: dict[str, Any], encoded: dict[str, Any], names: dict[str, str]
) -> dict[str, Any]:
    """Those of the serializers' values that are read back as what the model holds."""
    while encoded:
        try:
            again = _read_back(type(model), held | encoded)
            wrong = {n for a, n in names.items() if getattr(again, a) != getattr(model, a)}
        except ValidationError as error:
            wrong = {str(each["loc"][0]) for each in error.errors() if each["loc"]}
            wrong = wrong & encoded.keys() or set(encoded)
        except Exception:
            wrong = set(encoded)
        if wrong.isdisjoint(encoded):
            break
        encoded = {name: value for name, value in encoded.items() if name not in wrong}
    return encoded


def _read_back(kind: Any, value: Any) -> Any:
    return kind.__pydantic_validator__.validate_json(json.dumps(value))


def _name_read(kind: Any, attribute: str) -> str:
    """The name under which the class's schema lists a field."""
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    alias = kind.__pydantic_fields__[attribute].validation_alias
    if config.get("validate_by_alias", True):
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            match choice.path if isinstance(choice, AliasPath) else [choice]:
                case [str(name)]:
                    return name
    return attribute
