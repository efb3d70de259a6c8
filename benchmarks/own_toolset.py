"""One transactional write, to the ledger's database or to the one that BENCH_DATABASE names."""

import os

from toolrail.tools import Context, Toolset

from .load import tool

bench = Toolset("bench", database=os.environ.get("BENCH_DATABASE") or None)


@bench.write(key="k:{key}", effect="transactional")
async def timed_write(ctx: Context, key: int, n: int, ms: int) -> tuple[int, int, int]:
    await ctx.db.execute("INSERT INTO bench_written VALUES ($1, $2)", key, n)
    return await tool(n, ms)
