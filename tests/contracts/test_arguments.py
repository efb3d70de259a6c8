import copy
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from toolrail.contracts import jsontext
from toolrail.contracts.arguments.problems import InvalidArguments
from toolrail.contracts.arguments.reader import ArgumentReader
from toolrail.contracts.bounds import MAX_CALL_BYTES, MAX_DEPTH, MAX_MESSAGE_CHARS
from toolrail.contracts.names import tool_name, unknown_tool_message

INT, NUMBER, TEXT, BOOL = ({"type": name} for name in ("integer", "number", "string", "boolean"))
INTS = {"type": "array", "items": INT}
RECORDED = Path(__file__).parents[3] / "shared/recorded-airline/calls.jsonl"


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def refusal(schema, raw):
    with pytest.raises(InvalidArguments) as refused:
        ArgumentReader(schema).read(raw)
    return str(refused.value)


def nested(levels, leaf, wrap=lambda inner: {"x": inner}):
    for _ in range(levels):
        leaf = wrap(leaf)
    return leaf


# Each place is (how a schema is put there, how a value is).
PLACES = {
    "field": (lambda s: s, lambda v: v),
    "object": (lambda s: obj("y", y=s), lambda v: {"y": v}),
    "list": (lambda s: {"type": "array", "items": s}, lambda v: [v]),
    "tuple": (lambda s: {"type": "array", "prefixItems": [BOOL, s]}, lambda v: [True, v]),
    "dict": (lambda s: {"type": "object", "additionalProperties": s}, lambda v: {"k": v}),
    "pattern": (lambda s: {"patternProperties": {"^k": s}}, lambda v: {"k": v}),
    "union": (lambda s: {"anyOf": [obj("z", z=INT), obj("y", y=s)]}, lambda v: {"y": v}),
    "allOf": (lambda s: {"allOf": [obj(z=INT), obj("y", y=s)]}, lambda v: {"y": v}),
    "then": (lambda s: {"if": True, "then": obj("y", y=s)}, lambda v: {"y": v}),
    "ref": (lambda s: {"$defs": {"s": s}, "$ref": "#/properties/x/$defs/s"}, lambda v: v),
}
at_every_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@at_every_place
@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (INT, "-3", -3),
        (INT, 3.0, 3),
        (INT, "9007199254740993", 9007199254740993),
        (NUMBER, "2.5e1", 25.0),
        (BOOL, "false", False),
        ({"enum": [1, 2]}, "2", 2),
        (TEXT, "[1]", "[1]"),
        (TEXT, "a\0b", "a\0b"),
        (INTS, '["1", 2]', [1, 2]),
        (INTS, json.dumps("[1]"), [1]),
        ({"anyOf": [INT, TEXT]}, "3", "3"),
        ({"anyOf": [INT, NUMBER]}, "3", 3),
        ({"anyOf": [INTS, TEXT]}, "[1]", "[1]"),
        (obj(n=INT | {"default": 1}), {"n": None}, {"n": 1}),
        (obj(n=INT), '{"n": null}', {}),
        (obj(n={"type": ["integer", "null"], "default": 1}), {"n": None}, {"n": None}),
        ({"type": "object"}, {"any": "3"}, {"any": "3"}),
        (obj(n=INT) | {"additionalProperties": True}, {"any": 1}, {"any": 1}),
        (NUMBER | {"multipleOf": 0.01}, 0.07, 0.07),
    ],
)
def test_what_has_one_meaning_is_accepted(place, schema, sent, meant):
    put_schema, put = place
    read = ArgumentReader(obj("x", x=put_schema(schema))).read({"x": put(sent)})
    assert json.dumps(read) == json.dumps({"x": put(meant)})


