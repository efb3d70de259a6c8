"""How a fleet behaves when workers come and go, and under limits."""

import asyncio
import time
from collections import Counter

from .rig import Rig
from .toolset import LIMITS

KEYS, TOOL_MS = 48, 100
LIMIT_SECONDS, LIMIT_WORKERS = 15, 4
LIMITED_TOOL_MS = [("slow_rate", 0), ("fast_rate", 0), ("few_at_once", 50), ("few_at_once", 250)]


async def longest_pause(client, event):
    """Keep every key busy through the event. Gives the longest that one waited for a result."""
    longest, over = 0, False

    async def keep_busy(key):
        nonlocal longest
        while not over:
            began = time.monotonic()
            assert (await client.call("sleep", {"key": key, "ms": TOOL_MS})).status == "ok"
            longest = max(longest, time.monotonic() - began)

    async with asyncio.TaskGroup() as tasks:
        for key in range(KEYS):
            tasks.create_task(keep_busy(key))
        await asyncio.sleep(1)
        await event()
        await asyncio.sleep(2)
        over = True
    return longest


async def recovery(stack):
    async with Rig(stack) as rig:
        first, second = await rig.fleet(2)

        async def drain():
            first.terminate()
            await first.wait()

        async def kill():
            second.kill()

        async with rig.client() as client:
            for name, event in (("joins", rig.worker), ("drains", drain), ("is killed", kill)):
                seconds = await longest_pause(client, event)
                print(f"a worker {name}: the slowest {TOOL_MS} ms call took {seconds:.1f} s")


async def limits(stack):
    for name, ms in LIMITED_TOOL_MS:
        limit = LIMITS[name]
        rate = limit.concurrency / (ms / 1000) if ms else 1 / limit.interval_seconds
        calls = [{"tool": name, "arguments": {"key": n, "ms": ms}} for n in range(int(rate * 60))]
        async with Rig(stack) as rig:
            await rig.fleet(LIMIT_WORKERS)
            async with rig.client() as client:
                pendings = await client.submit_many(calls)
                began = time.monotonic() + 1
                await asyncio.sleep(LIMIT_SECONDS + 2)
                outputs = [p._result.output for p in pendings if p._result]
        ran = [each for each in outputs if 0 <= each[0] - began < LIMIT_SECONDS]
        used = len(ran) / rate / LIMIT_SECONDS
        shares = sorted(Counter(pid for *_, pid in ran).values())
        what = limit.rate or f"{limit.concurrency} at once, {ms} ms each"
        print(f"a limit of {what}: {used:.0%} used; attempts by worker: {shares}")
