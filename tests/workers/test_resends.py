"""An id acts once."""

import asyncio

from tests.support.fleet import until
from toolrail.tools import Context, Toolset


async def test_every_send_of_an_id_is_answered_and_it_runs_once(fleet, tools, signals):
    ran = []

    @tools.write(key="k")
    async def pay(ctx: Context, cents: int, note: str = ""):
        ran.append(ctx.call_id)
        signals["running"].set()
        await signals["go"].wait()
        return len(ran)

    @tools.read
    async def ping(): ...

    await fleet.serve(tools)
    client, other = await fleet.client(), await fleet.client()
    call = {"id": "c", "tool": "pay", "arguments": {"cents": 5, "note": "n"}}
    waiting = call | {"id": "behind"}
    pendings = await client.submit_many([call, call, waiting])
    await signals["running"].wait()
    respelled = call | {"arguments": '{ "note":"n", "cents": 5.0 }', "metadata": {"mine": 1}}
    pendings += await other.submit_many([call, respelled, waiting])
    await other.call("ping")
    signals["go"].set()
    results = [await each.result() for each in pendings] + await other.call_many([call])
    assert [result.output for result in results] == [1, 1, 2, 1, 1, 2, 1]
    assert results[4].metadata == {"mine": 1}
    assert len({result.finished_at for result in results}) == 2
    assert ran == ["c", "behind"]


async def test_another_call_under_a_known_id_is_rejected(fleet, tools):
    @tools.write(key=None)
    async def pay(cents: int):
        return "receipt"

    @tools.write(key=None)
    async def refund(cents: int): ...

    await fleet.serve(tools)
    client = await fleet.client()
    call = {"id": "c", "tool": "pay", "arguments": {"cents": 5}, "principal": {"id": "u"}}
    others = [{"tool": "refund"}, {"arguments": {"cents": 6}}, {"principal": {"id": "v"}}]
    first, *rejected = await client.call_many([call] + [call | change for change in others])
    assert first.output == "receipt"
    for result in rejected:
        assert (result.status, result.error.code, result.output) == (
            "rejected",
            "id_conflict",
            None,
        )
    (apart,) = await client.call_many([call | {"principal": {"id": "v", "tenant": "t"}}])
    assert apart.status == "ok"


async def test_resends_on_every_partition_race_the_outcome(fleet):
    tools, ran = Toolset("kit", partitions=4), []

    @tools.write(key="{n}", effect="transactional")
    async def pay(ctx: Context, n: int):
        ran.append(n)

    await asyncio.gather(fleet.serve(tools), fleet.serve(tools))

    async def send(n, partition):
        call = {"id": str(n), "tool": "pay", "arguments": {"n": n}}
        await fleet.send("kit", call | {"reply": {"token": str(partition)}}, partition=partition)

    for n in range(100):
        await send(n, 0)
        await asyncio.gather(*(send(n, partition) for partition in (1, 2, 3)))

    async def heard():
        return len({(r["id"], r["reply"]["token"]) for r in await fleet.dump("results")}) == 400

    await until(heard)
    assert sorted(ran) == list(range(100))
