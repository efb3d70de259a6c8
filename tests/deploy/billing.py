import asyncio
import os

from toolrail.tools import Context, Limit, Toolset

billing = Toolset("billing", partitions=2)
TABLE = f"{os.environ.get('TOOLRAIL_NAMESPACE')}.charges"


@billing.write(key="account:{account}", effect="transactional", limits=[Limit("l", concurrency=9)])
async def charge(ctx: Context, account: str, hang: bool = False) -> int:
    """Add a charge, and count the account's."""
    await ctx.db.execute(f"INSERT INTO {TABLE} VALUES ($1)", account)
    if hang and ctx.attempt == 1:
        await ctx.db.execute("SELECT pg_advisory_xact_lock(7)")
        await asyncio.Event().wait()
    return await count(ctx, account)


@billing.read(key="account:{account}")
async def count(ctx: Context, account: str) -> int:
    """Count an account's charges."""
    return await ctx.db.fetchval(f"SELECT count(*) FROM {TABLE} WHERE account = ANY($1)", [account])


@billing.write(key=None)
async def crash() -> None:
    """Become a dead letter."""
    raise RuntimeError
