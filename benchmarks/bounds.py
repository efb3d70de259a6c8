"""Other keys' latency and a worker's memory, with a backlog that can't move or large calls."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections import defaultdict

import psutil

from .callers import bulky
from .report import summed_up
from .rig import Rig, in_turns

BACKLOG, BATCH, BURST = 200_000, 1_000, 50_000
BACKLOGS = {
    "on one key": lambda n: {"tool": "write", "arguments": {"key": -1, "n": n}},
    "behind one limit": lambda n: {"tool": "slow_rate", "arguments": {"key": -2 - n, "ms": 0}},
}


@contextlib.asynccontextmanager
async def watched(client, worker, name):
    """Call other keys, on every partition, for as long as the block lasts."""
    process, slowest, most = psutil.Process(worker.pid), 0, 0

    async def probe():
        nonlocal slowest, most
        for n in itertools.count():
            began = time.monotonic()
            assert (await client.call("write", {"key": n, "n": n})).output == n
            slowest = max(slowest, time.monotonic() - began)
            most = max(most, process.memory_info().rss)
            await asyncio.sleep(0.02)

    probing = asyncio.create_task(probe())
    yield
    assert probing.cancel(), probing.exception()
    print(f"{name}: other keys took at most {slowest:.2f} s, and the worker {most / 1e6:.0f} MB")


async def flood(rig, make):
    """Paced by admission: a record that is still in Kafka holds up those behind it."""
    admitted = "SELECT coalesce(sum(next_offset), 0) FROM {schema}.partitions"
    async with rig.client() as client:
        await client.submit("stick", {"key": -1})
        for start in range(0, BACKLOG, BATCH):
            await client.submit_many(map(make, range(start, start + BATCH)))
            while await rig.sql(admitted) < start:
                await asyncio.sleep(0.02)


async def bounds(stack):
    for name, make in BACKLOGS.items():
        async with Rig(stack) as rig:
            first = await rig.worker()
            async with rig.client() as client:
                async with watched(client, first, f"{BACKLOG:,} calls {name}"):
                    await flood(rig, make)
                first.terminate()
                await first.wait()
                async with watched(client, await rig.worker(), "  through a takeover"):
                    await asyncio.sleep(20)


async def burst(stack):
    """Not paced, so the later calls stand behind it in Kafka, on every partition."""
    for name, make in BACKLOGS.items():
        async with Rig(stack) as rig:
            await rig.fleet(1)
            async with rig.client() as client:
                await client.submit("stick", {"key": -1})
                await client.submit_many(map(make, range(BURST)))
                began = time.monotonic()
                await asyncio.gather(*(client.call("write", {"key": n, "n": n}) for n in range(99)))
                print(f"{BURST:,} calls {name}: other keys waited {time.monotonic() - began:.1f} s")


async def beside_large_calls(rig):
    """The worker's peak in MB, and the median of small calls in ms."""
    (worker,) = await rig.fleet(1)
    process, waits, most = psutil.Process(worker.pid), [], 0

    async def probe():
        for n in itertools.count():
            began = time.monotonic()
            assert (await client.call("write", {"key": n, "n": n})).output == n
            waits.append(time.monotonic() - began)
            await asyncio.sleep(0.02)

    async with rig.client() as client:
        sender = await rig.python(bulky.__name__, stderr=None)
        while not await rig.sql("SELECT EXISTS (SELECT FROM {schema}.calls)"):
            assert sender.returncode is None
            await asyncio.sleep(0.1)
        probing = asyncio.create_task(probe())
        while sender.returncode is None:
            most = max(most, process.memory_info().rss)
            await asyncio.sleep(0.01)
        assert probing.cancel(), probing.exception()
    assert sender.returncode == 0
    return most / 1e6, statistics.median(waits) * 1000


async def memory(stack, plan):
    taken = defaultdict(list)
    for checkout in in_turns(plan.checkouts, plan.rounds):
        async with Rig(stack, checkout) as rig:
            taken[checkout].append(await beside_large_calls(rig))
    for checkout, rounds in taken.items():
        peaks, medians = zip(*rounds, strict=True)
        print(
            f"{checkout.name}, with {bulky.IN_FLIGHT:,} calls of {bulky.BYTES // 1000} KB in "
            f"flight: the worker took {summed_up(peaks, ',.0f', ' MB')}, "
            f"and a small call's median was {summed_up(medians, ',.0f', ' ms')}"
        )
