"""One key template, and the keys that it gives. docs/reference/keys.md has the rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from pydantic_core import to_jsonable_python

from .arguments.formats import FORMATS, Format
from .arguments.problems import InvalidArguments, Path, Problem, refusal
from .arguments.schemas import Document, Shape
from .bounds import MAX_KEY_BYTES
from .messages import Principal

EACH = "*"  # a step of a path: each item of a list

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_FIELD = re.compile(r"[\w$@-]+(\.([\w$@-]+|\*))*")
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
            if not _FIELD.fullmatch(field):
                raise ValueError(f"{text!r} may hold only names in braces, like {{order.id}}")
            if field.startswith("principal.") and field not in _PRINCIPAL_FIELDS:
                raise ValueError(f"{text!r} may use only {{principal.id}} and {{principal.tenant}}")
        # The arguments that the key is made of, each as the names that lead to it.
        self.paths = {f: f.split(".") for f in self.fields if f not in _PRINCIPAL_FIELDS}
        self.lists = _lists(text, self.paths)
        root = None if schema is None else Document(schema).root
        self._formats = {f: _formats(root, f) if root else [] for f in self.paths}

    def each(self, values: Mapping[str, Any], depth: int = 0) -> Iterator[Mapping[str, Any]]:
        """The values for each key, from what `pick` finds at each of `paths`."""
        if depth == len(self.lists):
            yield values
            return
        inside = [field for field, path in self.paths.items() if path.count(EACH) > depth]
        if not all(values[field] for field in inside):
            raise unusable(self.lists[depth], "names the records, so it must not be empty")
        for items in zip(*(values[field] for field in inside), strict=True):
            yield from self.each({**values, **dict(zip(inside, items, strict=True))}, depth + 1)

    def fill(self, values: Mapping[str, Any], principal: Principal | None) -> str:
        """Return one key, or raise InvalidArguments or MissingPrincipal."""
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
        raise unusable(", ".join(dict.fromkeys(self.fields)), text)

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
                raise unusable(field, "names the record, so it must be a string or an integer")
        for known in self._formats[field]:
            if canonical := known.canonical(value):
                return canonical
        return value


def shape_of(template: str) -> str:
    """A template without the names of its arguments, which one version of a tool may change."""
    return _PLACEHOLDER.sub(
        lambda found: found[0] if found[1] in _PRINCIPAL_FIELDS else "{}", template
    )


def pick(value: Any, names: Sequence[str]) -> Any:
    """What the names lead to, or None. Through a list, it is a list of that for each item."""
    for index, name in enumerate(names):
        if name == EACH:
            rest = names[index + 1 :]
            return [pick(item, rest) for item in value] if isinstance(value, list) else None
        if type(value) is not dict and not isinstance(value, Mapping):
            return None
        value = value.get(name)
    return value


def unusable(field: str, text: str) -> InvalidArguments:
    path: Path = (None, field) if field else None
    return refusal([Problem(path, text)])


def _of(principal: Principal | None, field: str) -> str:
    value = principal and (principal.id if field == "principal.id" else principal.tenant)
    if not value:
        raise MissingPrincipal(f"This tool acts for a principal, but the call has no {field}.")
    return value


def _lists(text: str, paths: Mapping[str, list[str]]) -> list[str]:
    """The lists that the template goes through, the outermost first."""
    found = {".".join(p[:i]) for p in paths.values() for i, name in enumerate(p) if name == EACH}
    lists = sorted(found, key=len)
    if not all(inner.startswith(f"{outer}.{EACH}") for outer, inner in pairwise(lists)):
        raise ValueError(f"{text!r} goes through two lists; give each a template of its own")
    return lists


def _formats(root: Shape, field: str) -> list[Format]:
    """Check that every valid call has a scalar in this field, and return its formats."""
    shapes = list(root.alternatives())
    for name in field.split("."):
        inner = (each for shape in shapes for each in _inside(shape, name, field))
        shapes = [one for each in inner for one in each.alternatives()]
        if any(shape.kinds() == {type(None)} for shape in shapes):
            what = "an item" if name == EACH else repr(name)
            raise ValueError(f"the key's {{{field}}} is optional; don't let {what} be null")
    names = [name for shape in shapes for name in shape.each("format")]
    if "duration" in names or not all(shape.kinds() <= {str, int, bool} for shape in shapes):
        raise ValueError(
            f"the key's {{{field}}} must be a scalar with one spelling: a string, an integer, a "
            "boolean, an enum, a UUID or a date. Reach into an object like {order.id}, and into a "
            "list like {ids.*}"
        )
    if "password" in names:
        raise ValueError(f"the key's {{{field}}} is a secret, and keys are logged; use an id")
    return [FORMATS[name] for name in names if name in FORMATS]


def _inside(shape: Shape, name: str, field: str) -> list[Shape]:
    if name == EACH:
        if shape.kinds() != {list}:
            raise ValueError(f"the key's {{{field}}} has a * after something that is no list")
        length = shape.tuple_length()
        is_tuple = any(most <= length for most in shape.each("maxItems"))
        items = (shape.item(index) for index in range(length if is_tuple else length + 1))
        return [shape.child(schemas) for schemas in items if False not in schemas]
    if shape.kinds() == {list}:
        raise ValueError(
            f"the key's {{{field}}} goes through a list; write it like {{lines.*.sku}}"
        )
    if name not in shape.names():
        known = ", ".join(shape.names()) or "none"
        raise ValueError(f"the key's {{{field}}} names no argument; the names are: {known}")
    if name not in shape.required():
        raise ValueError(f"the key's {{{field}}} is optional; make {name!r} required")
    return [shape.child(shape.field(name))]
