"""Resource keys and their partitions. docs/keys.md has the rules for other languages."""

import re
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from .arguments import ArgumentReader
from .bounds import MAX_KEY_BYTES
from .formats import FORMATS, Format
from .messages import Principal, ToolSpec
from .problems import InvalidArguments, Path, Problem, refusal
from .schemas import Document, Shape

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_NAME = re.compile(r"[\w$@-]+")
_PRINCIPAL_FIELDS = ("principal.id", "principal.tenant")


class MissingPrincipal(ValueError):
    """The key needs a field of the principal that the call lacks."""


class KeyTemplate:
    """A template such as "order:{order_id}". One that can't work raises ValueError.

    With the tool's schema the fields are checked against it, and a UUID or an instant gives one
    key however it is spelled.
    """

    def __init__(self, text: str, *, schema: dict[str, Any] | None = None) -> None:
        pieces = _PLACEHOLDER.split(text)
        self.fields: list[str] = pieces[1::2]
        self._start: str = pieces[0]
        self._steps: list[tuple[str, str]] = list(zip(self.fields, pieces[2::2], strict=True))
        if not text or not text.isprintable() or len(text.encode()) > MAX_KEY_BYTES:
            raise ValueError(f"a key template is 1 to {MAX_KEY_BYTES} bytes of printable text")
        if any("{" in literal or "}" in literal for literal in pieces[::2]):
            raise ValueError(f"{text!r} has a stray brace; write it like 'order:{{order_id}}'")
        for field in self.fields:
            if not all(map(_NAME.fullmatch, field.split("."))):
                raise ValueError(f"{text!r} may hold only names in braces, like {{order.id}}")
            if field.startswith("principal.") and field not in _PRINCIPAL_FIELDS:
                raise ValueError(f"{text!r} may use only {{principal.id}} and {{principal.tenant}}")
        # The arguments that the key is made of, each as the names that lead to it.
        self.paths = {f: f.split(".") for f in self.fields if f not in _PRINCIPAL_FIELDS}
        self.is_flat = all(len(path) == 1 for path in self.paths.values())
        root = None if schema is None else Document(schema).root
        self._formats = {f: _formats(root, f) if root else [] for f in self.paths}

    def render(self, arguments: Mapping[str, Any], principal: Principal | None) -> str:
        """Return the key, or raise InvalidArguments or MissingPrincipal."""
        return self.fill({f: pick(arguments, path) for f, path in self.paths.items()}, principal)

    def fill(self, values: Mapping[str, Any], principal: Principal | None) -> str:
        """Like `render`, from the value of each field in `paths`."""
        key = self._start
        for field, literal in self._steps:
            is_argument = field in self.paths
            text = self._text(field, values[field]) if is_argument else _of(principal, field)
            key += text + literal
        key = key.replace("\0", "\\u0000")  # PostgreSQL's text has no NUL.
        try:
            if len(key.encode()) <= MAX_KEY_BYTES:
                return key
            text = f"is too long: the key that it is part of holds {MAX_KEY_BYTES} bytes"
        except UnicodeEncodeError:
            text = "has half of a surrogate pair; send the whole character"
        raise _unusable(", ".join(dict.fromkeys(self.fields)), text)

    def _text(self, field: str, value: Any) -> str:
        if type(value) is not str:
            try:
                if type(value) is int:
                    return str(value)
                value = to_jsonable_python(value)
                if isinstance(value, int):
                    return str(value).lower()
            except ValueError:
                value = None
            if not isinstance(value, str):
                raise _unusable(field, "names the record, so it must be a string or an integer")
        for known in self._formats[field]:
            if canonical := known.canonical(value):
                return canonical
        return value


class KeyReader:
    """Computes a worker's key from the catalog alone."""

    def __init__(self, spec: ToolSpec) -> None:
        self._keyed = None
        if spec.key is not None:
            schema = spec.input_schema
            self._keyed = KeyTemplate(spec.key, schema=schema), ArgumentReader(schema)

    def key(self, raw: object, principal: Principal | None) -> str | None:
        """Return the call's key, or raise InvalidArguments or MissingPrincipal."""
        if self._keyed is None:
            return None
        template, reader = self._keyed
        return template.render(reader.read(raw), principal)

    def route(self, raw: Any, principal: Principal | None) -> str | None:
        """As `key`, but it may overlook what is wrong with arguments that are not in the key."""
        if self._keyed is None:
            return None
        template, reader = self._keyed
        if template.is_flat and reader.scalars.fit(raw, template.paths):
            return template.fill(raw, principal)
        return self.key(raw, principal)


def key_shape(template: str | None) -> str | None:
    """A template without the names of its arguments, which one version of a tool may change."""
    return template and _PLACEHOLDER.sub(
        lambda found: found[0] if found[1] in _PRINCIPAL_FIELDS else "{}", template
    )


def pick(arguments: Any, names: Sequence[str]) -> Any:
    """The value that the names lead to, or None."""
    for name in names:
        if type(arguments) is not dict and not isinstance(arguments, Mapping):
            return None
        arguments = arguments.get(name)
    return arguments


def _of(principal: Principal | None, field: str) -> str:
    value = principal and (principal.id if field == "principal.id" else principal.tenant)
    if not value:
        raise MissingPrincipal(f"This tool acts for a principal, but the call has no {field}.")
    return value


def _unusable(field: str, text: str) -> InvalidArguments:
    path: Path = (None, field) if field else None
    return refusal([Problem(path, text)])


def _formats(root: Shape, field: str) -> list[Format]:
    """Check that every valid call has a scalar in this field, and return its formats."""
    shapes = list(root.alternatives())
    for name in field.split("."):
        for shape in shapes:
            if name not in shape.names():
                known = ", ".join(shape.names()) or "none"
                raise ValueError(f"the key's {{{field}}} names no argument; the names are: {known}")
            if name not in shape.required():
                raise ValueError(f"the key's {{{field}}} is optional; make {name!r} required")
        shapes = [one for s in shapes for one in s.child(s.field(name)).alternatives()]
        if any(shape.kinds() == {type(None)} for shape in shapes):
            raise ValueError(f"the key's {{{field}}} is optional; don't let {name!r} be null")
    names = [name for shape in shapes for name in shape.each("format")]
    if "duration" in names or not all(shape.kinds() <= {str, int, bool} for shape in shapes):
        raise ValueError(
            f"the key's {{{field}}} must be a scalar with one spelling: a string, an integer, a "
            "boolean, an enum, a UUID or a date. Reach into an object like {order.id}"
        )
    if "password" in names:
        raise ValueError(f"the key's {{{field}}} is a secret, and keys are logged; use an id")
    return [FORMATS[name] for name in names if name in FORMATS]


# Hashing is pure Python, and keys come back. With keys of the usual size it takes 6 MB.
@lru_cache(maxsize=2**15)
def partition_for(key: str, count: int) -> int:
    """The partition that Java's client gives this key: murmur2 of its UTF-8 bytes."""
    data = key.encode()
    factor, mask = 0x5BD1E995, 0xFFFFFFFF
    words, spare = divmod(len(data), 4)
    state = 0x9747B28C ^ len(data)
    for word in struct.unpack_from(f"<{words}I", data):
        word = word * factor & mask
        state = (state * factor ^ (word ^ word >> 24) * factor) & mask
    if spare:
        state = (state ^ int.from_bytes(data[-spare:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % count
