"""Calls as models really send them, to a tool from type hints and to one from a schema."""

import json
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from toolrail.contracts.arguments.problems import InvalidArguments
from toolrail.contracts.keys import KeyReader
from toolrail.contracts.names import tool_name, unknown_tool_message
from toolrail.tools import Context, Toolset

LINES = (Path(__file__).parents[1] / "data/awkward-calls.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


class Address(BaseModel):
    zip: str


hinted = Toolset("hinted")


@hinted.read
def ping():
    return {}


@hinted.write(key="order:{order_id}")
def place(
    order_id: str,
    count: int = 1,
    note: str | None = None,
    address: Address | None = None,
    speed: Literal["standard", "express"] = "standard",
):
    return to_jsonable_python(locals())


added = Toolset("added")
for declared in hinted.tools.values():
    spec = declared.spec
    added.add(
        name=spec.name,
        description="",
        schema={k: v for k, v in spec.input_schema.items() if k != "additionalProperties"},
        handler=lambda ctx, arguments: arguments,
        key=spec.key,
    )


@pytest.mark.parametrize("toolset", [hinted, added], ids=lambda toolset: toolset.name)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_awkward_call(toolset, case):
    tool = toolset.tools.get(tool_name(case["tool"]))
    if "runs_with" in case:
        arguments, keys = tool.bind(case["arguments"], None)
        assert tool.invoke(Context(), arguments) == case["runs_with"]
        assert keys == (("order:A1",) if arguments else ())
        assert KeyReader(tool.spec).keys(case["arguments"], None) == keys
        return
    if case["error"] == "unknown_tool":
        assert tool is None
        message = unknown_tool_message(case["tool"], toolset.tools)
    else:
        with pytest.raises(InvalidArguments) as refused:
            tool.bind(case["arguments"], None)
        message = str(refused.value)
    assert [name for name in case["message_names"] if name not in message] == []
