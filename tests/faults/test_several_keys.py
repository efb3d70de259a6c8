"""Calls with several keys across deploys, a new partition count and a restore."""

import asyncio

import pytest

from tests.support.backup import back_up, restore
from tests.support.wallets import A, B, D, deposit, publish, result_of, send, transfer, wallets
from toolrail.producers import ToolrailError
from toolrail.tools import Toolset, TryAgain


async def stop(worker):
    await worker.__aexit__(None, None, None)


def release(*versions):
    keys = {1: "old:{id}", 2: ["old:{id}", "new:{id}"], 3: "new:{id}"}
    tools = Toolset("kit", partitions=4)
    for version in versions:

        @tools.write(key=keys[version], version=version)
        async def pay(id: str):
            return None

    return tools


async def test_a_key_is_changed_by_two_deploys_and_no_stop(fleet):
    first = await fleet.serve(release(1))
    with pytest.raises(ToolrailError, match=r"The key of pay is 'old:\{id\}', not 'new:\{id\}'"):
        await fleet.serve(release(3))
    second = await fleet.serve(release(1, 2))
    await stop(first)
    with pytest.raises(ToolrailError, match="The key of pay"):
        await fleet.serve(release(2, 3))
    third = await fleet.serve(release(2))
    await stop(second)
    await fleet.serve(release(2, 3))
    await stop(third)
    client = await fleet.client()
    results = [await client.call("pay", {"id": "7"}, tool_version=version) for version in (2, 3)]
    assert [result.keys for result in results] == [["old:7", "new:7"], ["new:7"]]
    with pytest.raises(ToolrailError, match="The key of pay"):
        await fleet.serve(release(1))


async def test_a_letter_holds_all_its_keys_under_a_new_partition_count(fleet):
    bank = wallets()
    await fleet.serve(bank)
    admin, bank.failing["joint"] = await fleet.admin(), TryAgain
    await send(fleet, transfer("joint", A, D))
    await result_of(fleet, "joint")
    await admin.repartition("kit", 13)
    bank.failing.clear()
    gate = bank.gates["joint"] = asyncio.Event()
    await admin.replay()
    await bank.started["joint"].wait()
    (pending,) = await (await fleet.client()).submit_many([deposit("behind", D)])
    await fleet.holds("EXISTS (SELECT FROM {schema}.waits)")
    gate.set()
    await pending.result()
    assert bank.ran == ["joint", "behind"]


async def test_a_restore_keeps_the_order_of_calls_on_different_partitions(fleet):
    bank = wallets()
    worker = await fleet.serve(bank)
    await send(fleet, deposit("before", B))
    await result_of(fleet, "before")
    backup, bank.failing = await back_up(fleet), {"old": TryAgain, "last": TryAgain}
    await send(fleet, transfer("old", D, A))
    await result_of(fleet, "old")
    await publish(fleet, deposit("last", A), "new")
    await send(fleet, transfer("new", B, A))
    await result_of(fleet, "last")
    await stop(worker)
    await restore(fleet, backup)
    await fleet.serve(bank)
    await send(fleet, deposit("since", "elsewhere"))
    letters = (await fleet.admin()).dead_letters()
    assert [(each.id, each.overtaken) async for each in letters] == [("old", True), ("last", False)]


async def test_a_follower_in_the_backup_stays_behind_a_call_that_came_since(fleet):
    bank = wallets()
    worker = await fleet.serve(bank)
    await send(fleet, deposit("second", D), "first")
    backup, bank.failing = await back_up(fleet), {"first": TryAgain, "second": TryAgain}
    await send(fleet, transfer("first", A, D))
    await result_of(fleet, "second")
    await stop(worker)
    await restore(fleet, backup)
    await fleet.serve(bank)
    await send(fleet, deposit("since", "elsewhere"))
    assert [each.id async for each in (await fleet.admin()).dead_letters()] == ["first", "second"]