@at_every_place
@pytest.mark.parametrize(
    ("schema", "sent", "words"),
    [
        *[(INT, bad, "an integer") for bad in ("1_000", "007", " 3", "٣", "", 1.5, True, 1e30)],
        *[(NUMBER, bad, "a number") for bad in ("NaN", "1e999", "1,5", False)],
        *[(BOOL, bad, "a boolean") for bad in (1, "yes")],
        (TEXT, 104, "got 104, but expected a string"),
        ({"enum": [0, 1]}, True, "0 or 1"),
        ({}, float("nan"), "NaN"),
        ({}, [float("-inf")], "Infinity"),
        ({}, 10**400, "too large"),
        ({}, "\ud83d", "surrogate"),
        ({}, {"\ud83d": 1}, "Unicode"),
        ({}, jsontext.loads('{"twice": 1, "twice": 2}'), "twice: stands twice"),
        (obj(n=INT), '{"n": 1, "n": 2}', "n: stands twice"),
        (obj(n=NUMBER), '{"n": NaN}', "NaN"),
        (obj(n=INT), '{"n": 1', "JSON"),
        (obj(n=INT), '{"n": 1}{"n": 2}', "JSON"),
        (obj(n=INT), {"m": 1}, "m: no such field; the fields are n"),
        (obj("n", n=INT), {"n": None}, "got null"),
        (INTS, 1, "an array"),
        (INTS | {"uniqueItems": True}, [1, "1"], "repeat"),
        (INT | {"minimum": 5}, "3", "at least 5"),
        (TEXT | {"pattern": "^a$"}, "a\n", "pattern"),
        (TEXT | {"format": "date-time"}, "20300131", "date and time"),
        (TEXT | {"format": "date"}, "2030-02-30", "a date"),
        ({"anyOf": [obj(a=INT, b=TEXT), obj(a=TEXT, b=INT)]}, {"a": "1", "b": "2"}, "more than"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_is_cut_off_invented_or_ambiguous_is_refused(place, schema, sent, words):
    put_schema, put = place
    assert words in refusal(obj("x", x=put_schema(schema)), {"x": put(sent)})


@pytest.mark.parametrize("raw", [None, "", " \n", "null", "{}", '"{}"', '""', {}])
def test_nothing_means_no_arguments(raw):
    assert ArgumentReader(obj()).read(raw) == {}


@pytest.mark.parametrize("raw", ["[]", [], 3, "3", '"text"', "{'a': 1}", "[" * 5000], ids=range(7))
def test_arguments_are_one_object(raw):
    assert "JSON" in refusal(obj(), raw)


def test_one_message_has_every_problem_and_its_place():
    schema = obj("id", id=TEXT, items={"type": "array", "items": obj(n=INT, size={"enum": ["S"]})})
    assert refusal(schema, '{"items": [{"n": NaN}, {"size": "s"}], "x": 1}').splitlines() == [
        "Invalid arguments:",
        "- items[0].n: NaN is not JSON; send a finite number",
        '- items[1].size: got "s", but expected "S"',
        "- x: no such field; the fields are id, items",
        "- id: is required, but missing",
        "Nothing was run. Correct the arguments and call again.",
    ]


def test_a_union_reports_on_the_member_that_was_meant():
    cat, dog = (
        obj("is", **{"is": {"const": "cat"}}),
        obj("age", age=INT, **{"is": {"const": "dog"}}),
    )
    schema = obj(pet={"oneOf": [cat, dog, {"type": "null"}]})
    assert "pet.age: is required" in refusal(schema, {"pet": {"is": "dog"}})
    assert 'got "cow", but expected "cat" or "dog"' in refusal(schema, {"pet": {"is": "cow"}})
    assert "expected an object or null" in refusal(schema, {"pet": 1})


def test_a_flood_of_problems_is_counted():
    message = refusal(obj(a=INT), {f"\x1b{i}" + "é" * 200: 1 for i in range(2000)})
    assert len(message) <= MAX_MESSAGE_CHARS
    assert "\x1b" not in message
    shown = message.count("no such field")
    assert f"and at least {2000 - shown} more" in message


def test_the_result_shares_nothing_with_the_input_or_the_defaults():
    reader = ArgumentReader(obj(free={}, tags=INTS | {"default": []}))
    raw = {"free": {"a": [1]}}
    first = reader.read(raw)
    first["free"]["a"].append(2)
    first["tags"].append(2)
    assert reader.read(raw) == {"free": {"a": [1]}, "tags": []}


def test_depth_is_bounded_across_text():
    tree = obj(x={"$ref": "#"})
    assert ArgumentReader(tree).read(nested(MAX_DEPTH - 1, "{}")) == nested(MAX_DEPTH - 1, {})
    assert "levels deep" in refusal(tree, nested(MAX_DEPTH, {}))
    assert "levels deep" in refusal(tree, nested(40, json.dumps(nested(40, {}))))
    assert "levels deep" in refusal({}, nested(5000, {}))


def test_nested_unions_are_read_once():
    """Trying both members at each level would take 2**60 steps."""
    members = [obj(x={"$ref": "#"}, n=INT, tag={"const": tag}) for tag in "ab"]

    def tree(leaf):
        return nested(60, leaf, lambda inner: {"x": inner, "tag": "b"})

    assert ArgumentReader({"anyOf": members}).read(tree('{"n": "1"}')) == tree({"n": 1})
    assert refusal({"anyOf": members}, tree({"n": "many"})).count("many") == 1


def test_a_pattern_does_not_backtrack():
    assert "pattern" in refusal(obj(x=TEXT | {"pattern": "^(a+)+$"}), {"x": "a" * 5000 + "!"})
    assert "pattern" in refusal(obj(x=TEXT | {"pattern": "^(?!a)"}), {"x": "a"})


def test_conditions_judge_repaired_values_without_defaults():
    schema = obj(n=INT, coupon=TEXT | {"default": "none"}) | {
        "if": obj("n", n={"minimum": 10}),
        "then": obj("reason", reason=TEXT),
        "dependentRequired": {"coupon": ["n"]},
    }
    assert ArgumentReader(schema).read({}) == {"coupon": "none"}
    assert "reason: is required" in refusal(schema, {"n": "10"})
    assert "reason: no such field" in refusal(schema, {"n": 1, "reason": "x"})
    assert "n: is required" in refusal(schema, {"coupon": "x"})


def test_older_drafts_are_understood():
    pair = {"items": [{"$ref": "#/definitions/n"}], "additionalItems": False}
    schema = obj(pair=pair) | {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "definitions": {"n": INT | {"minimum": 0, "exclusiveMinimum": True}},
    }
    assert ArgumentReader(schema).read({"pair": ["1"]}) == {"pair": [1]}
    assert "greater than 0" in refusal(schema, {"pair": [0]})
    assert "pair[1]" in refusal(schema, {"pair": [1, 1]})


NAMES = st.sampled_from("abc")
SCALARS = st.sampled_from([None, True, False, 0, 1, 2, 1.0, 2.5, "", "a", "ab", "1", "[1]", "{}"])
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(NAMES, v), max_leaves=6
)
TYPES = st.sampled_from(["integer", "number", "string", "boolean", "null", "array", "object"])


def keywords(**strategies):
    one = st.one_of([s.map(lambda v, k=k: {k: v}) for k, s in strategies.items()])
    return st.lists(one, min_size=1, max_size=3).map(
        lambda parts: {k: v for part in parts for k, v in part.items()}
    )


def compound(schemas):
    several = st.lists(schemas, min_size=1, max_size=3)
    return keywords(
        **dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], several),
        **dict.fromkeys(["items", "additionalProperties", "not", "contains"], schemas),
        **dict.fromkeys(["if", "then", "else", "propertyNames"], schemas),
        **dict.fromkeys(
            ["properties", "patternProperties", "dependentSchemas"], st.dictionaries(NAMES, schemas)
        ),
        type=TYPES,
    )


