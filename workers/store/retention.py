"""Dropping old history."""

import asyncio
import json
import time

from ...infra.ledger import Ledger

PAGE_ROWS = 1000  # in one transaction


async def prune_toolsets(ledger: Ledger, *, served: bool) -> None:
    """Those with no worker, or with `served` all, each as its last worker would have."""
    for name, keep_seconds, has_workers, specs in await ledger.fetch(ledger.sql.toolset_retentions):
        if keep_seconds is None and specs:  # 0.1.0 noted only the memory of ids, the larger part
            keep_seconds = 2 * max(json.loads(spec)["id_memory_seconds"] for spec in specs)
        if keep_seconds and (served or not has_workers):
            await prune(ledger, name, keep_seconds)


async def prune(ledger: Ledger, toolset: str, keep_seconds: float) -> None:
    sql = ledger.sql
    await ledger.fetch(sql.prune_buckets, PAGE_ROWS)
    await ledger.fetch(sql.prune_batches)
    await ledger.fetch(sql.prune_loans, toolset)
    await ledger.fetch(sql.prune_tallies, toolset, keep_seconds, 10 * PAGE_ROWS)
    while True:
        began = time.monotonic()
        async with ledger.transaction() as db:
            # Locked first, so that the next statement sees every resend that has found one.
            oldest = await db.fetch(sql.lock_oldest, toolset, keep_seconds, PAGE_ROWS)
            count = oldest and await db.fetchval(sql.prune, toolset, [row[0] for row in oldest])
        if len(oldest) < PAGE_ROWS or not count:
            return
        await asyncio.sleep(2 * (time.monotonic() - began))  # leave the database to the calls
