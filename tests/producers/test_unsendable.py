"""Calls that the client can't send, and results that it can't read."""

import asyncio
import json

import pytest

from tests.support.script import Script, call
from toolrail.contracts.bounds import MAX_CALL_BYTES
from toolrail.producers import Agent, BlockingClient, Call, NotSent
from toolrail.tools import Toolset

pytestmark = pytest.mark.asyncio(loop_scope="module")

UNSENDABLE = {
    "unknown": ("not_deployed_yet", {}),
    "large": ("append", {"page": "x" * MAX_CALL_BYTES}),
    "deep": ("append", {"page": json.loads("[" * 70 + "]" * 70)}),
    "object": ("append", {"page": object()}),
    "bytes": ("append", {"page": b"\xff"}),
    "digits": ("append", {"page": 10**5000}),
}


@pytest.mark.parametrize("case", UNSENDABLE)
async def test_submit_raises_and_sends_none_of_its_list(desk, case):
    tool, arguments = UNSENDABLE[case]
    good = {"tool": "append", "arguments": {"page": case}}
    with pytest.raises(NotSent, match="Nothing was sent"):
        await desk.client.submit(tool, arguments)
    with pytest.raises(NotSent) as raised:
        await desk.client.submit_many([good, Call(id="bad", tool=tool, arguments=arguments), good])
    result = await desk.client.call(tool, arguments)
    assert (raised.value.id, raised.value.result.error.code) == ("bad", result.error.code)
    assert (result.status, result.applied) == ("error", "no")
    assert (await desk.client.call(**good)).output == 1


async def test_the_blocking_client_raises_and_answers_alike(desk):
    good, bad = {"tool": "append", "arguments": {"page": "blocking"}}, {"tool": "nope"}

    def work():
        with BlockingClient(kafka=desk.fleet.kafka, namespace=desk.fleet.namespace) as client:
            with pytest.raises(NotSent):
                client.submit("nope")
            with pytest.raises(NotSent):
                client.submit_many([good, bad])
            return client.call("nope"), *client.call_many([bad | {"id": "mine"}, good])

    new, own, sent = await asyncio.to_thread(work)
    assert (new.applied, own.applied, sent.output) == ("no", "unknown", 1)


async def test_a_resend_that_cant_be_sent_claims_nothing(desk):
    def worker(name):
        toolset = Toolset("withdrawing", partitions=1)
        toolset.write(key=None, name=name, description="Give a number.")(lambda: 7)
        return desk.fleet.new_worker(toolset)

    async with worker("charge"):
        assert (await desk.client.call("charge", id="ran")).applied == "yes"
    async with worker("other"):
        await desk.client.tools()
        withdrawn = await desk.client.call("charge", id="ran")
        with pytest.raises(NotSent, match="may have run"):
            await desk.client.submit("charge", id="ran")
        line = await desk.fleet.cli("submit", "-", stdin=b'{"id": "ran", "tool": "charge"}')
    assert (line.code, "unknown_tool (applied: unknown)" in line.out) == (1, True)

    arguments = {"page": "grown", "text": "x" * (MAX_CALL_BYTES - 1000)}
    assert (await desk.client.call("append", arguments, id="grown")).applied == "yes"
    grown = await desk.client.call("append", arguments, id="grown", metadata={"a": "x" * 2000})
    for result in withdrawn, grown:
        assert result.applied == "unknown"
        assert "Nothing was run" not in result.error.message


OK = '"status":"ok","applied":"yes","output":'
FAILED = '"status":"error","applied":"no","error":{"code":"c","message":"m","details":'


@pytest.mark.parametrize(
    ("middle", "applied", "omitted", "code"),
    [
        (OK + "9" * 5000, "yes", True, None),
        (OK + "[" * 300 + "]" * 300, "yes", True, None),
        (OK + r'"\ud800"', "yes", True, None),
        (FAILED + "9" * 5000 + "}", "no", False, "c"),
        (OK + '1,"metadata":{"n":' + "9" * 5000 + "}", "yes", False, None),
        (OK + "[" * 100_000, "unknown", False, "unreadable_result"),
        ('"status":"of_a_later_release"', "unknown", False, "unreadable_result"),
    ],
    ids=["digits", "deep", "surrogate", "details", "metadata", "broken", "status"],
)
async def test_a_result_that_cant_be_read_still_answers(desk, middle, applied, omitted, code):
    pending = await desk.client.submit("hold", {"page": "unreadable"})
    [sent] = await desk.fleet.read("desk.calls", 1, where=lambda call: call["id"] == pending.id)
    record = (
        f'{{"id":"{pending.id}","toolset":"desk","tool":"hold",{middle},'
        f'"finished_at":"2030-01-01T00:00:00Z","reply":{json.dumps(sent["reply"])}}}'
    )
    producer, topic = await desk.fleet.producer(), f"{desk.fleet.namespace}.results"
    await producer.send_and_wait(topic, record.encode(), partition=sent["reply"]["partition"])
    result = await pending.result(wait=30)
    assert (result.id, result.applied, result.output_omitted) == (pending.id, applied, omitted)
    assert (result.error and result.error.code) == code


async def test_an_agent_is_told_of_such_a_call_and_the_others_run(desk):
    turn = [call("append", page="x" * MAX_CALL_BYTES), call("append", page="agent")]
    run = await Agent(model=Script(turn), client=desk.client).run("Go.")
    assert [(each.status, each.applied) for each in run.results] == [("error", "no"), ("ok", "yes")]
