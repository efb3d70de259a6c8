"""One record has one order, and keys don't wait for each other."""

import asyncio
import threading

import pytest

from tests.support.fleet import until
from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain
from toolrail.workers import parts
from toolrail.workers.core.rules import Bounds


def calls(tool, key, numbers):
    return [{"tool": tool, "arguments": {"key": key, "n": n}} for n in numbers]


async def test_reads_between_two_writes_run_together(fleet, tools):
    together, threads, state = asyncio.Barrier(10), threading.Barrier(10), {}

    @tools.write(key="{key}")
    async def put(key: str, n: int):
        state[key] = n

    @tools.read(key="{key}")
    async def get(key: str, n: int):
        await together.wait()
        return state[key]

    @tools.read(key="{key}")
    def get_in_thread(key: str, n: int):
        threads.wait(30)
        return state[key]

    await fleet.serve(tools)
    reads = calls("get", "k", range(10)) + calls("get_in_thread", "k", range(10))
    sent = calls("put", "k", [1]) + reads + calls("put", "k", [2]) + reads
    results = await (await fleet.client()).call_many(sent)
    assert [result.output for result in results] == [None, *[1] * 20, None, *[2] * 20]


async def test_a_retry_keeps_its_place_and_holds_up_no_other_key(fleet, tools, signals):
    ran = []

    @tools.write(key="{key}", retry=RetryPolicy(attempts=10_000, base=0.01, cap=0.01))
    async def put(key: str, n: int):
        if n == 0 and not signals["mended"].is_set():
            signals["failed"].set()
            raise TryAgain
        ran.append(n)

    await fleet.serve(tools, slots=1)
    client = await fleet.client()
    stuck = await client.submit_many(calls("put", "stuck", range(200)))
    await signals["failed"].wait()
    await client.call_many(calls("put", "free", [-1, -2]))
    assert ran == [-1, -2]
    signals["mended"].set()
    await stuck[-1].result()
    assert ran == [-1, -2, *range(200)]


async def test_a_tool_that_fills_its_slots_holds_up_no_other_tool(fleet, tools, signals):
    running = []

    @tools.read(key="{key}")
    async def slow(key: str):
        running.append(key)
        await signals["go"].wait()

    @tools.read
    async def quick():
        return len(running)

    await fleet.serve(tools, slots=3)
    client = await fleet.client()
    slows = [await client.submit("slow", {"key": str(n)}) for n in range(9)]
    await until(lambda: len(running) >= 3)
    assert (await client.call("quick")).output == 3
    signals["go"].set()
    assert {(await each.result()).status for each in slows} == {"ok"}


async def test_a_backlog_is_paged_in_order_through_a_takeover(fleet, tools, signals, monkeypatch):
    monkeypatch.setattr(parts, "Bounds", lambda *given: Bounds(*given, calls_in_memory=100))
    ran = {}

    @tools.write(key="{key}", effect="idempotent")
    async def put(key: str, n: int):
        await signals["go"].wait()
        ran.setdefault(key, []).append(n)

    @tools.read(key="{key}")
    async def get(key: str):
        return ran.get(key)

    first = await fleet.serve(tools, slots=2)
    client = await fleet.client()
    sent = calls("put", "deep", range(400))
    sent += [call for key in range(600) for call in calls("put", f"wide-{key}", range(2))]
    pendings = await client.submit_many(sent)
    assert (await client.call("get", {"key": "other"})).status == "ok"
    assert len(first._parts.core._window.calls) <= 100
    await first.__aexit__(None, None, None)
    second = await fleet.serve(tools, slots=20)
    behind = await client.submit("get", {"key": "wide-599"})
    assert (await client.call("get", {"key": "other"})).status == "ok"
    signals["go"].set()
    assert (await behind.result()).output == [0, 1]
    assert {(await each.result()).status for each in pendings} == {"ok"}
    assert ran == {"deep": list(range(400))} | {f"wide-{key}": [0, 1] for key in range(600)}
    await until(lambda: not second._parts.core._window.calls)


async def test_calls_on_wrong_partitions_never_overlap_and_keep_their_own_order(fleet):
    tools, running, ran = Toolset("kit", partitions=4), [], []

    @tools.write(key="{key}")
    async def put(ctx: Context, key: str, n: int):
        running.append(n)
        await asyncio.sleep(0.001)
        ran.append((n, running[:], ctx.fencing_token))
        running.remove(n)

    await asyncio.gather(fleet.serve(tools), fleet.serve(tools))
    for n, call in enumerate(calls("put", "k", range(80))):
        await fleet.send("kit", call | {"id": str(n)}, partition=n % 4)
    assert {result["status"] for result in (await fleet.results(80)).values()} == {"ok"}
    assert all(alone == [n] for n, alone, _ in ran)
    for partition in range(4):
        assert [n for n, *_ in ran if n % 4 == partition] == list(range(partition, 80, 4))
    tokens = [token for *_, token in ran]
    assert tokens == sorted(set(tokens))


async def test_a_result_that_waits_for_others_is_sent_though_none_comes(fleet, tools, signals):
    @tools.write(key="one")
    async def step(n: int) -> int:
        if n == 20:
            await signals["last"].wait()
        return n

    await fleet.serve(tools)
    calls = [{"tool": "step", "arguments": {"n": n}} for n in range(21)]
    *quick, last = await (await fleet.client()).submit_many(calls)
    assert [(await each.result()).output for each in quick] == list(range(20))
    signals["last"].set()
    assert (await last.result()).output == 20


@pytest.mark.parametrize("takeover", [False, True])
async def test_a_letter_that_holds_its_key_stops_only_the_calls_behind_it(
    fleet, tools, signals, takeover
):
    ran = []

    @tools.write(key="{key}", effect="idempotent", on_dead="hold")
    async def step(key: str, n: int) -> None:
        await signals[key].wait()
        ran.append(n)

    worker, admin = await fleet.serve(tools), await fleet.admin()
    client = await fleet.client()
    sent = [call | {"id": str(n)} for n, call in enumerate(calls("step", "k", range(4)))]
    _, second, held, last = await client.submit_many(sent)
    await fleet.holds("(SELECT count(*) = 4 FROM {schema}.every_call)")
    await fleet.sql(
        "UPDATE {schema}.calls SET may_have_applied = true, due_at = now() WHERE id = '2'"
    )
    assert (await held.result()).applied == "unknown"
    if takeover:
        await worker.__aexit__(None, None, None)
        await fleet.serve(tools)
    signals["k"].set()
    signals["other"].set()
    await second.result()
    await client.call("step", {"key": "other", "n": 9})
    assert ran == [0, 1, 9]
    await admin.discard("2")
    await last.result()
    assert ran == [0, 1, 9, 3]
