"""What a later release may store or send, met by this one."""

import json

import pytest

from tests.support.fleet import until
from toolrail.producers import ToolrailError
from toolrail.tools import Breaker, Limit

NOVEL = {"effect": "novel", "on_dead": "novel", "novel": 1}


async def add_tool(fleet, name, **changes):
    """A copy of `put`, as a later release's worker would register it."""
    [(spec,)] = await fleet.sql("SELECT spec FROM {schema}.tools WHERE name = 'put'")
    spec = json.loads(spec) | {"name": name} | changes
    await fleet.sql(
        """INSERT INTO {schema}.tools SELECT $1, version, toolset, $2, $3, policy
        FROM {schema}.tools WHERE name = 'put'""",
        *(name, spec["effect"], json.dumps(spec).encode()),
    )


async def change(fleet, table, column, **changes):
    await fleet.sql(
        f"""UPDATE {{schema}}.{table} SET {column} =
        convert_to((convert_from({column}, 'UTF8')::jsonb || $1::jsonb)::text, 'UTF8')""",
        json.dumps(changes),
    )


@pytest.fixture
def ran(tools):
    keys = []

    @tools.write(key="{key}", limits=[Limit("puts", concurrency=9)], breaker=Breaker())
    async def put(key: str):
        keys.append(key)

    return keys


async def test_a_tool_with_unknown_options_keeps_its_place_as_a_write(fleet, tools, ran):
    await fleet.serve(tools, deploy_wait_seconds=0.1)
    await add_tool(fleet, "new", **NOVEL)
    await add_tool(fleet, "odd", key="{key|lower}", keys=["{key|lower}"])
    await fleet.sql(
        """UPDATE {schema}.tools SET policy =
        jsonb_set(jsonb_set(policy, '{limits,0,novel}', '1'), '{breaker,novel}', '1')"""
    )
    for id, tool, key in ("1", "new", "a"), ("2", "put", "a"), ("3", "odd", "b"), ("4", "put", "b"):
        await fleet.send("kit", {"id": id, "tool": tool, "arguments": {"key": key}})
    results, admin = await fleet.results(3), await fleet.admin()
    assert {id: (each["status"], each["applied"]) for id, each in results.items()} == {
        "1": ("dead", "no"),
        "3": ("dead", "no"),
        "4": ("ok", "yes"),
    }
    assert "too old" in results["3"]["error"]["message"]
    held = await admin.story("1")
    assert (held.state, held.effect, ran) == ("held", "novel", ["b"])
    assert [wait.name for wait in (await admin.story("2")).waits] == ["1"]
    with pytest.raises(ToolrailError, match="later toolrail"):
        await admin.replay_one("3", arguments={"key": "b"})


async def test_such_a_tool_survives_a_start_and_a_repartition(fleet, tools, ran):
    await fleet.serve(tools)
    await add_tool(fleet, "new", **NOVEL)
    await fleet.sql("UPDATE {schema}.workers SET tools = tools || '{new@1}'")
    await fleet.serve(tools)
    await (await fleet.admin()).repartition("kit", 1)
    client = await fleet.client()
    assert [entry.name for entry in await client.tools()] == ["put"]
    (entry,) = await fleet.read("catalog", 1, where=lambda entry: entry["name"] == "new")
    assert entry.items() >= NOVEL.items()


async def test_an_operator_reads_unknown_fields_and_no_unknown_status(fleet, tools):
    @tools.write(key=None)
    async def pay():
        raise OSError("reset")

    tools.write(key=None, name="sign", autonomy="confirm")(lambda: None)
    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    await client.call("pay", id="paid")
    await client.submit("sign", id="signed")
    await fleet.holds("EXISTS (SELECT FROM {schema}.approvals)")
    await change(fleet, "calls", "result", novel=1, principal="ann")
    await change(fleet, "approvals", "notice", novel=1, revision=7)
    assert [each.id async for each in admin.dead_letters()] == ["paid"]
    assert [(each.id, each.revision) async for each in admin.approvals()] == [("signed", 0)]
    assert (await admin.story("paid")).result.status == "dead"
    await change(fleet, "calls", "result", status="novel")
    with pytest.raises(ToolrailError, match="later toolrail"):
        await admin.story("paid")


async def test_a_client_reads_unknown_fields_and_guesses_at_no_unknown_value(fleet, tools, ran):
    async with fleet.new_worker(tools):
        pass  # the test answers in its place
    client, producer, heard = await fleet.client(), await fleet.producer(), []
    pending = await client.submit("put", {"key": "a"}, id="c", on_notice=heard.append)
    (call,) = await fleet.read("kit.calls", 1)
    fields = {"toolset": "kit", "attempt": 1, "message": "", "novel": 1}
    fields |= call | dict.fromkeys(("at", "finished_at"), "2030-01-01T00:00:00Z")

    async def send(topic, **more):
        value, partition = json.dumps(fields | more).encode(), call["reply"]["partition"]
        await producer.send_and_wait(f"{fleet.namespace}.{topic}", value, partition=partition)

    await send("notices", kind="novel")
    await send("notices", kind="retrying")
    await until(lambda: heard)
    await send("results", status="novel")
    result = await pending.result()
    assert (result.error.code, result.applied) == ("unreadable_result", "unknown")
    assert [each.kind for each in heard] == ["retrying"]
