import asyncio

import pytest

from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain


@pytest.fixture
async def outage(fleet):
    """A worker whose provider is down until `outage.over` is set."""
    tools = Toolset("kit", partitions=2)
    tools.over, tools.ran, tools.keys = False, [], {}

    @tools.write(key="{key}", retry=RetryPolicy(attempts=1))
    async def pay(ctx: Context, key: str, doubt: bool = False):
        tools.keys.setdefault(ctx.call_id, set()).add(ctx.idempotency_key)
        if not tools.over:
            raise OSError("reset \x1b[31m") if doubt else TryAgain("provider down")
        tools.ran.append(ctx.call_id)
        return "paid"

    await fleet.serve(tools)
    return tools


def pay(id, key="k", **arguments):
    return {"id": id, "tool": "pay", "arguments": {"key": key, **arguments}}


async def test_a_replay_runs_each_letter_once_and_in_order(fleet, outage):
    client, admins = await fleet.client(), [await fleet.admin(), await fleet.admin()]
    calls = [pay(f"c{n:03}") for n in range(450)]
    assert {result.status for result in await client.call_many(calls)} == {"dead"}
    outage.over = True
    assert (await admins[0].replay(tool="other")).replayed == 0
    reports = await asyncio.gather(*(admin.replay(tool="pay") for admin in admins))
    assert sum(report.replayed for report in reports) == 450
    results = await client.call_many(calls)
    assert {(r.status, r.revision, r.attempts) for r in results} == {("ok", 1, 2)}
    assert outage.ran == [call["id"] for call in calls]
    assert {len(keys) for keys in outage.keys.values()} == {1}
    assert [letter async for letter in admins[0].dead_letters()] == []


async def test_the_commands_list_show_and_replay(fleet, outage):
    client = await fleet.client()
    await client.call_many([pay("safe"), pay("doubtful", doubt=True)])
    listed, shown, unasked, missing = await asyncio.gather(
        fleet.cli("dlq", "list", "--json"),
        fleet.cli("dlq", "show", "doubtful"),
        fleet.cli("dlq", "replay", "--tool", "pay"),
        fleet.cli("dlq", "show", "nobody"),
    )
    assert [(e["id"], e["applied"]) for e in listed.json] == [
        ("safe", "no"),
        ("doubtful", "unknown"),
    ]
    assert "Traceback" in shown.out
    assert "reset \\x1b[31m" in shown.out
    assert (unasked.code, "--yes" in unasked.err) == (1, True)
    assert (missing.code, "Traceback" in missing.err) == (1, False)
    outage.over = True
    first = await fleet.cli("dlq", "replay", "--tool", "pay", "--yes", "--json")
    assert (first.json["replayed"], first.json["skipped_unknown"]) == (1, 1)
    await fleet.read("results", 1, where=lambda result: result["status"] == "ok")
    assert outage.ran == ["safe"]
    await fleet.cli("dlq", "replay", "--tool", "pay", "--include-unknown", "--yes")
    await fleet.read("results", 2, where=lambda result: result["status"] == "ok")
    assert (await fleet.cli("dlq", "replay", "--tool", "pay", "--yes")).code == 0
    assert outage.ran == ["safe", "doubtful"]
