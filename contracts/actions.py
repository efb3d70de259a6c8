"""Telling whether two calls with different ids ask for the same thing."""

import dataclasses
import hashlib
import json
from decimal import Decimal
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from .numbers import canonical


def fingerprint(tool: str, tenant: str | None, principal: str | None, arguments: Any) -> int:
    """Sixty-four bits for a tool, a principal and validated arguments."""
    text = f"[{_quoted(tool)}, {_text(tenant)}, {_text(principal)}, {_text(arguments)}]"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _text(value: Any) -> str:
    """What `_encode(plain(value))` gives. To start that encoder takes longer than most values."""
    kind = type(value)
    if kind is str:
        return _quoted(value)
    if kind is int:
        return str(value)
    if value is None:
        return "null"
    if kind is dict and {*map(type, value)} <= {str}:
        fields = [f"{_quoted(name)}: {_text(value[name])}" for name in sorted(value)]
        return f"{{{', '.join(fields)}}}"
    return _encode(plain(value))


def plain(value: Any) -> Any:
    """Validated arguments as JSON, with the fields that a dump would hide or leave out."""
    if type(value) in (str, int, bool) or value is None:
        return value
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=_encode)
    if isinstance(value, float):
        return canonical(value)
    if isinstance(value, Decimal):
        return str(value).rstrip("0").rstrip(".") if _has_plain_fraction(value) else str(value)
    if isinstance(value, BaseModel):
        return plain(dict(value))
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "get_secret_value"):
        return plain(value.get_secret_value())
    return to_jsonable_python(value, bytes_mode="hex", fallback=repr)


def _has_plain_fraction(number: Decimal) -> bool:
    return "." in str(number) and "E" not in str(number)


_encode = json.JSONEncoder(sort_keys=True).encode
