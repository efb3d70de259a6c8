"""Turns a JSON Schema into functions that repair and check a value in one pass.

A validator such as jsonschema can't repair, and takes exponential time on nested unions.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..numbers import Written, is_rounded
from .constraints import rules
from .formats import FORMATS
from .problems import MAX_PART_PROBLEMS, Path, Problem, clip, show
from .reading import MAX_EXACT_FLOAT, Read, Reading, from_text, remembered
from .schemas import Part, Shape
from .unions import union_reader
from .values import Refused, identity

_KIND_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    dict: "an object",
    list: "an array",
    type(None): "null",
}
_CONDITIONS = ("if", "dependentRequired", "dependentSchemas", "dependencies")

# A rule that holds a schema of its own, and what to say when it fails.
_Question = tuple[Callable[[Any, Path, Reading], object], str]


class Compiler:
    """Compiles each shape of one document once.

    A literal compiler follows the standard to the letter: it repairs nothing and allows unlisted
    fields. It serves `if`, `not` and `contains`, which ask about a value without describing it.
    """

    def __init__(self, *, literal: bool = False) -> None:
        self._is_literal = literal
        self._literal = self if literal else Compiler(literal=True)
        # An entry holds on to its shape, whose parts are known by their ids.
        self._readers: dict[object, tuple[Shape, Read]] = {}

    def reader(self, shape: Shape) -> Read:
        key = frozenset(map(id, shape.parts)), shape.settled
        if key not in self._readers:
            # A schema that contains itself finds this entry while it is being compiled.
            self._readers[key] = shape, lambda *place: read(*place)
            try:
                read: Read = self._compile(shape)
            except RecursionError:
                self._readers.clear()  # Some may refer to this one, which will never be.
                raise
            self._readers[key] = shape, read
        return self._readers[key][1]

    def _compile(self, shape: Shape) -> Read:
        if union := shape.union():
            keyword, members = union
            readers = [self.reader(member) for member in members]
            return remembered(union_reader(readers, exclusive=keyword == "oneOf"))
        if shape.unsettled(*_CONDITIONS):
            return remembered(self._conditional(shape))
        return self._value(shape)

    def _conditional(self, shape: Shape) -> Read:
        found = shape.unsettled(*_CONDITIONS)
        base = shape.plus([], [(id(part), keyword) for part, keyword in found])
        read_base = self.reader(base)
        branches = [
            (self._literal.reader(shape.child([test])), then, otherwise)
            for part, keyword in found
            for test, then, otherwise in _branches(part, keyword)
        ]

        def choose(value: Any, path: Path, reading: Reading) -> list[Any]:
            return [
                otherwise if reading.trial(test, value, path).problems else then
                for test, then, otherwise in branches
            ]

        def read(value: Any, path: Path, reading: Reading) -> Any:
            chosen = choose(reading.trial(read_base, value, path).value, path, reading)
            # Compiled when first met, since n conditions have 2**n outcomes.
            value = self.reader(base.plus(chosen))(value, path, reading)
            if choose(value, path, reading) != chosen:
                reading.problems.append(Problem(path, "is ambiguous; send exact types"))
            return value

        return read

    def _value(self, shape: Shape) -> Read:
        kinds, literal = shape.kinds(), self._is_literal
        enums = [set(map(identity, values)) for values in shape.enums()]
        expected = _expected(shape)
        is_tag = bool(enums) and len(expected) == 1
        checks = {kind: [r for part in shape.parts for r in rules(part, kind)] for kind in kinds}
        questions = list(self._questions(shape))
        insides: dict[type, Read] = {}
        if dict in kinds and shape.parts:
            insides[dict] = self._object(shape)
        if list in kinds and shape.parts:
            insides[list] = self._array(shape)
        unchecked = {k for k in kinds if not (enums or questions or checks[k] or k in insides)}

        def read(value: Any, path: Path, reading: Reading) -> Any:
            kind = type(value)
            if kind in unchecked:
                return value
            sent = value
            if kind not in kinds:
                if kind is str and not literal:
                    value = from_text(value, kinds, path, reading)
                    reading.repairs += 1
                elif float not in kinds and _is_whole(value):
                    value = int(value)
                kind = type(value)
                if kind is Written:
                    kind, value = float, float(value) if enums else value
                if kind is Refused:
                    return value
            if kind in insides:
                inside = insides[kind](value, path, reading)
                value = value if literal else inside
            if kind not in kinds or (enums and not all(identity(value) in e for e in enums)):
                shown = clip(str(sent)) if type(sent) is Written else show(sent)
                reading.problems.append(Problem(path, shown, expected, is_tag))
                return sent
            for test, text in checks[kind]:
                if not test(value):
                    reading.problems.append(Problem(path, text))
            for ask, text in questions:
                if not ask(value, path, reading):
                    reading.problems.append(Problem(path, text))
            return value

        return remembered(read) if questions else read

    def _questions(self, shape: Shape) -> Iterator[_Question]:
        for part in shape.parts:
            if "not" in part:
                yield self._excluded(shape, part["not"])
            if "contains" in part:
                yield self._contained(shape, part)
        for name in shape.child(shape.each("propertyNames")).each("format"):
            if name in FORMATS:
                yield _spelled_once(FORMATS[name].canonical)

    def _excluded(self, shape: Shape, schema: Any) -> _Question:
        read = self._literal.reader(shape.child([schema]))

        def test(value: Any, path: Path, reading: Reading) -> object:
            return reading.trial(read, value, path).problems

        return test, f"must not match {json.dumps(schema)}"

    def _contained(self, shape: Shape, part: Part) -> _Question:
        read = self._literal.reader(shape.child([part["contains"]]))
        least, most = part.get("minContains", 1), part.get("maxContains")

        def test(items: Any, path: Path, reading: Reading) -> object:
            if type(items) is not list:
                return True
            count = sum(not reading.trial(read, item, path).problems for item in items)
            return least <= count and (most is None or count <= most)

        amount = f"at least {least}" if most is None else f"{least} to {most}"
        return test, f"must have {amount} items that match {json.dumps(part['contains'])}"

    def _object(self, shape: Shape) -> Read:
        literal, required = self._is_literal, shape.required()
        shapes = {name: shape.child(shape.field(name)) for name in shape.names()}
        fields = {name: self.reader(field) for name, field in shapes.items()}
        optional = set() if literal else fields.keys() - required
        defaults = [(n, d) for n, field in shapes.items() for d in field.each("default")[:1]]
        name_readers = [self._literal.reader(shape.child([s])) for s in shape.each("propertyNames")]
        is_closed = bool(shape.each("properties")) and not literal
        patterns = [pattern for each in shape.each("patternProperties") for pattern in each]
        allowed = ", ".join([*fields, *(f"any that match {pattern}" for pattern in patterns)])
        invented = f"no such field; the fields are {allowed}" if allowed else "no fields are taken"

        def unlisted(schemas: list[Any]) -> Read | None:
            if False in schemas or (is_closed and not schemas):
                return None
            return self.reader(shape.child(schemas))

        rest = unlisted(shape.each("additionalProperties") or shape.each("unevaluatedProperties"))

        def read(sent: dict[str, Any], path: Path, reading: Reading) -> Any:
            value = {}
            for name, item in sent.items():
                place = path, name
                field = fields.get(name) or (unlisted(shape.field(name)) if patterns else rest)
                if field is None:
                    reading.problems.append(Problem(place, invented))
                    value[name] = item
                elif item is not None or name not in optional:
                    value[name] = field(item, place, reading)
                elif reading.trial(field, None, place).problems:
                    reading.repairs += 1  # Strict modes send null for "not given".
                else:
                    value[name] = None
                for read_name in name_readers:
                    for problem in reading.trial(read_name, name, place).problems:
                        reading.problems.append(problem._replace(text=f"the name {problem.text}"))
            for name in required:
                if name not in value:
                    reading.problems.append(Problem((path, name), "is required, but missing"))
            if not literal:
                for name, default in defaults:
                    if name not in value:
                        reading.defaults.append((value, name, default))
            return value

        return read

    def _array(self, shape: Shape) -> Read:
        last = shape.tuple_length()
        items = [self.reader(shape.child(shape.item(index))) for index in range(last + 1)]

        def read(sent: list[Any], path: Path, reading: Reading) -> Any:
            value, enough = [], len(reading.problems) + MAX_PART_PROBLEMS
            for index, item in enumerate(sent):
                value.append(items[min(index, last)](item, (path, index), reading))
                if len(reading.problems) >= enough:
                    return value + sent[index + 1 :]
            return value

        return read


def _is_whole(value: Any) -> bool:
    is_exact = isinstance(value, float) and not is_rounded(value)
    return is_exact and value.is_integer() and abs(value) < MAX_EXACT_FLOAT


def _spelled_once(canonical: Callable[[str], str | None]) -> _Question:
    def test(fields: Any, path: Path, reading: Reading) -> object:
        return type(fields) is not dict or len({canonical(n) or n for n in fields}) == len(fields)

    return test, "has one field twice, in two spellings; send it once"


def _branches(part: Part, keyword: str) -> Iterator[tuple[Any, Any, Any]]:
    """A conditional keyword as (if, then, else)."""
    if keyword == "if":
        yield part["if"], part.get("then", True), part.get("else", True)
        return
    for name, then in part[keyword].items():
        test = {"type": "object", "required": [name]}
        yield test, {"required": then} if isinstance(then, list) else then, True


def _expected(shape: Shape) -> tuple[str, ...]:
    if enums := shape.enums():
        names = [json.dumps(value, ensure_ascii=False) for value in min(enums, key=len)]
    else:
        kinds = shape.kinds()
        kinds -= {int} if float in kinds else set()
        names = [name for kind, name in _KIND_NAMES.items() if kind in kinds]
    return tuple(names) or ("nothing here",)
