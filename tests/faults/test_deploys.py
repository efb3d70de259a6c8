"""Workers with different code, and changes to a toolset's shape."""

import asyncio

import pytest

from tests.support.fleet import until
from toolrail.contracts.keys import partition_for
from toolrail.producers import ToolrailError
from toolrail.tools import Context, Toolset


def release(ran, *names, key="{key}", effect="idempotent", toolset="kit", partitions=1):
    tools = Toolset(toolset, partitions=partitions)

    async def act(ctx: Context, key: str):
        ran.append(ctx.call_id)

    for name in names:
        tools.write(name=name, key=key, effect=effect)(act)
    return tools


def call(id, tool, key="k", **fields):
    return {"id": id, "tool": tool, "arguments": {"key": key}} | fields


async def stop(worker):
    await worker.__aexit__(None, None, None)


async def test_an_old_worker_keeps_the_place_of_a_call_for_a_new_tool(fleet):
    ran = []
    old = await fleet.serve(release(ran, "pay"))
    await fleet.serve(release(ran, "pay", "refund"))
    client = await fleet.client()
    pendings = await client.submit_many([call("new", "refund"), call("behind", "pay")])
    await client.call_many([call("free", "pay", "other")])
    assert ran == ["free"]
    await stop(old)
    assert [(await pending.result()).status for pending in pendings] == ["ok", "ok"]
    assert ran == ["free", "new", "behind"]


async def test_a_call_that_no_deploy_comes_for_is_a_dead_letter(fleet):
    ran = []
    await stop(await fleet.serve(release(ran, "pay", "refund")))
    old = await fleet.serve(release(ran, "pay"), deploy_wait_seconds=0.3)
    for each in (call("tool", "refund"), call("c", "pay")):
        await fleet.send("kit", each)
    dead = (await fleet.results(2))["tool"]
    assert (dead["error"]["code"], dead["applied"]) == ("retries_exhausted", "no")
    await stop(old)
    await fleet.serve(release(ran, "pay", "refund"))
    await (await fleet.admin()).replay(include_overtaken=True)
    await until(lambda: ran == ["c", "tool"])


async def test_a_version_that_was_never_offered_stops_no_key(fleet):
    ran = []
    await fleet.serve(release(ran, "pay"))
    await fleet.send("kit", call("stranger", "pay", tool_version=99, principal={"tenant": "x"}))
    await fleet.send("kit", call("c", "pay"))
    refusal = (await fleet.results(2))["stranger"]
    assert (refusal["error"]["code"], refusal["applied"], ran) == ("unknown_tool", "no", ["c"])


async def test_a_version_that_is_long_gone_is_not_waited_for_again(fleet):
    ran = []
    await stop(await fleet.serve(release(ran, "pay", "refund")))
    await fleet.serve(release(ran, "pay"), deploy_wait_seconds=6)
    await fleet.send("kit", call("first", "refund"))
    await fleet.results(1)
    await fleet.send("kit", call("second", "refund"))
    await fleet.results(2)
    waited_it_out = "SELECT id FROM {schema}.every_call WHERE finished_at >= admitted_at + '6 s'"
    assert b"second" not in [row[0] for row in await fleet.sql(waited_it_out)]


@pytest.mark.parametrize(
    "change", [{"key": "x:{key}"}, {"effect": "at_most_once"}, {"toolset": "b"}]
)
async def test_a_changed_key_or_effect_needs_a_drained_toolset(fleet, change):
    ran = []
    old, new = await fleet.serve(release(ran, "pay")), release(ran, "pay", **change)
    with pytest.raises(ToolrailError, match="toolrail redefine"):
        await fleet.serve(new)
    admin, client = await fleet.admin(), await fleet.client()
    await admin.pause("pay")
    (pending,) = await client.submit_many([call("before", "pay")])
    with pytest.raises(ToolrailError, match="has not drained"):
        await admin.redefine(new)
    await admin.resume("pay")
    await pending.result()
    with pytest.raises(ToolrailError, match="still has 1 workers"):
        await admin.redefine(new)
    await stop(old)
    assert await admin.redefine(new) == ["pay"]
    await fleet.serve(new)
    await client.tools()
    (result,) = await client.call_many([call("after", "pay")])
    assert (result.status, result.key[-3:]) == ("ok", "x:k" if "key" in change else "k")


async def test_repartition_names_what_blocks_it_and_forwards_by_the_old_count(fleet):
    ran = []
    tools = release(ran, "pay", partitions=2)
    await stop(await fleet.serve(tools))
    admin, client = await fleet.admin(), await fleet.client()
    (pending,) = await client.submit_many([call("first", "pay")])
    with pytest.raises(ToolrailError, match="1 in Kafka"):
        await admin.repartition("kit", 7)
    assert (await fleet.cli("pause", "kit")).code == 0
    await asyncio.gather(fleet.serve(tools), fleet.serve(tools))
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call)")
    with pytest.raises(ToolrailError, match=r"1 waiting \(pay\)"):
        await admin.repartition("kit", 7)
    assert not ran
    assert (await fleet.cli("resume", "kit")).code == 0
    await pending.result()
    assert (await fleet.cli("repartition", "kit", 7)).code == 0
    with pytest.raises(ToolrailError, match="only be raised"):
        await admin.repartition("kit", 3)
    assert [entry.partitions for entry in await client.tools()] == [7]
    keys = [str(n) for n in range(20)]
    await admin.pause("kit")
    for key in keys:
        await fleet.send("kit", call(f"old{key}", "pay", key), partition=partition_for(key, 2))
    await client.submit_many(call(f"new{key}", "pay", key) for key in keys)
    await fleet.holds("(SELECT count(lane) = 40 FROM {schema}.calls)")
    rows = await fleet.sql("SELECT key, partition FROM {schema}.calls")
    assert {tuple(row) for row in rows} == {(k.encode(), partition_for(k, 7)) for k in keys}
    await admin.resume("kit")
    await fleet.results(41)


async def test_a_pause_holds_one_tool_and_tells_its_callers(fleet):
    ran, notices = [], []
    await fleet.serve(release(ran, "pay", "kit"))
    admin, client = await fleet.admin(), await fleet.client()
    for name, problem in (("kit", "both a tool and a toolset"), ("pya", "no tool or toolset")):
        with pytest.raises(ToolrailError, match=problem):
            await admin.pause(name)
    await admin.pause(tool="pay")
    pendings = await client.submit_many(
        [call("paused", "pay"), call("behind", "kit")], on_notice=notices.append
    )
    await client.call_many([call("free", "kit", "other")])
    await until(lambda: notices)
    assert (ran, notices[0].id, "paused" in notices[0].message) == (["free"], "paused", True)
    assert await admin.resume(toolset="kit") == ["pay"]
    await admin.resume("pay")
    await pendings[1].result()
    assert ran == ["free", "paused", "behind"]
