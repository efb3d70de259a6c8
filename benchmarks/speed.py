"""No-op calls a second and the latency of a lone call, on a new ledger and on a large one."""

import asyncio
import statistics
import time

from .rig import Rig

CALLS, KEYS, SENDERS, BATCH = 30_000, 5_000, 20, 100
LONE_CALLS = 1_000


async def throughput(client, tool):
    """A call counts when its result is back, and is right."""
    starts = iter(range(0, CALLS, BATCH))

    async def send():
        for start in starts:
            numbers = list(range(start, start + BATCH))
            calls = [{"tool": tool, "arguments": {"key": n % KEYS, "n": n}} for n in numbers]
            assert [result.output for result in await client.call_many(calls)] == numbers

    began = time.perf_counter()
    await asyncio.gather(*(send() for _ in range(SENDERS)))
    return CALLS / (time.perf_counter() - began)


async def latencies(client):
    seconds = []
    for n in range(LONE_CALLS):
        began = time.perf_counter()
        assert (await client.call("write", {"key": n, "n": n})).output == n
        seconds.append(time.perf_counter() - began)
    cuts = statistics.quantiles(seconds, n=100)
    return cuts[49] * 1000, cuts[98] * 1000


async def speed(stack):
    async with Rig(stack) as rig:
        await rig.worker()
        async with rig.client() as client:
            await throughput(client, "read")  # warms up the broker's JIT
            await latencies(client)
            for tool in ("read", "write"):
                print(f"no-op {tool}s: {await throughput(client, tool):,.0f} calls/s")
            print("a lone write: p50 {:.1f} ms, p99 {:.1f} ms".format(*await latencies(client)))


FILL = """
    INSERT INTO {schema}.calls (
        seq, token, finished_at, partition, version, attempts, ident, toolset, state, tool, effect,
        id, key, record, result
    )
    SELECT seq, token, finished_at, partition, version, attempts, uuid_send(gen_random_uuid()),
        toolset, state, tool, effect, id, key, record, result
    FROM (SELECT * FROM {schema}.calls LIMIT 10000) AS c, generate_series(1, 100)"""


async def large_ledger(stack):
    async with Rig(stack) as small, Rig(stack) as large:
        await asyncio.gather(small.worker(), large.worker())
        async with small.client() as few, large.client() as many:
            for client in (few, many):
                await throughput(client, "write")
            await large.sql(FILL)
            await large.sql("VACUUM {schema}.calls")
            rounds = [[await throughput(c, "write") for c in (few, many)] for _ in range(3)]
    new, old = map(statistics.median, zip(*rounds, strict=True))
    print(f"a million more rows: {old:,.0f} calls/s, {old / new:.0%} of a new ledger's {new:,.0f}")
