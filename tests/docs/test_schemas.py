"""The published JSON Schemas describe what workers really read and write."""

import asyncio
import json

import pytest
from jsonschema import Draft202012Validator

from docs.schemas.generate import MESSAGES, render
from tests.docs.examples import SCHEMAS
from toolrail.contracts import Call, Principal, Reply
from toolrail.contracts.records import Malformed, read_call
from toolrail.tools import Context, ToolError, Toolset, TryAgain

OPTIONAL_FIELDS = {
    "done",
    "total",
    "keys",
    "duplicate_of",
    "cached",
    "informed",
    "preview",
    "autonomy",
    "expires_at",
}


def schema(name):
    return json.loads((SCHEMAS / f"{name}.json").read_text())


def nulls(model):
    return {name: None for name, field in model.model_fields.items() if not field.is_required()}


@pytest.mark.parametrize("name", MESSAGES)
def test_the_file_is_current(name):
    assert (SCHEMAS / f"{name}.json").read_text() == render(MESSAGES[name]), "run `make reference`"
    Draft202012Validator.check_schema(schema(name))


@pytest.mark.parametrize(
    ("fields", "accepted"),
    [
        ({}, True),
        (nulls(Call), True),
        ({"principal": nulls(Principal), "reply": nulls(Reply)}, True),
        ({"new": 1, "principal": {"new": 1}, "reply": {"new": 1}}, True),
        ({"arguments": {"n": 1}, "deadline": "2030-01-01T01:00:00.5+01:00"}, True),
        ({"arguments": '{"n": 1'}, True),  # a call, though its arguments are then refused
        ({"id": "x" * 256}, True),
        ({"id": "x" * 257}, False),
        ({"id": ""}, False),
        ({"id": 7}, False),
        ({"id": None}, False),
        ({"tool": None}, False),
        ({"v": 3}, False),
        ({"tool_version": 0}, False),
        ({"metadata": []}, False),
        ({"principal": "u-7"}, False),
        ({"principal": {"roles": [None]}}, False),
        ({"reply": {"partition": "any"}}, False),
    ],
)
def test_the_call_schema_agrees_with_the_worker(fields, accepted):
    call = {"id": "c-1", "tool": "ping"} | fields
    assert Draft202012Validator(schema("call")).is_valid(call) == accepted
    if accepted:
        read_call(json.dumps(call).encode())
    else:
        with pytest.raises(Malformed):
            read_call(json.dumps(call).encode())


async def test_real_messages_fit_their_schemas(fleet):
    toolset, announced = Toolset("kit"), asyncio.Event()

    @toolset.write(key="job:{how}")
    async def work(ctx: Context, how: str):
        if how == "refuse":
            raise ToolError("refused", "No.", details={"why": [1]})
        if how == "fail":
            raise RuntimeError
        if how == "retry" and ctx.attempt == 1:
            raise TryAgain(after=0)
        if how == "slow":
            await announced.wait()
        return object() if how == "opaque" else {"how": how}

    await fleet.serve(toolset)
    client = await fleet.client()
    shared = {"principal": {"id": "u-7", "tenant": "acme"}, "run_id": "r", "metadata": {"a": 1}}
    for how in ("refuse", "fail", "retry", "slow", "opaque"):
        await client.submit("work", {"how": how}, id=how, deadline=600, **shared)
    messages = {"call": await fleet.read("kit.calls", 5), "notice": []}
    for kind in ("started", "retrying"):
        messages["notice"] += await fleet.read("notices", 1, where=lambda n, k=kind: n["kind"] == k)
    announced.set()
    for record in (
        {"id": "twice", "tool": "work", "arguments": {"how": "plain"}},
        {"id": "twice", "tool": "work"},
        {"id": "invented", "tool": "rest"},
        {"id": "newer", "tool": "work", "v": 3},
        b"\xff",
    ):
        await fleet.send("kit", record, partition=0)
    seen = set()

    def new(message):  # any of them may be delivered twice
        mark = message["id"], message.get("status")
        return mark not in seen and not seen.add(mark)

    messages["result"] = await fleet.read("results", 9, where=new)
    messages["dead-letter"] = await fleet.read("dead-letters", 3, where=new)
    messages["catalog-entry"] = await fleet.read("catalog", 1)

    assert {each["status"] for each in messages["result"]} == {"ok", "error", "dead", "rejected"}
    for name in MESSAGES:
        validator = Draft202012Validator(schema(name))
        for message in messages[name]:
            validator.validate(message)
            if name != "call":  # workers write every field, and no other
                assert (
                    message.keys() - {"keys"}
                    == validator.schema["properties"].keys() - OPTIONAL_FIELDS
                )
