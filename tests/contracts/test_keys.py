import json
from pathlib import Path

import pytest
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from toolrail.contracts.keys import KeyReader, KeyTemplate, MissingPrincipal, partition_for
from toolrail.contracts.messages import Principal, ToolSpec
from toolrail.contracts.problems import InvalidArguments
from toolrail.contracts.records import identify

DOCS = Path(__file__).parents[2] / "docs"
VECTORS = json.loads((DOCS / "key-vectors.json").read_text())
REFUSALS = {"invalid_arguments": InvalidArguments, "forbidden": MissingPrincipal}


def reader(key, schema):
    return KeyReader(
        ToolSpec(name="t", toolset="s", description="", input_schema=schema, key=key, effect="read")
    )


def kafkas_partition(key, count):
    partitions = list(range(count))
    return DefaultPartitioner()(key.encode(), partitions, partitions)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["case"])
def test_vector(vector):
    keys = reader(vector["template"], vector["schema"])
    principal = vector["principal"] and Principal(**vector["principal"])
    if "refusal" in vector:
        with pytest.raises(REFUSALS[vector["refusal"]]):
            keys.key(vector["arguments"], principal)
        return
    key = keys.key(vector["arguments"], principal)
    assert key == vector["key"]
    for count, partition in vector["partitions"].items():
        assert partition_for(key, int(count)) == kafkas_partition(key, int(count)) == partition


@given(st.text(), st.integers(1, 1000))
def test_partitions_are_kafkas(key, count):
    assert partition_for(key, count) == kafkas_partition(key, count)


def test_a_keyless_tool_parses_nothing():
    assert reader(None, {"$ref": "nowhere"}).key('{"cut', None) is None


@pytest.mark.parametrize("value", [None, 1.5, [1], {"a": 1}, "\ud800", object()])
def test_a_template_without_a_schema_takes_only_scalars(value):
    with pytest.raises(InvalidArguments, match=r"order\.id"):
        KeyTemplate("order:{order.id}").render({"order": {"id": value}}, None)


def test_an_ident_is_the_same_in_every_release():
    assert identify("shop", "acme", "c-1").hex() == "a6f7ef47ee8dee6659cf7d284ee5ecc9"