SCHEMAS = st.recursive(
    st.booleans()
    | keywords(
        type=TYPES | st.lists(TYPES, min_size=1, unique=True),
        enum=st.lists(VALUES, min_size=1, max_size=3),
        const=SCALARS,
        required=st.lists(NAMES, unique=True),
        uniqueItems=st.booleans(),
        pattern=st.just("^a"),
        **dict.fromkeys(
            ["minimum", "exclusiveMaximum", "multipleOf", "minLength", "maxItems", "minProperties"],
            st.integers(1, 2),
        ),
    ),
    compound,
    max_leaves=6,
).map(copy.deepcopy)


@settings(max_examples=200, deadline=None)
@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=10))
def test_it_agrees_with_jsonschema(schema, values):
    standard = Draft202012Validator(schema)
    reader = ArgumentReader(obj("x", x=schema))
    # Under `not` nothing is repaired, so there the two agree exactly.
    literal = ArgumentReader(obj("x", x={"not": schema}))
    for value in values:
        assert bool(literal.examine({"x": value})[1].problems) == standard.is_valid(value)
        arguments, reading = reader.examine({"x": value})
        assert reading.problems or standard.is_valid(arguments["x"])


@pytest.mark.skipif(not RECORDED.exists(), reason="needs the recorded calls")
def test_recorded_calls_are_well_inside_the_limits():
    reader = ArgumentReader({"type": "object"})
    lines = RECORDED.read_text().splitlines()
    assert len(lines) == 1164
    for line in lines:
        text = json.loads(line)["tool_call"]["function"]["arguments"]
        assert reader.read(text) == json.loads(text)
        assert len(text.encode()) < MAX_CALL_BYTES / 100
        assert not jsontext.deeper_than(json.loads(text), MAX_DEPTH // 10)


def test_only_a_providers_prefix_is_dropped():
    sent = ["functions.place", "default_api:place", "place", "billing.place", "functions."]
    assert [*map(tool_name, sent)] == ["place", "place", "place", "billing.place", "functions."]


def test_an_unknown_tool_gets_suggestions_within_bounds():
    assert "Did you mean place?" in unknown_tool_message("billing.Plase", ["ping", "place"])
    assert "Did you mean" not in unknown_tool_message("weather", ["ping", "place"])
    message = unknown_tool_message("\ud800" * 9000, [f"tool_{i}" for i in range(5000)])
    assert len(message.encode()) <= MAX_MESSAGE_CHARS
