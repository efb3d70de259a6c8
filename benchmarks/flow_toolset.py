"""The benchmark's tools, and workflows. Apart, since a checkout beside may lack those."""

from toolrail.tools import Context

from .toolset import bench


@bench.workflow(key="k:{key}")
async def flow(ctx: Context, key: int, n: int, ms: int, steps: int = 3) -> tuple[int, int, int]:
    step = {"key": key, "n": n, "ms": ms}
    undo = {"tool": "timed_write", "arguments": step}
    outputs = [await ctx.call("timed_write", step, undo=undo) for _ in range(steps)]
    return n, outputs[0][1], outputs[-1][2]


@bench.workflow(key="sleeper:{key}")
async def sleeper(ctx: Context, key: int) -> None:
    await ctx.sleep(86_400)
