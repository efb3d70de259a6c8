"""Keeping the values of sensitive arguments out of what operators and logs see."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, Self

from ..arguments.schemas import Document
from ..bounds import MAX_DEPTH
from ..jsontext import Repeated, deeper_than, dumps, loads
from ..templates import EACH, KeyTemplate
from .masking import MASK as MASK
from .masking import Ambiguous, Masker

# These hold the schemas of a field's own value, and not of fields with other names.
_INSIDE = ("anyOf", "oneOf", "items", "prefixItems", "additionalProperties")
# What the schema, and not the call, puts into a message about invalid arguments.
_OF_SCHEMA = (
    r"^Invalid arguments:$|^- [^:\n]*:(?: got)?|^Nothing was run\..*|no such field; .*"
    r'|, but expected (?:(?:an? \w+|null|"[^"\n]*")(?: or |$))+|must match the pattern .*'
    r"|must (?:be|have) (?:at least|at most|greater than|less than|a multiple of) [-\d.]+"
)
UNREAD = ("invalid_arguments", "unknown_tool", "malformed")  # the codes of `invalid` arguments


class Redactor:
    """For one call. A name is sensitive at any depth, and in any case."""

    def __init__(
        self,
        names: Collection[str],
        *arguments: Any,
        invalid: bool = False,
        keys: Iterable[str] = (),
        shown: Iterable[str] = (),
    ) -> None:
        """In `invalid` arguments a secret may stand under any name, so every value is one.

        `keys` are the tool's key templates, and `shown` is what else readers see of the call.
        """
        self._names = {_folded(name) for name in names}
        self._invalid = invalid
        self._secrets = set[str]()
        self._labels = {*names, *shown}
        self._fields = set[tuple[str, str]]()  # the other values, each with its name
        for each in map(_opened, arguments):
            self._labels.update(each if isinstance(each, dict) else ())
            self._sort("", each, invalid)
        keyed = {[n for n in path if n != EACH][-1] for key in keys for path in _paths(key)}
        self._labels.update(text for name, text in self._fields if name in keyed)

    @classmethod
    def joined(cls, redactors: Collection[Self]) -> Self:
        """For a view of several calls, or of a call and its edit."""
        whole = cls(())
        for each in redactors:
            whole._names |= each._names
            whole._labels |= each._labels
            whole._fields |= each._fields
        values = {text for _, text in whole._fields}
        for each in redactors:  # a valid call tells which of an invalid one's values are no secrets
            whole._secrets |= each._secrets - values if each._invalid else each._secrets
        return whole

    def _sort(self, name: str, value: Any, sensitive: bool, depth: int = 0) -> None:
        if value == MASK:  # as the ledger keeps it
            return
        opened = _opened(value) if depth <= 2 * MAX_DEPTH else None
        if _is_scalar(value) and sensitive:
            self._secrets.add(str(value))
            if isinstance(value, float):  # a tool may have got 19.9 for 19.90
                self._secrets.add(str(float(value)))
        elif _is_scalar(opened) and not sensitive:
            self._fields.add((name, str(value)))
        if isinstance(opened, dict):
            for field, item in opened.items():
                inside = sensitive or isinstance(opened, Repeated) or _folded(field) in self._names
                self._sort(field, item, inside, depth + 1)
        elif isinstance(opened, list):
            for item in opened:
                self._sort(name, item, sensitive, depth + 1)

    @cached_property
    def _masker(self) -> Masker:
        values = {text for field in self._fields for text in field}
        return Masker(self._secrets, self._labels, values, _OF_SCHEMA if self._invalid else "")

    def text(self, text: str) -> str:
        try:
            return self._masker.masked(text)
        except Ambiguous:
            return self._masker.withheld(text)

    def value(self, value: Any) -> Any:
        """An output or an error's details, without sensitive fields or their values."""
        try:
            return self._value("", value)
        except Ambiguous:
            return MASK

    def _value(self, name: str, value: Any) -> Any:
        if _folded(name) in self._names:
            return MASK
        if isinstance(value, dict):
            return {self._name(field): self._value(field, item) for field, item in value.items()}
        if isinstance(value, list):
            return [self._value(name, item) for item in value]
        if not _is_scalar(value):
            return value
        text = str(value)
        if (name, text) in self._fields and not self._masker.has_copy(text):
            return value  # an argument, given back
        return value if (masked := self._masker.masked(text)) == text else masked

    def _name(self, name: str) -> str:
        return name if name in self._labels else self._masker.masked(name)

    def arguments(self, arguments: Any) -> Any:
        """A short secret changes no other argument, since a match would be a coincidence."""
        arguments = _opened(arguments)
        if not isinstance(arguments, dict) or deeper_than(arguments, MAX_DEPTH):
            return arguments and MASK
        return dict.fromkeys(arguments, MASK) if self._invalid else self._argument(arguments)

    def _argument(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, Repeated) or depth > 2 * MAX_DEPTH:
            return MASK
        if isinstance(value, dict):
            return {
                self._without_copy(name): (
                    MASK if _folded(name) in self._names else self._argument(item, depth + 1)
                )
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._argument(item, depth + 1) for item in value]
        opened = _opened(value)
        if (
            isinstance(opened, dict | list)
            and (shown := self._argument(opened, depth + 1)) != opened
        ):
            return dumps(shown, ensure_ascii=False)
        return self._without_copy(value) if _is_scalar(value) else value

    def _without_copy(self, value: Any) -> Any:
        return self.text(str(value)) if self._masker.has_copy(str(value)) else value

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
        return dumps(shown).encode() if shown else b""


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


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _paths(key: str) -> Iterable[list[str]]:
    try:
        return KeyTemplate(key).paths.values()
    except ValueError:  # a later release wrote it
        return ()


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
