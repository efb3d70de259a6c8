"""Each quick path for ordinary input gives just what the careful one does."""

import hashlib
import json
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, Field

from toolrail.contracts import actions, jsontext
from toolrail.contracts.arguments.problems import InvalidArguments
from toolrail.contracts.arguments.reader import ArgumentReader
from toolrail.contracts.keys import KeyReader
from toolrail.contracts.messages import ToolSpec
from toolrail.producers.outgoing import new_id
from toolrail.tools import Toolset

thorough = settings(max_examples=400, deadline=None)

texts = st.text(st.characters() | st.sampled_from('"\\\x00\x1f\x7f\u2028\ud800.1,'), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | texts
values = st.recursive(
    scalars | st.sampled_from([2**64, -(10**400)]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
odd_values = st.recursive(
    values | st.decimals() | st.uuids() | st.tuples(st.integers()),
    lambda inner: st.dictionaries(texts | st.integers() | st.none(), inner, max_size=3),
    max_leaves=3,
)


def compact(value):
    return jsontext.dumps(value, separators=(",", ":"), ensure_ascii=False)


def described(value):
    """With its types, since 1, 1.0 and True are equal, as are a dict and a Repeated."""
    if isinstance(value, dict):
        return type(value), [(name, described(item)) for name, item in value.items()]
    return [*map(described, value)] if isinstance(value, list) else (type(value), repr(value))


numbers = st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?", fullmatch=True)
json_texts = st.recursive(
    numbers | values.map(compact) | values.map(json.dumps),
    lambda inner: st.lists(st.tuples(st.sampled_from("ab"), inner), max_size=3).map(
        lambda pairs: "{" + ",".join(f'"{name}":{text}' for name, text in pairs) + "}"
    ),
    max_leaves=3,
)


@thorough
@given(json_texts)
@example('{"a":1,"a":1}')
@example('{"a":5.0}')
@example('{"a":0.000012345678901234568}')
@example("0.000012345678901234568")
def test_quick_loads(text):
    if (value := jsontext.quick_loads(text.encode(errors="surrogatepass"))) is not None:
        assert described(value) == described(jsontext.loads(text))


@thorough
@given(odd_values, st.integers(0, 3))
@example({"a": 1e-5}, 3)
@example({None: 1}, 3)
@example([[1]], 1)
def test_quick_dumps(value, levels):
    if (text := jsontext.quick_dumps(value, levels)) is not None:
        assert text == compact(value).encode()
        assert not jsontext.deeper_than(value, levels)


def test_ordinary_json_takes_the_quick_paths():
    value = {"id": "é.1", "arguments": {"n": [1, True, None]}}
    assert jsontext.quick_loads(jsontext.quick_dumps(value, 3)) == value


@thorough
@given(texts, st.none() | texts, st.none() | texts, odd_values)
def test_a_fingerprint_is_that_of_pythons_own_json(tool, tenant, principal, arguments):
    text = json.dumps([tool, tenant, principal, actions.plain(arguments)], sort_keys=True)
    wanted = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)
    assert actions.fingerprint(tool, tenant, principal, arguments) == wanted


def test_a_new_id_is_a_random_uuid():
    ids = {new_id() for _ in range(200)}
    assert len(ids) == 200
    assert {str(uuid.UUID(id, version=4)) for id in ids} == ids


FIELDS = [
    *({"type": kind} for kind in ("string", "integer", "number", "boolean", "array")),
    *(True, False, {}, {"type": ["integer", "string"]}, {"$ref": "#/$defs/small"}),
    {"type": "integer", "default": 7, "multipleOf": 2},
    {"type": "string", "maxLength": 1, "pattern": "^a", "default": "a"},
    {"type": "string", "format": "uuid"},
    {"enum": ["a", 1]},
    {"const": True},
    {"not": {"const": 1}},
    {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
    {"allOf": [{"type": "integer"}, {"minimum": 2}]},
]
RULES = [
    *({}, {}, {"additionalProperties": False}, {"additionalProperties": {"type": "integer"}}),
    *({"maxProperties": 1}, {"dependentRequired": {"a": ["b"]}}, {"$ref": "#/$defs/whole"}),
    {"anyOf": [{"properties": {"a": {"type": "integer"}}}]},
    {"patternProperties": {"^a": {"type": "integer"}}},
]
DEFS = {
    "small": {"type": "integer", "maximum": 1},
    "whole": {"properties": {"a": {"type": "integer"}}},
}
schemas = st.builds(
    lambda a, b, required, rule: (
        {"type": "object", "properties": {"a": a, "b": b}, "required": required, "$defs": DEFS}
        | rule
    ),
    st.sampled_from(FIELDS),
    st.sampled_from(FIELDS),
    st.sampled_from([[], ["a"], ["a", "b"], ["c"]]),
    st.sampled_from(RULES),
)
SENT = [0, 1, 2, True, "a", "ab", "2", "2.0", "é", "\ud800", "A" * 32, 2**1024, 2.0, None, [1]]
ARGUMENTS = [
    {},
    *({name: value} for name in "abc" for value in SENT),
    *({"a": value, other: 2} for other in "bc" for value in SENT),
]


def outcome(read, *given):
    try:
        return repr(read(*given))
    except InvalidArguments as refusal:
        return refusal.args


def careful(reader):
    reader.scalars.fit = lambda *given: False
    return reader


@settings(max_examples=200, deadline=None)
@given(schemas)
def test_scalars_that_fit_are_read_as_any_others(schema):
    quick, slow = ArgumentReader(schema), careful(ArgumentReader(schema))
    for raw in ARGUMENTS:
        assert outcome(quick.read, raw) == outcome(slow.read, raw)


@settings(max_examples=200, deadline=None)
@given(schemas)
def test_the_route_of_valid_arguments_is_their_key(schema):
    schema = schema | {"required": ["a"]}
    spec = {"name": "t", "toolset": "s", "description": "", "effect": "read", "key": "k:{a}"}
    try:
        keys = KeyReader(ToolSpec(**spec, input_schema=schema))
    except ValueError:  # no key can be made of such a field
        return
    for raw in ARGUMENTS:
        if isinstance(key := outcome(keys.keys, raw, None), str):
            assert repr(keys.route(raw, None)) == key


@pytest.mark.parametrize(
    "hint",
    [
        *(int, str, bool, uuid.UUID, Literal["a", "ab"]),
        Annotated[int, Field(gt=1)],
        Annotated[str, AfterValidator(str.upper)],
    ],
)
@pytest.mark.parametrize("other", [int, float, Decimal])
def test_a_tool_binds_scalars_that_fit_as_any_others(hint, other):
    def tool_of():
        tools = Toolset("kit")

        @tools.write(key="k:{a}")
        def tool(a: hint, b: other = 1): ...

        return tools.tools["tool"]

    quick, slow = tool_of(), tool_of()
    careful(slow._binding._reader)
    assert any(map(quick._binding._reader.scalars.fit, ARGUMENTS))
    for raw in ARGUMENTS:
        assert outcome(quick.bind, raw, None) == outcome(slow.bind, raw, None)
