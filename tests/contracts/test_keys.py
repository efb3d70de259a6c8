import json
from pathlib import Path

import pytest
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from toolrail.contracts.arguments.problems import InvalidArguments
from toolrail.contracts.keys import KeyReader, KeyTemplates, may_run_together, partition_for
from toolrail.contracts.messages import Principal, ToolSpec
from toolrail.contracts.records import identify
from toolrail.contracts.templates import MissingPrincipal

DOCS = Path(__file__).parents[2] / "docs"
VECTORS = json.loads((DOCS / "key-vectors.json").read_text())
REFUSALS = {"invalid_arguments": InvalidArguments, "forbidden": MissingPrincipal}


def reader(templates, schema):
    fields = {"name": "t", "toolset": "s", "description": "", "effect": "read"}
    first = next(iter(templates), None)
    return KeyReader(ToolSpec(**fields, input_schema=schema, key=first, keys=templates))


def kafkas_partition(key, count):
    partitions = list(range(count))
    return DefaultPartitioner()(key.encode(), partitions, partitions)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["case"])
def test_vector(vector):
    keys = reader(vector.get("templates", [vector["template"]]), vector["schema"])
    principal = vector["principal"] and Principal(**vector["principal"])
    if "refusal" in vector:
        with pytest.raises(REFUSALS[vector["refusal"]]):
            keys.keys(vector["arguments"], principal)
        return
    key, *others = keys.keys(vector["arguments"], principal)
    assert key == vector["key"]
    assert [key, *others] == vector.get("keys", [key])
    for count, partition in vector["partitions"].items():
        assert partition_for(key, int(count)) == kafkas_partition(key, int(count)) == partition


@given(st.text(), st.integers(1, 1000))
def test_partitions_are_kafkas(key, count):
    assert partition_for(key, count) == kafkas_partition(key, count)


def test_a_keyless_tool_parses_nothing():
    assert reader([], {"$ref": "nowhere"}).keys('{"cut', None) == ()


@pytest.mark.parametrize("value", [None, 1.5, [1], {"a": 1}, "\ud800", object()])
def test_a_template_without_a_schema_takes_only_scalars(value):
    with pytest.raises(InvalidArguments, match=r"order\.id"):
        KeyTemplates(["order:{order.id}"]).render({"order": {"id": value}}, None)


@pytest.mark.parametrize(
    ("one", "other", "may"),
    [
        (["order:{id}"], ["order:{order_id}", "item:{skus.*}"], True),
        (["order:{id}"], [], True),
        (["order:{id}"], ["item:{id}"], False),
        (["user:{principal.id}"], ["user:{id}"], False),
    ],
)
def test_two_versions_run_together_if_they_share_a_key(one, other, may):
    assert may_run_together(one, other) == may_run_together(other, one) == may


def test_an_ident_is_the_same_in_every_release():
    assert identify("shop", "acme", "c-1").hex() == "a6f7ef47ee8dee6659cf7d284ee5ecc9"
