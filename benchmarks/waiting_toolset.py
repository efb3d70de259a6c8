"""The benchmark's tools, and those that take time. Apart, since a checkout beside may lack them."""

import asyncio
import os
import time
from typing import Any

from toolrail.tools import Context

from .toolset import bench


@bench.write(key="deferred:{key}")
async def defer(ctx: Context, key: int) -> Any:
    return ctx.defer(timeout=86_400)


@bench.write(key="k:{key}", effect="idempotent")
async def clock(key: int) -> float:
    return time.time()


@bench.read(timeout=600)
async def linger(ctx: Context, stop: str, reports: bool) -> int:
    """Until the file is there. It reports as fast as it can, or only sleeps."""
    count = 0
    while not os.access(stop, os.F_OK):
        for _ in range(25 if reports else 1):
            await (ctx.progress(done=(count := count + 1)) if reports else asyncio.sleep(2))
    return count
