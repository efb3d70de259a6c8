import asyncio
import os
from pathlib import Path

from toolrail.tools import Context, RetryPolicy, ToolError, Toolset

PAY = "INSERT INTO paid (id, account) VALUES ($1, $2)"


def money(url, attempts=3):
    toolset = Toolset("money", partitions=4, database=url)
    options = {"effect": "transactional", "retry": RetryPolicy(attempts=attempts, base=0.01)}

    @toolset.write(key="account:{account}", **options)
    async def pay(ctx: Context, account: str, then: str = "") -> int:
        await ctx.db.execute(PAY, ctx.call_id, account)
        if then == "refuse":
            raise ToolError("no", "No.")
        if then == "commit":
            await ctx.db.execute("COMMIT")
        while then == "wait" and ctx.attempt == 1 and not Path(os.environ["GO"]).exists():
            await asyncio.sleep(0.02)
        return ctx.attempt

    @toolset.write(key=["account:{account}", "account:{to}"], **options)
    def move(ctx: Context, account: str, to: str) -> None:
        for each in (account, to):
            ctx.db.execute(PAY, ctx.call_id, each)

    @toolset.write(key="account:{account}")
    async def lock(ctx: Context, account: str) -> None:
        async with ctx.db.transaction():
            await ctx.db.execute("LOCK paid")
            await asyncio.sleep(60)

    return toolset


served = money(os.environ.get("OWN"), int(os.environ.get("ATTEMPTS", 3)))
