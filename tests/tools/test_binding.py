import asyncio
import re
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from typing_extensions import TypedDict

from toolrail.contracts.arguments.problems import InvalidArguments
from toolrail.contracts.bounds import MAX_MESSAGE_CHARS
from toolrail.contracts.keys import KeyReader
from toolrail.contracts.messages import ToolSpec
from toolrail.contracts.templates import MissingPrincipal
from toolrail.tools import Principal, ToolError, Toolset


class Colour(Enum):
    RED = "red"


class Size(IntEnum):
    SMALL = 1


class Model(BaseModel):
    n: int = 1


@dataclass
class Data:
    n: int = 1


class Typed(TypedDict):
    n: int


class Open(BaseModel, extra="allow"):
    n: int


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    pair: tuple[int, Colour]


class Stay(BaseModel):
    id: Annotated[str, AfterValidator(str.upper), Field(alias="stayId")]
    start: date
    end: date

    @model_validator(mode="after")
    def ordered(self):
        if self.end <= self.start:
            raise ValueError("end must be after start")
        return self


class Booking(BaseModel):
    stayId: str


class And(BaseModel):
    op: Literal["and"]
    term: "And | Or | Annotated[int, AfterValidator(lambda n: 1 // n if n else int('zero'))]"


class Or(BaseModel):
    op: Literal["or"]
    term: "And | Or | Annotated[int, AfterValidator(lambda n: 1 // n if n else int('zero'))]"


And.model_rebuild()
BACKWARDS = {"stayId": "s", "start": "2030-01-02", "end": "2030-01-01"}


def tool_of(hint, key=None):
    def tool(x: hint): ...

    toolset = Toolset("test")
    toolset.read(key=key)(tool)
    return toolset.tools["tool"]


def refusal(tool, raw):
    with pytest.raises(InvalidArguments) as refused:
        tool.bind(raw, None)
    return str(refused.value)


def client_of(tool):
    return KeyReader(ToolSpec.model_validate_json(tool.spec.model_dump_json()))


@pytest.mark.parametrize(
    ("hint", "sent", "meant"),
    [
        (list[Model], ['{"n": "2"}', {"n": None}], [Model(n=2), Model()]),
        (dict[str, Data], {"a": {"n": "2"}, "b": {"n": None}}, {"a": Data(2), "b": Data()}),
        (Typed | None, '{"n": "2"}', {"n": 2}),
        (dict[str, Any], {"n": "2"}, {"n": "2"}),
        (dict[int, Size], {"-1": "1"}, {-1: Size.SMALL}),
        (dict[Size, int], {"1": 1}, {Size.SMALL: 1}),
        (dict[Colour, int], {"red": 1}, {Colour.RED: 1}),
        (Open | Model, {"n": 1, "more": 2}, Open(n=1, more=2)),
        (Data | Booking | str, {"stayId": "s"}, Booking(stayId="s")),
        (list[int] | list[str], ["3"], ["3"]),
        (int | str, "3", "3"),
        (set[int], "[1, 2]", {1, 2}),
        (Decimal, 19.99, Decimal("19.99")),
        (Decimal, "0.10", Decimal("0.10")),
        (Annotated[str, Field(pattern=re.compile("^a$", re.I))], "A", "A"),
        (
            Strict,
            {"day": "2030-01-31", "pair": ["1", "red"]},
            Strict(day=date(2030, 1, 31), pair=(1, Colour.RED)),
        ),
    ],
)
def test_values_arrive_as_their_types(hint, sent, meant):
    assert repr(tool_of(hint).bind({"x": sent}, None)) == repr(({"x": meant}, ()))


@pytest.mark.parametrize(
    ("hint", "sent", "words"),
    [
        *[(list[hint], [{"n": 1, "m": 1}], "x[0].m: no such") for hint in (Model, Data, Typed)],
        *[(hint | None, {"n": True}, "x.n: got true") for hint in (Model, Data, Typed)],
        (dict[int, str], {"1_000": "a"}, "1_000"),
        (dict[int, str], {"1": "a", "01": "b"}, "01"),
        (dict[UUID, int], {str(UUID(int=1)): 1, UUID(int=1).hex: 2}, "two spellings"),
        (list[int], [True] * 5000, "x[100]: got true"),
        (Decimal, "1_000", "pattern"),
        (Decimal, True, "got true"),
        (Size, True, "got true"),
        (datetime, "1700000000", "date and time"),
        (date, 0, "got 0"),
        (Stay, BACKWARDS, "x: end must be after start"),
        (Booking | Stay, BACKWARDS, "x: end must be after start"),
    ],
)
def test_what_pydantic_would_let_through_is_refused(hint, sent, words):
    assert words in refusal(tool_of(hint), {"x": sent})


def test_a_default_does_not_count_as_set():
    arguments, _ = tool_of(Model).bind({"x": {"n": None}}, None)
    assert arguments["x"].model_dump(exclude_unset=True) == {}


