"""Whether arguments that one schema allows are still taken, and mean the same, under another.

It follows compiler.py rather than the standard: an object that lists fields takes no others.
"""

import json
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..arguments.compiler import Compiler
from ..arguments.reading import Reading
from ..arguments.schemas import TYPES, Document, Part, Shape
from ..arguments.values import identity
from .narrowing import UNSURE, narrowings
from .sameness import name_of, same

MAX_ALTERNATIVES = 256  # of one value. Unions under an allOf multiply.

_TYPE_NAMES = {kind: name for name, kind in TYPES.items()}
_FILTERS = ("not", "contains", "minContains", "maxContains", "dependentRequired")
# These can also bring fields along, so that dropping one is no safer than adding one.
_BRANCHES = ("if", "then", "else", "dependentSchemas", "dependencies")
_OPAQUE = (*_FILTERS, *_BRANCHES, "patternProperties", "unevaluatedProperties", "unevaluatedItems")
_TEXT: Part = {"type": "string"}


class Difference(NamedTuple):
    path: str  # such as items[].sku, or empty for the arguments as a whole
    text: str
    breaking: bool = True


def differences(old: Part, new: Part) -> list[Difference]:
    """A definition that is used in several places is reported at the nearest."""
    try:
        return list(dict.fromkeys(_Comparison().run(Document(old).root, Document(new).root)))
    except (ValueError, RecursionError) as error:
        return [Difference("", f"the schemas can't be compared ({error}); {UNSURE}")]


class _Comparison:
    """Each pair of shapes is compared once, and no choice is taken back, so recursion ends."""

    def __init__(self) -> None:
        self._pending: deque[tuple[Shape, Shape, str]] = deque()
        self._compiler = Compiler()

    def run(self, old: Shape, new: Shape) -> Iterator[Difference]:
        self._pending.append((old, new, ""))
        seen = set()
        while self._pending:
            old, new, path = self._pending.popleft()
            if (pair := (name_of(old), name_of(new))) not in seen and not same(old, new):
                seen.add(pair)
                yield from self._value(old, new, path)

    def _value(self, old: Shape, new: Shape, path: str) -> Iterator[Difference]:
        losses = list(self._losses(old, new))
        yield from (Difference(path, text) for text in losses)
        if not losses and any(self._losses(new, old)):
            yield Difference(path, "takes more values", breaking=False)
        for kind in (list, dict):
            olds, news = _members(old, kind), _members(new, kind)
            if not news or _all_same(olds, news, old, new):
                continue
            for member in olds:
                if member.enums():
                    continue
                rivals = [each for each in news if len(news) == 1 or not _apart(member, each)]
                if len(rivals) == 1:
                    yield from self._container(member, rivals[0], kind, path)
                elif not rivals:
                    yield Difference(path, f"no longer takes the form {_form(member)}")
                elif not _all_same([e for e in olds if not _apart(member, e)], rivals, old, new):
                    yield Difference(path, f"has changed forms that overlap; {UNSURE}")

    def _losses(self, old: Shape, new: Shape) -> Iterator[str]:
        """What `new` refuses of `old`, without looking inside arrays and objects."""
        for kind in (str, float, int, bool, type(None), list, dict):
            olds, news = _members(old, kind), _members(new, kind)
            if _all_same(olds, news, old, new):
                continue
            for member in olds:
                if (values := _values(member, kind)) is not None:
                    for value in values:
                        if self._takes(old, value) and not self._takes(new, value):
                            yield f"no longer takes {_json(value)}"
                elif not news:
                    yield f"no longer takes the type {_TYPE_NAMES[kind]}"
                elif kind not in (list, dict):
                    if len(news) > 1 and _exclusive(new):
                        yield f"has changed forms that may overlap; {UNSURE}"
                    yield from min((list(_rules(member, each, kind)) for each in news), key=len)

    def _takes(self, shape: Shape, value: Any) -> bool:
        reading = Reading(zeros=False)
        read = self._compiler.reader(shape)(value, None, reading)
        return not reading.problems and identity(read) == identity(value)

    def _container(self, old: Shape, new: Shape, kind: type, path: str) -> Iterator[Difference]:
        yield from (Difference(path, text) for text in _rules(old, new, kind))
        if any(narrowings(new, old, kind)):
            yield Difference(path, "takes more values", breaking=False)
        if kind is dict:
            yield from self._object(old, new, path)
            return
        last = max(old.tuple_length(), new.tuple_length())
        for index in range(min([last + 1, *old.each("maxItems")])):
            place = f"{path}[{index if index < last else ''}]"
            self._pending.append((old.child(old.item(index)), new.child(new.item(index)), place))

    def _object(self, old: Shape, new: Shape, path: str) -> Iterator[Difference]:
        if set(old.names()) != set(new.names()) and old.unsettled(*_BRANCHES):
            yield Difference(path, f"has other fields beside its conditions; {UNSURE}")
        for name in dict.fromkeys(old.names() + new.names()):
            place = f"{path}.{name}" if path else name
            before, after = _field(old, name), _field(new, name)
            if name in new.required() and name not in old.required():
                yield Difference(place, "is now required" if before else "is new, and required")
            elif before and (not after or name not in new.names()):
                yield Difference(place, "was removed")
                continue
            elif after and not before:
                yield Difference(place, "is new, and optional", breaking=False)
            elif name in old.required() and name not in new.required():
                yield Difference(place, "is no longer required", breaking=False)
            elif before and after and name not in old.required():
                yield from (Difference(place, text) for text in self._absence(before, after))
            if before and after:
                self._pending.append((before, after, place))
        before, after = _unlisted(old), _unlisted(new)
        if before and after:
            self._pending.append((before, after, f"{path}.*" if path else "*"))
        elif before:
            yield Difference(path, "no longer takes fields that it doesn't list")
        if new.each("propertyNames"):
            before, after = (s.child([_TEXT, *s.each("propertyNames")]) for s in (old, new))
            self._pending.append((before, after, f"{path} (its fields' names)".lstrip()))

    def _absence(self, old: Shape, new: Shape) -> Iterator[str]:
        """How an optional field that is not given is now read differently."""
        before, after = old.each("default")[:1], new.each("default")[:1]
        if identity(before) != identity(after):
            was, now = (_json(each[0]) if each else "unstated" for each in (before, after))
            yield f"the default was {was}, and is now {now}"
        elif before != [None] and self._takes(new, None) and not self._takes(old, None):
            yield "null, which models send for the default, is now a value"


