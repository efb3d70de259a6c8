"""Garbage collection for a process that serves many calls."""

import asyncio
import gc

# New objects between collections. At the default, a fifth of a busy worker's time goes to them.
GC_OBJECTS = 50_000
FULL_GC_SECONDS = 30


def collect_seldom() -> None:
    """Call it once the process has loaded all that it keeps for good."""
    gc.freeze()
    gc.set_threshold(GC_OBJECTS)
    _collect(0)


def _collect(second: int) -> None:
    """Also by the clock, since a few objects that are left in a cycle can be large."""
    gc.collect(1 if second % FULL_GC_SECONDS else 2)
    asyncio.get_running_loop().call_later(1, _collect, second + 1)
