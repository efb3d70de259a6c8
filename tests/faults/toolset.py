"""Tools for worker processes, which a test steers and watches through files."""

import asyncio
import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from toolrail.tools import Context, Toolset

kit = Toolset("kit", partitions=int(os.environ.get("KIT_PARTITIONS", 1)))


def note(ctx, what):
    with Path(os.environ["TOOLRAIL_HOME"], "journal").open("a") as journal:
        print(what, ctx.call_id, os.getpid(), file=journal)


async def work(ctx: Context, key: str, until: str | None = None) -> int:
    """Runs until the file named `until` exists."""
    note(ctx, "start")
    while until and not Path(os.environ["TOOLRAIL_HOME"], until).exists():
        await asyncio.sleep(0.01)
    note(ctx, "end")
    return os.getpid()


kit.read(name="look", key="{key}")(work)
kit.write(name="push", key="{key}", effect="idempotent")(work)
kit.write(name="charge", key="{key}", effect="at_most_once")(work)
kit.write(name="charge_jointly", key=["joint", "{key}"])(work)


@kit.write(key="{key}", effect="idempotent")
def push_in_thread(ctx: Context, key: str, until: str | None = None) -> int:
    return asyncio.run(work(ctx, key, until))


@kit.write(key="{key}", timeout=8)
async def brief_charge(ctx: Context, key: str, until: str | None = None) -> int:
    try:
        return await work(ctx, key, until)
    finally:
        note(ctx, "stopped")


@kit.write(key="{key}", effect="transactional")
async def add(ctx: Context, key: str, until: str | None = None) -> int:
    table = f"{os.environ['TOOLRAIL_NAMESPACE']}.totals"
    total = await ctx.db.fetchval(f"UPDATE {table} SET total = total + 1 RETURNING total")
    await work(ctx, key, until)
    return total


@kit.write(key="{key}", effect="idempotent")
async def poison(ctx: Context, key: str) -> None:
    note(ctx, "start")
    await asyncio.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)


@kit.write(key="{key}", effect="idempotent")
async def block_loop(ctx: Context, key: str) -> None:
    note(ctx, "start")
    time.sleep(3600 if ctx.attempt == 1 else 0)


@kit.write(key="{key}", effect="idempotent", timeout=0.2)
def hang_thread(ctx: Context, key: str) -> None:
    note(ctx, "start")
    time.sleep(3600 if ctx.attempt == 1 else 0)


@kit.write(key="{key}")
async def exit_in_task(key: str) -> None:
    async def leave():
        sys.exit(1)

    await asyncio.create_task(leave())


@kit.read(key="{key}")
async def nap(ctx: Context, key: str) -> None:
    note(ctx, "start")
    await asyncio.sleep(2)


@kit.read(key="{key}")
async def leave(ctx: Context, key: str) -> None:
    os._exit(1)


def _validate(how: str) -> str:
    if how == "sleep":
        time.sleep(3600)
    elif how == "swallow":
        with contextlib.suppress(BaseException):
            time.sleep(3600)
    elif how == "backtrack":
        re.fullmatch(r"(a+)+b", "a" * 100)
    return how


@kit.write(key="{key}")
async def check(key: str, how: Annotated[str, AfterValidator(_validate)]) -> None:
    """Its validator hangs, on request."""
