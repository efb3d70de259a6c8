import copy
import json
from typing import Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from toolrail.contracts.dialects import tool_definition
from toolrail.contracts.messages import ToolSpec

DIALECTS = ["openai-chat", "openai", "anthropic"]
TEXT = {"type": "string"}


class Card(BaseModel):
    kind: Literal["card"]
    number: str = Field(pattern=r"^\d+$")


class Cash(BaseModel):
    kind: Literal["cash"]
    change: bool = False


class Order(BaseModel):
    count: int = Field(ge=1, description="How many.")
    payment: Card | Cash = Field(discriminator="kind")
    speed: Literal["slow", "fast"] = "slow"
    pattern: str | None = None


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


def holding(**fields):
    return {"type": "object", "properties": fields}


def exported(schema, dialect, strict=False):
    """The schema as it goes out, and whether it is strict."""
    spec = ToolSpec(
        name="t", toolset="s", description="Does.", input_schema=schema, key=None, effect="read"
    )
    before = copy.deepcopy(schema)
    tool = tool_definition(spec, dialect, strict=strict)
    assert spec.input_schema == before
    tool = tool["function"] if dialect == "openai-chat" else tool
    assert (tool["name"], tool["description"]) == ("t", "Does.")
    assert dialect != "openai" or "strict" in tool
    sent = tool["input_schema" if dialect == "anthropic" else "parameters"]
    Draft202012Validator.check_schema(sent)
    return sent, tool.get("strict", False)


def accepts(schema, value):
    return Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_schema_is_left_alone_unless_strict(dialect):
    assert exported(Order.model_json_schema(), dialect) == (Order.model_json_schema(), False)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_union_at_the_top_becomes_one_object(dialect):
    schema = {
        "oneOf": [{"$ref": "#/$defs/Card"}, Cash.model_json_schema()],
        "$defs": {"Card": Card.model_json_schema()},
    }
    sent, strict = exported(schema, dialect, strict=True)
    assert ("oneOf" in sent, sent["required"], strict) == (False, ["kind"], False)
    assert accepts(sent, {"kind": "card", "number": "1"})
    assert accepts(sent, {"kind": "cash", "change": True})
    assert not accepts(sent, {"kind": "cheque"})


def test_arrays_get_items_for_openai():
    sent, _ = exported(holding(a={"anyOf": [{"type": "array"}, TEXT]}), "openai-chat")
    assert sent == holding(a={"anyOf": [{"type": "array", "items": {}}, TEXT]})


@pytest.mark.parametrize("dialect", ["openai-chat", "openai"])
def test_openai_requires_every_field_and_takes_null_for_optional_ones(dialect):
    sent, strict = exported(Order.model_json_schema(), dialect, strict=True)
    order = {"count": 1, "payment": {"kind": "cash", "change": None}, "speed": None}
    assert strict
    assert not accepts(sent, order)
    order["pattern"] = None
    assert accepts(sent, order)
    for wrong in {"count": 0}, {"count": None}, {"more": 1}, {"payment": {"kind": "cash"}}:
        assert not accepts(sent, order | wrong)
    assert not any(word in json.dumps(sent) for word in ("oneOf", "$ref", "discriminator"))


def test_anthropic_is_told_of_bounds_in_words():
    sent, strict = exported(Order.model_json_schema(), "anthropic", strict=True)
    assert strict
    assert sent["properties"]["count"] == {
        "type": "integer",
        "description": 'How many. {"minimum": 1}',
    }
    order = {"count": 0, "payment": {"kind": "card", "number": "x"}}
    assert accepts(sent, order)
    assert accepts(sent, order | {"pattern": "a field with a keyword's name"})
    assert not accepts(sent, order | {"more": 1})
    assert "oneOf" not in json.dumps(sent)


def test_recursion_is_strict_for_openai_only():
    tree = {"label": "a", "children": [{"label": "b", "children": None}]}
    for dialect in DIALECTS:
        sent, strict = exported(Tree.model_json_schema(), dialect, strict=True)
        assert (sent["type"], "$ref" in sent) == ("object", False)
        assert strict == accepts(sent, tree) == (dialect != "anthropic")
        assert not accepts(sent, {"label": "a", "children": [{"label": 1, "children": []}]})


DEEP: Any = TEXT
for _ in range(11):
    DEEP = holding(a=DEEP)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "field",
    [
        {},
        {"type": "object"},
        {"type": "object", "additionalProperties": TEXT},
        {"type": "array", "prefixItems": [TEXT], "items": False},
        {"enum": [[1]]},
        {"allOf": [holding(a=TEXT), holding(b=TEXT)]},
        holding(a=TEXT) | {"required": ["b"]},
        holding(a=TEXT) | {"if": {"required": ["a"]}, "then": holding(b=TEXT)},
        DEEP,
    ],
)
def test_a_schema_that_cannot_be_strict_goes_out_as_it_is(dialect, field):
    assert exported(holding(x=field), dialect, strict=True) == (holding(x=field), False)


@pytest.mark.parametrize(
    ("count", "width", "strict"),
    [(1000, 4, True), (1001, 4, False), (250, 70, True), (251, 70, False), (200, 700, False)],
)
def test_an_enum_is_strict_only_within_the_providers_limits(count, width, strict):
    values = [str(number).zfill(width) for number in range(count)]
    assert exported(holding(x={"enum": values}), "openai", strict=True)[1] is strict
