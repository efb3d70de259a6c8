"""Tools that cost nothing but time, so that what is measured is toolrail."""

import asyncio
import os
import time

from toolrail.tools import Context, Limit, RetryPolicy, Toolset, TryAgain

from .load import tool

bench = Toolset("bench")


@bench.write(key="k:{key}", effect="idempotent")
async def write(key: int, n: int) -> int:
    return n


async def timed(key: int, n: int, ms: int) -> tuple[int, int, int]:
    return await tool(n, ms)


bench.read(name="timed_read", key="k:{key}")(timed)
bench.write(name="timed_write", key="k:{key}", effect="idempotent")(timed)


async def sleep(key: int, ms: int) -> tuple[float, float, int]:
    began = time.monotonic()
    await asyncio.sleep(ms / 1000)
    return began, time.monotonic(), os.getpid()


LIMITS = {
    "slow_rate": Limit("slow_rate", rate="10/s"),
    "fast_rate": Limit("fast_rate", rate="200/s"),
    "few_at_once": Limit("few_at_once", concurrency=4),
}
bench.write(key="k:{key}", effect="idempotent")(sleep)
for name, limit in LIMITS.items():
    bench.write(name=name, key="k:{key}", effect="idempotent", limits=[limit])(sleep)


@bench.write(key="k:{key}", effect="idempotent", timeout=600)
async def bulky(key: int, text: str, go: str) -> int:
    while not os.access(go, os.F_OK):
        await asyncio.sleep(1)
    return len(text)


@bench.write(key="k:{key}")
async def stick(key: int) -> None:
    raise TryAgain(after=3600)


@bench.write(key="k:{key}", retry=RetryPolicy(attempts=1))
async def fail_once(ctx: Context, key: int, n: int) -> int:
    if ctx.attempt == 1:
        raise TryAgain
    return n
