"""Keeping the values of sensitive arguments out of what operators and logs see."""

import json
import operator
import re
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any

from .bounds import MAX_DEPTH
from .jsontext import Repeated, deeper_than, loads, printable
from .schemas import Document

MASK = "[redacted]"
_HEAD_CHARS = 12  # a value that a message has cut short is known by this much of it
_MAX_SECRETS = 200  # searched for in text. With more, the whole text is withheld.
# These hold the schemas of a field's own value, and not of fields with other names.
_INSIDE = ("anyOf", "oneOf", "items", "prefixItems", "additionalProperties")


class Redactor:
    """For one call. A name is sensitive at any depth, and in any case."""

    def __init__(self, names: Collection[str], *arguments: Any, invalid: bool = False) -> None:
        """In `invalid` arguments a secret may stand under any name, so every value is one."""
        self._names = {_folded(name) for name in names}
        self._invalid = invalid
        values = {each for value in arguments for each in self._secrets(value, invalid)}
        self._forms = {form for value in values for form in _spellings(value) if form}
        self._too_many = len(values) > _MAX_SECRETS

    def text(self, text: str) -> str:
        if self._too_many:
            return MASK
        kept, at = list[str](), 0
        for start, end in sorted(self._spans(text)):
            if start >= at:
                kept += text[at:start], MASK
            at = max(at, end)
        return "".join(kept) + text[at:]

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            head, end = re.escape(form[:_HEAD_CHARS]), 0
            # A short value counts only as a word of its own, or it would shred the text.
            for found in re.finditer(rf"(?<!\w){head}(?!\w)" if len(form) < 3 else head, text):
                if (start := found.start()) >= end:
                    agree = map(operator.eq, form, text[start : start + len(form)])
                    end = start + sum(takewhile(bool, agree))
                    yield start, end

    def value(self, value: Any) -> Any:
        """An output or an error's details, without sensitive fields or their values."""
        if isinstance(value, dict):
            return {
                self.text(name): MASK if _folded(name) in self._names else self.value(item)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        return MASK if str(value) in self._forms else value

    def arguments(self, arguments: Any) -> Any:
        arguments = _opened(arguments)
        if not isinstance(arguments, dict) or deeper_than(arguments, MAX_DEPTH):
            return arguments and MASK
        return dict.fromkeys(arguments, MASK) if self._invalid else self.value(arguments)

    def record(self, record: bytes) -> bytes:
        """A call's record, with its arguments redacted. Any other record is withheld."""
        try:
            fields = loads(record.decode("utf-8-sig"))
        except ValueError:
            return b""
        if not isinstance(fields, dict) or deeper_than(fields, 2 * MAX_DEPTH):
            return b""
        shown = {
            name: self.arguments(item) if name == "arguments" else item
            for name, item in fields.items()
            if name in ("v", "id", "tool", "arguments", "principal", "deadline", "run_id")
        }
        return json.dumps(shown).encode()

    def _secrets(self, value: Any, sensitive: bool, depth: int = 0) -> Iterator[str]:
        if sensitive and isinstance(value, str | int | float) and not isinstance(value, bool):
            yield str(value)
        if depth > 2 * MAX_DEPTH:
            return
        value = _opened(value)
        if isinstance(value, dict):
            for name, item in value.items():
                inside = sensitive or isinstance(value, Repeated) or _folded(name) in self._names
                yield from self._secrets(item, inside, depth + 1)
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets(item, sensitive, depth + 1)


def field_names(schema: Any) -> set[str]:
    return {name for name, _ in _fields(schema)}


def sensitive_names(schema: Any) -> set[str]:
    """The fields that a JSON Schema marks as secret, as pydantic does for a SecretStr."""
    document = Document(schema)
    return {name for name, field in _fields(schema) if _is_secret(field, document, set())}


def _fields(schema: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(schema, dict):
        if isinstance(fields := schema.get("properties"), dict):
            yield from fields.items()
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _fields(part)


def _is_secret(field: Any, document: Document, seen: set[int]) -> bool:
    if isinstance(field, list):
        return any(_is_secret(member, document, seen) for member in field)
    if not isinstance(field, dict) or id(field) in seen:
        return False
    seen.add(id(field))
    shape = document.root.child([field])
    if True in shape.each("writeOnly") or "password" in shape.each("format"):
        return True
    return _is_secret([shape.each(keyword) for keyword in _INSIDE], document, seen)


def _opened(value: Any) -> Any:
    """Models send objects as JSON text, at any depth."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            return _opened(loads(value))
        except ValueError:
            pass
    return value


def _spellings(value: str) -> set[str]:
    as_json = (json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False))
    return {value, value.strip(), repr(value)[1:-1], printable(value), *as_json}


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
