"""What calls that wait cost the others, and how soon they start when their time comes."""

import asyncio
import statistics
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import psutil

from .callers.toolrail import sender
from .load import WORKS, sample
from .report import ratio, summed_up
from .rig import Rig, in_turns, warm_up

TARGET = "benchmarks.waiting_toolset:bench"
DELAYED, DEFERRED, LOW, REPORTERS, BATCH = 1_000_000, 100_000, 50_000, 1_000, 2_000
DUE, DUE_PER_SECOND = 3_000, 300
IN_FLIGHT = 1_000


async def admit(rig, count, make):
    """With a client of its own, which is closed: it would keep every call that it waits for."""
    admitted = "SELECT coalesce(sum(next_offset), 0) FROM {schema}.partitions"
    before = await rig.sql(admitted)
    for first in range(0, count, 25 * BATCH):
        async with rig.client() as client:
            for start in range(first, min(first + 25 * BATCH, count), BATCH):
                await client.submit_many(map(make, range(start, min(start + BATCH, count))))
        while await rig.sql(admitted) < before + min(first + 25 * BATCH, count):
            await asyncio.sleep(0.1)


async def until_in_state(rig, state, count):
    while await rig.sql("SELECT count(*) FROM {schema}.calls WHERE state = $1", state) < count:
        await asyncio.sleep(0.5)


async def rate_of_writes(rig, seconds):
    async with rig.client() as client:
        await sample(sender(client), WORKS["writes"], seconds=1, in_flight=IN_FLIGHT)
        taken = await sample(sender(client), WORKS["writes"], seconds=seconds, in_flight=IN_FLIGHT)
    return taken["rate"]


async def lateness(rig):
    """Of each of many calls, from its time to its tool's start."""
    times = [time.time() + 3 + n / DUE_PER_SECOND for n in range(DUE)]
    async with rig.client() as client:
        results = await client.call_many(
            {"tool": "clock", "arguments": {"key": n}, "delay": datetime.fromtimestamp(at, UTC)}
            for n, at in enumerate(times)
        )
    return sorted(result.output - at for result, at in zip(results, times, strict=True))


async def waiting(stack, plan):
    await warm_up(stack)
    async with Rig(stack) as empty, Rig(stack) as full:
        await empty.worker(TARGET)
        worker = psutil.Process((await full.worker(TARGET)).pid)
        await admit(
            full, DELAYED, lambda n: {"tool": "clock", "arguments": {"key": n}, "delay": 86_400}
        )
        await admit(full, DEFERRED, lambda n: {"tool": "defer", "arguments": {"key": n}})
        await until_in_state(full, "deferred", DEFERRED)
        print(f"{DELAYED:,} delayed and {DEFERRED:,} deferred calls")
        print(f"  the worker that admitted them: {worker.memory_info().rss / 1e6:.0f} MB")
        await full.stop(full.workers[0])
        worker, taken = psutil.Process((await full.worker(TARGET)).pid), defaultdict(list)
        await full.script("VACUUM ANALYZE {schema}.calls")
        for rig in in_turns([empty, full], plan.rounds):
            taken[rig].append(await rate_of_writes(rig, plan.seconds))
        print(f"  one that took over, after the writes: {worker.memory_info().rss / 1e6:.0f} MB")
        print(f"  writes: {summed_up(taken[full], ',.0f', '/s')}")
        print(f"  to those with none waiting: {ratio(taken[full], taken[empty])}")
        late = await lateness(full)
        print(
            f"  {DUE_PER_SECOND} due each second start after {statistics.median(late):.3f} s, "
            f"and {late[len(late) * 99 // 100]:.3f} s at p99"
        )


async def priorities(stack):
    def call(n, **options):
        return {"tool": "fast_rate", "arguments": {"key": n, "ms": 0}} | options

    async with Rig(stack) as rig:
        await rig.worker()
        await admit(rig, LOW + 10_000, lambda n: call(n, priority="low"))
        waits = []
        async with rig.client() as client:
            for n in range(1, 51):
                began = time.monotonic()
                [result] = await client.call_many([call(-n)])
                waits.append(result.output[0] - began)
                await asyncio.sleep(0.1)
        left = await rig.sql("SELECT count(*) FROM {schema}.calls")
    print(
        f"beside {left:,} low calls behind its limit, an ordinary call starts after "
        f"{statistics.median(waits):.3f} s, and {max(waits):.3f} s at most"
    )


async def progress(stack, plan):
    await warm_up(stack)
    taken = defaultdict(list)
    async with Rig(stack) as rig:
        await rig.worker(TARGET, slots=REPORTERS + 500)
        for reports in in_turns([False, True], plan.rounds):
            with tempfile.TemporaryDirectory() as folder:
                stop = Path(folder) / "stop"
                call = {"tool": "linger", "arguments": {"stop": str(stop), "reports": reports}}
                async with rig.client() as client:
                    pendings = await client.submit_many([call] * REPORTERS)
                    await until_in_state(rig, "running", REPORTERS)
                    taken[reports].append(await rate_of_writes(rig, plan.seconds))
                    stop.touch()
                    assert {(await each.result()).status for each in pendings} == {"ok"}
    print(f"writes beside {REPORTERS:,} tools that report: {summed_up(taken[True], ',.0f', '/s')}")
    print(f"to those beside as many that sleep: {ratio(taken[True], taken[False])}")
