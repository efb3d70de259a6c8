from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

from toolrail.contracts.messages import ToolSpec
from toolrail.contracts.versions.changes import changes
from toolrail.contracts.versions.compatibility import differences
from toolrail.tools import Toolset


def schema(hint):
    if isinstance(hint, dict):
        return {"type": "object", "properties": {"x": hint}, "required": ["x"]}
    tools = Toolset("kit")

    @tools.read
    def tool(x: hint): ...

    return tools.tools["tool"].spec.input_schema


def model(name="M", /, **fields):
    return create_model(name, **fields)


def ruled(hint, **rules):
    return Annotated[hint, Field(**rules)]


def tagged(*members):
    union = members[0]
    for member in members[1:]:
        union |= member
    return ruled(union, discriminator="kind")


def tree(leaf):
    class Node(BaseModel):
        children: list["Node"] = []
        value: leaf

    return Node


CAT, DOG = model("Cat", kind=Literal["cat"], age=int), model("Dog", kind=Literal["dog"])
OLD_CAT = model("Cat", kind=Literal["cat"], age=ruled(int, ge=10))

# The second of each pair takes more than the first. Going back breaks at this place.
WIDER = [
    (int, float, "x"),
    (int, int | None, "x"),
    (bool, bool | str, "x"),
    (Literal["a"], Literal["a", "b"], "x"),
    (Literal["a", "b"], str, "x"),
    (ruled(int, gt=0), ruled(int, ge=0), "x"),
    (ruled(float, lt=1), ruled(float, le=1), "x"),
    (ruled(int, multiple_of=4), ruled(int, multiple_of=2), "x"),
    (ruled(str, max_length=3), ruled(str, max_length=4), "x"),
    (ruled(str, pattern="^a"), str, "x"),
    (ruled(list[int], min_length=1), list[int], "x"),
    (set[int], list[int], "x"),
    (list[int] | None, list[float] | None, "x[]"),
    (tuple[int, str], tuple[float, str], "x[0]"),
    (dict[str, int], dict[str, float], "x.*"),
    (dict[Literal["a", "b"], int], dict[str, int], "x (its fields' names)"),
    (model(a=int), model(a=int, b=(int, 1)), "x.b"),
    (model(a=int), model(a=(int, 1)), "x.a"),
    (list[model(a=model("N", b=int))], list[model(a=model("N", b=float))], "x[].a.b"),
    (tagged(OLD_CAT, DOG), tagged(DOG, CAT), "x.age"),
    (tagged(CAT, DOG), tagged(CAT, DOG, model(kind=Literal["eel"])), "x"),
    (tree(int), tree(float), "x.value"),
    ({"type": "string", "not": {"const": "a"}}, {"type": "string"}, "x"),
    ({"allOf": [{"type": "integer"}, {"maximum": 3}]}, {"type": "integer"}, "x"),
]


@pytest.mark.parametrize(("narrow", "wide", "place"), WIDER)
def test_widening_is_compatible_and_narrowing_breaks(narrow, wide, place):
    narrow, wide = schema(narrow), schema(wide)
    assert differences(narrow, narrow) == differences(wide, wide) == []
    assert [each for each in differences(narrow, wide) if each.breaking] == []
    assert {each.path for each in differences(wide, narrow) if each.breaking} == {place}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (model("Old", a=ruled(int, description="one")), model("New", a=int)),
        (ruled(int, gt=0), ruled(int, ge=1)),
        (int | str, str | int),
        (str, SecretStr),
        (list[int] | list[str], list[int] | list[str] | None),
    ],
)
def test_other_wording_breaks_nothing(old, new):
    assert not any(each.breaking for each in differences(schema(old), schema(new)))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (model(a=int), model(a=int, b=int), "is new, and required"),
        (model(a=(int, 1)), model(a=(int, 2)), "the default was 1, and is now 2"),
        (model(a=(int, 1)), model(a=(int | None, 1)), "null"),
        (Literal["1", "2"], int, 'no longer takes "1"'),
        (str, date, "format date"),
        (date, str, "no longer read as a date"),
        (dict[str, int], model(a=(int, 1)), "fields that it doesn't list"),
        (ruled(str, pattern="^a"), ruled(str, pattern="^[ab]"), "can't tell"),
        (list[int] | list[str], list[int] | list[bool], "can't tell"),
        ({"type": "integer"}, {"oneOf": [{"type": "integer"}, {"minimum": 3}]}, "can't tell"),
        ({"type": "object"}, {"type": "object", "dependentRequired": {"a": ["b"]}}, "can't tell"),
        ({"$ref": "#/nowhere"}, {"type": "integer"}, "can't tell"),
    ],
)
def test_what_is_refused_or_read_differently_breaks(old, new, said):
    found = differences(schema(old), schema(new))
    assert any(each.breaking and said in each.text for each in found), found


def test_a_change_behind_an_unchanged_reference_is_seen():
    def excluding(value):
        return schema({"not": {"$ref": "#/$defs/bad"}}) | {"$defs": {"bad": {"minimum": value}}}

    assert any(each.breaking for each in differences(excluding(5), excluding(4)))


def test_shared_definitions_are_compared_once():
    def doubling(leaf):
        levels = {
            f"d{n}": {"properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "ab"}}
            for n in range(40)
        }
        return {"$ref": "#/$defs/d0", "$defs": levels | {"d40": {"type": leaf}}}

    assert any(each.breaking for each in differences(doubling("number"), doubling("integer")))


def spec(**fields):
    usual = {"name": "pay", "toolset": "kit", "description": "", "input_schema": schema(int)}
    return ToolSpec(**usual | {"key": "k:{x}", "effect": "idempotent"} | fields)


@pytest.mark.parametrize(
    ("live", "code", "verdicts"),
    [
        ([spec(), spec(name="other", toolset="theirs")], [spec()], []),
        ([], [spec()], [False]),
        ([spec()], [spec(description="Pays.")], [False]),
        ([spec()], [spec(), spec(version=2, key="k:{y}", effect="read")], [False]),
        ([spec(), spec(version=2)], [spec(version=2)], [False]),
        ([spec()], [], [True]),
        ([spec()], [spec(key="k:{y}")], [True]),
        ([spec()], [spec(effect="at_most_once")], [True]),
        ([spec()], [spec(input_schema=schema(str))], [True]),
        ([spec(toolset="theirs")], [spec()], [True]),
        ([spec()], [spec(version=2, key="other:{x}")], [False, False, True]),
    ],
)
def test_tools_and_versions(live, code, verdicts):
    assert [change.breaking for change in changes("kit", live, code)] == verdicts
