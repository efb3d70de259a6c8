"""The benchmark's tools, and one with two keys. Apart, since a checkout beside may lack those."""

from .load import tool
from .toolset import bench


@bench.write(key=["k:{key}", "k:{other}"], effect="idempotent")
async def timed_pair(key: int, other: int, n: int, ms: int) -> tuple[int, int, int]:
    return await tool(n, ms)
