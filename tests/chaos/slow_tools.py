"""Tools that defer, reconcile, keep checkpoints, run on a schedule and call other tools."""

import asyncio
import os
import time

from tests.chaos.psp import PAGES, TIMEOUT, Books
from toolrail.tools import Applied, Context, NotApplied, RetryPolicy, ToolError, TryAgain

RETRY = RetryPolicy(attempts=20, base=0.02, cap=0.2)


def books():
    return Books(os.environ["TOOLRAIL_HOME"])


async def ask(ctx, arguments):
    for each in books().of(ctx.call_id, "charged", "declined"):
        if each.ends > time.time() and each.detail:
            raise TryAgain("pending", after=0.3)
        if each.ends <= time.time() and each.kind == "charged":
            return Applied()
    return NotApplied()


async def pay(ctx: Context, order: int, way: str, seconds: float) -> None:
    """The provider charges for each request that reaches it, unless it has declined the first."""
    psp, id = books(), ctx.call_id
    is_first = not psp.of(id)
    psp.add(id, "started")
    if psp.of(id, "declined"):
        raise ToolError("declined", "No.")
    if way in ("charged", "declined"):
        psp.add(id, way, ctx.completion_token, takes=seconds)
        await asyncio.sleep(0.05)  # a webhook may come first
        return ctx.defer(timeout=1)
    if way != "dropped" or not is_first:
        psp.add(id, "charged", takes=TIMEOUT / 2 if way == "late" else 0)
    raise ConnectionError


async def export(ctx: Context, order: int, way: str, seconds: float) -> None:
    books().add(ctx.call_id, "read", first := ctx.checkpoint or 0)
    for page in range(first + 1, PAGES + 1):
        await asyncio.sleep(seconds / PAGES)
        await ctx.progress(done=page, total=PAGES, checkpoint=page)
        books().add(ctx.call_id, "stored", page)
        if way == "dropped" and page == ctx.attempt:
            raise ConnectionError


async def tick(ctx: Context) -> None:
    books().add(ctx.call_id, "charged")


async def move(ctx: Context, order: int, saga: str, n: int, way: str, kind: str) -> None:
    """The provider ignores a repeat."""
    if way == "refused":
        raise ToolError("refused", "No.")
    await asyncio.sleep(0.4 if way == "slow" else 0)
    books().add(saga, kind, n)
    if way == "dropped" and ctx.attempt == 1:
        raise ConnectionError


async def saga(ctx: Context, order: int, ways: list[list[str]], gathers: bool) -> None:
    async def step(n):
        take, give_back = (
            {"order": order, "saga": ctx.call_id, "n": n, "way": way, "kind": kind}
            for way, kind in zip(ways[n], ("take", "give_back"), strict=True)
        )
        await ctx.call("take", take, undo={"tool": "give_back", "arguments": give_back})

    if gathers:
        await asyncio.gather(*map(step, range(len(ways))))
    for n in () if gathers else range(len(ways)):
        await step(n)
        await ctx.sleep(0.3 * (n == 1))


def add_to(toolset):
    toolset.workflow(key="saga-{order}")(saga)
    for name in ("take", "give_back"):
        toolset.write(name=name, key="saga-{order}", effect="idempotent", retry=RETRY)(move)
    toolset.write(key="order-{order}", reconcile=ask, retry=RETRY, timeout=TIMEOUT)(pay)
    toolset.write(key="order-{order}", effect="idempotent", retry=RETRY, heartbeat=10)(export)
    toolset.write(key=None)(tick)
    toolset.schedule("tick", tool="tick", cron="* * * * * *")
