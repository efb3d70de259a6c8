"""Work that lasts only as long as it is wanted."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def unless(work: Awaitable[T], *ends: Awaitable[object], seconds: float) -> T | None:
    """The work's result, or None if one of `ends` or the time limit comes first."""
    working = asyncio.ensure_future(work)
    tasks = [working, *map(asyncio.ensure_future, ends)]
    try:
        await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        for task in tasks:
            task.cancel()