def test_validators_add_their_problems_to_the_schemas():
    toolset = Toolset("test")

    @toolset.read
    def book(stay: Stay, guests: int): ...

    message = refusal(toolset.tools["book"], {"stay": BACKWARDS, "guests": "many"})
    assert message.splitlines()[1:-1] == [
        '- guests: got "many", but expected an integer',
        "- stay: end must be after start",
    ]


def test_nested_unions_of_models_are_built_once():
    """Trying both members at each level would take 2**60 steps."""

    def tree(term):
        for _ in range(60):
            term = {"op": "or", "term": term}
        return term

    tool = tool_of(And | Or)
    assert tool.bind({"x": tree("1")}, None)[0]["x"].model_dump() == tree(1)
    assert refusal(tool, {"x": tree(0)}).count("zero") == 1


class Unspeakable(ValueError):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [
        KeyError("secret"),
        SystemExit("secret"),
        asyncio.CancelledError(),
        StopIteration(),
        Unspeakable(),
        ValueError("\ud800"),
        ValueError("long" * 9000),
        ToolError("no", "\ud800"),
    ],
    ids=lambda error: type(error).__name__,
)
@pytest.mark.parametrize("wrap", [lambda hint: hint, lambda hint: hint | Model])
def test_whatever_a_validator_raises_is_invalid_arguments(error, wrap):
    def check(value):
        raise error

    message = refusal(tool_of(wrap(Annotated[int, AfterValidator(check)])), {"x": 1})
    assert len(message.encode()) <= MAX_MESSAGE_CHARS
    assert "secret" not in message


def test_the_workers_key_is_made_of_validated_values():
    stay = BACKWARDS | {"end": "2030-01-03"}
    assert tool_of(Stay, "{x.stayId}").bind({"x": stay}, None)[1] == ("S",)
    aliased = Annotated[str, AfterValidator(str.upper), Field(alias="from")]
    assert tool_of(aliased, "{from}").bind({"from": "a"}, None) == ({"x": "A"}, ("A",))
    opaque = Annotated[str, AfterValidator(lambda text: object())]
    assert tool_of(opaque, "{x}").bind({"x": "a"}, None)[1] == ("a",)


UUIDS = st.uuids().flatmap(lambda u: st.sampled_from([str(u), u.hex, str(u).upper()]))
INTEGERS = st.integers().flatmap(lambda n: st.sampled_from([n, str(n), f"{n}.0"]))
ZONES = st.sampled_from(["", "Z", "z", "+00:00", "-00:00", "+0530", "-08:00"])
TIMES = st.builds(
    lambda t, length, zone: (t.isoformat("microseconds") + "999")[:length] + zone,
    st.times(),
    st.sampled_from([5, 8, 10, 15, 18]),
    ZONES,
)
DAYS = st.dates(date(2, 1, 1), date(9998, 1, 1)).map(str)
KEYED = [
    (str, st.text(max_size=20)),
    (int, INTEGERS),
    (bool, st.sampled_from([True, "true", "false"])),
    (UUID, UUIDS),
    (UUID | int, UUIDS | INTEGERS),
    (UUID | str, UUIDS | st.text(max_size=20)),
    (date, DAYS),
    (time, TIMES),
    (datetime, st.tuples(DAYS, st.sampled_from("Tt "), TIMES).map("".join)),
    (Colour | Size, st.sampled_from(["red", 1, "1", 1.0])),
]


@pytest.mark.parametrize(("hint", "values"), KEYED, ids=[str(hint) for hint, _ in KEYED])
def test_the_clients_key_is_the_workers(hint, values):
    tool = tool_of(hint, "k:{x}")
    client = client_of(tool)

    @settings(max_examples=60, deadline=None)
    @given(values)
    def check(value):
        assert client.keys({"x": value}, None) == tool.bind({"x": value}, None)[1]

    check()


class Everything(BaseModel):
    id: UUID | int | str
    n: float | Decimal | datetime | None = None
    x: "list[Everything] | dict[int, Data] | Everything | set[Size] | None" = None
    any: Any = None


TEXT = st.text(st.characters(), max_size=5) | st.sampled_from(['{"id": 1}', "[", "1e999", "\ud800"])
FIELDS = st.sampled_from(["id", "n", "x", "any", "1"]) | TEXT
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda junk: st.lists(junk, max_size=3) | st.dictionaries(FIELDS, junk, max_size=3),
    max_leaves=8,
)
EVERYTHING = tool_of(Everything, "{principal.id}:{x.id}")
EVERYTHING_CLIENT = client_of(EVERYTHING)


@settings(max_examples=300, deadline=None)
@given(
    JUNK | st.builds(lambda id, name, junk: {"x": {"id": id, name: junk}}, TEXT, FIELDS, JUNK),
    st.sampled_from([None, Principal(id="u")]),
)
def test_only_the_two_errors_are_ever_raised(raw, principal):
    before = repr(raw)
    try:
        _, keys = EVERYTHING.bind(raw, principal)
    except (InvalidArguments, MissingPrincipal) as error:
        message = str(error)
    else:
        (message,) = keys
        assert EVERYTHING_CLIENT.keys(raw, principal) == keys
    assert len(message.encode().decode()) <= MAX_MESSAGE_CHARS
    assert repr(raw) == before
