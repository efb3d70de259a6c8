"""Tools that write down all they do, in files that outlive a killed worker."""

import asyncio
import contextlib
import json
import os
import time

from tests.chaos import slow_tools
from toolrail.tools import Context, Limit, RetryPolicy, ToolError, Toolset, TryAgain

RATE, BURST, CONCURRENCY = 100, 5, 4

TABLE = f"{os.environ.get('TOOLRAIL_NAMESPACE')}.additions"
# The same rows in another schema, which no restore touches.
WITNESS = f"{os.environ.get('TOOLRAIL_NAMESPACE')}_witness.additions"
WALLETS = f"{os.environ.get('TOOLRAIL_NAMESPACE')}.wallets"
MOVES = f"{os.environ.get('TOOLRAIL_NAMESPACE')}.moves"
OPTIONS = {"key": "{key}", "retry": RetryPolicy(attempts=4, base=0.02, cap=0.2), "timeout": 20}


async def lifespan():
    folder = os.environ["TOOLRAIL_HOME"]
    with open(f"{folder}/history-{os.getpid()}.jsonl", "ab", buffering=0) as history:
        yield history


chaos = Toolset("chaos", lifespan=lifespan)
slow_tools.add_to(chaos)


def note(ctx, kind):
    event = (
        kind,
        ctx.call_id,
        ctx.attempt,
        ctx.fencing_token,
        ctx.idempotency_key,
        os.getpid(),
        time.monotonic(),
    )
    ctx.deps.write(json.dumps(event).encode() + b"\n")


@contextlib.contextmanager
def attempt(ctx, fault, times):
    """The call's first `times` attempts go wrong: before any work, or with "raise" after it."""
    note(ctx, "start")
    try:
        if ctx.attempt <= times and fault == "busy":
            raise TryAgain("busy")
        if ctx.attempt <= times and fault == "refuse":
            raise ToolError("refused", "No.")
        yield
        if ctx.attempt <= times and fault == "raise":
            raise RuntimeError("after the work")
    finally:
        note(ctx, "end")


@chaos.read(**OPTIONS)
async def count(ctx: Context, key: str, ms: int, fault: str, times: int, n: int) -> list[int]:
    """How many additions the key has, before and after a pause."""
    with attempt(ctx, fault, times):
        before = await ctx.db.fetchval(f"SELECT count(*) FROM {TABLE} WHERE key = $1", key)
        await asyncio.sleep(ms / 1000)
        return [before, await ctx.db.fetchval(f"SELECT count(*) FROM {TABLE} WHERE key = $1", key)]


@chaos.write(effect="transactional", **OPTIONS)
async def add(ctx: Context, key: str, ms: int, fault: str, times: int, n: int) -> int:
    with attempt(ctx, fault, times):
        insert = f"""WITH added AS (INSERT INTO {TABLE} VALUES ($1, $2, $3) RETURNING id, token)
            INSERT INTO {WITNESS} SELECT * FROM added"""
        await ctx.db.execute(insert, key, ctx.call_id, ctx.fencing_token)
        await asyncio.sleep(ms / 1000)
        return ctx.fencing_token


async def outside(ctx: Context, key: str, ms: int, fault: str, times: int, n: int) -> int:
    with attempt(ctx, fault, times):
        await asyncio.sleep(ms / 2000)
        note(ctx, "effect")
        await asyncio.sleep(ms / 2000)
        return ctx.fencing_token


def in_thread(ctx: Context, key: str, ms: int, fault: str, times: int, n: int) -> int:
    with attempt(ctx, fault, times):
        time.sleep(ms / 2000)
        note(ctx, "effect")
        time.sleep(ms / 2000)
        return ctx.fencing_token


limit = Limit("provider", rate=f"{RATE}/s", burst=BURST, concurrency=CONCURRENCY)
chaos.write(name="charge", effect="at_most_once", **OPTIONS)(outside)
chaos.write(name="charge_in_thread", effect="at_most_once", **OPTIONS)(in_thread)
chaos.write(name="push", effect="idempotent", **OPTIONS)(outside)
chaos.write(name="push_in_thread", effect="idempotent", **OPTIONS)(in_thread)
chaos.write(name="limited", effect="idempotent", limits=[limit], **OPTIONS)(outside)
chaos.write(name="add_if_approved", effect="transactional", autonomy="confirm", **OPTIONS)(add)
chaos.write(name="add_or_hold", effect="transactional", on_dead="hold", **OPTIONS)(add)


@chaos.write(effect="transactional", **OPTIONS | {"key": ["wallet-{src}", "wallet-{dst}"]})
async def transfer(ctx: Context, src: int, dst: int, cents: int, ms: int, n: int) -> None:
    """It trusts its keys: it reads a balance with no lock, and later writes the new one."""
    for wallet, change in (src, -cents), (dst, cents):
        had = await ctx.db.fetchval(f"SELECT cents FROM {WALLETS} WHERE id = $1", wallet)
        await asyncio.sleep(ms / 2000)
        await ctx.db.execute(f"UPDATE {WALLETS} SET cents = $2 WHERE id = $1", wallet, had + change)
    await ctx.db.execute(f"INSERT INTO {MOVES} VALUES ($1, $2)", ctx.call_id, ctx.fencing_token)


@chaos.read(**OPTIONS | {"key": "wallet-{wallets.*}"})
async def audit(ctx: Context, wallets: list[int]) -> tuple[int, float, float]:
    """The total, read one wallet at a time, and when that began and ended."""
    began, total = time.monotonic(), 0
    for wallet in wallets:
        total += await ctx.db.fetchval(f"SELECT cents FROM {WALLETS} WHERE id = $1", wallet)
    return total, began, time.monotonic()
