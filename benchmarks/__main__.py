"""`make bench`: no-op calls a second, and the latency of a lone call."""

import asyncio
import statistics
import time

import uvloop

from .rig import Rig, fresh_stack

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


async def main(stack):
    async with Rig(stack) as rig:
        await rig.worker()
        async with rig.client() as client:
            await throughput(client, "read")  # warms up the broker's JIT
            await latencies(client)
            for tool in ("read", "write"):
                print(f"no-op {tool}s: {await throughput(client, tool):,.0f} calls/s", flush=True)
            print("a lone write: p50 {:.1f} ms, p99 {:.1f} ms".format(*await latencies(client)))


with fresh_stack() as stack:
    uvloop.run(main(stack))