def _members(shape: Shape, kind: type) -> list[Shape]:
    found = list(islice(shape.alternatives(), MAX_ALTERNATIVES + 1))
    if len(found) > MAX_ALTERNATIVES:
        raise ValueError(f"a value has more than {MAX_ALTERNATIVES} forms")
    return [member for member in found if kind in member.kinds()]


def _exclusive(shape: Shape) -> bool:
    return any(keyword == "oneOf" for each in shape.alternatives() for _, keyword in each.settled)


def _all_same(olds: list[Shape], news: list[Shape], old: Shape, new: Shape) -> bool:
    stricter = len(news) > 1 and _exclusive(new) and not _exclusive(old)
    return not stricter and len(olds) == len(news) and all(map(same, olds, news))


def _values(shape: Shape, kind: type) -> list[Any] | None:
    """Every value of this type that it may take, if they can be listed."""
    if enums := shape.enums():
        return [value for value in min(enums, key=len) if type(value) is kind]
    return [True, False] if kind is bool else [None] if kind is type(None) else None


def _rules(old: Shape, new: Shape, kind: type) -> Iterator[str]:
    if enums := new.enums():
        yield f"must now be one of {_json(min(enums, key=len))}"
    yield from narrowings(old, new, kind)
    watched = [k for k in _OPAQUE if new.each(k) or (old.each(k) and k not in _FILTERS)]
    watched += ["minContains", "maxContains"] if "contains" in watched else []
    if not same(old, new, watched):
        changed = [keyword for keyword in watched if not same(old, new, [keyword])] or watched
        yield f"its {', '.join(dict.fromkeys(changed))} changed; {UNSURE}"


def _field(shape: Shape, name: str) -> Shape | None:
    schemas = shape.field(name)
    return shape.child(schemas) if name in shape.names() else _open(shape, schemas)


def _unlisted(shape: Shape) -> Shape | None:
    return _open(shape, shape.each("additionalProperties") or shape.each("unevaluatedProperties"))


def _open(shape: Shape, schemas: list[Any]) -> Shape | None:
    closed = False in schemas or (shape.each("properties") and not schemas)
    return None if closed else shape.child(schemas)


def _apart(first: Shape, second: Shape) -> bool:
    """Whether it is certain that no object fits both, by a tag or by a field that one lacks."""
    if first.kinds() & second.kinds() != {dict}:
        return False
    for one, other in ((first, second), (second, first)):
        for name in one.required():
            mine, theirs = _field(one, name), _field(other, name)
            if not theirs and not other.unsettled(*_BRANCHES):
                return True
            if mine and theirs and mine.enums() and theirs.enums():
                tags = [set(map(identity, each.enums()[0])) for each in (mine, theirs)]
                if tags[0].isdisjoint(tags[1]):
                    return True
    return False


def _form(shape: Shape) -> str:
    return next(iter(shape.each("title")), "{" + ", ".join(shape.names()) + "}")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
