"""Dropping old history."""

import asyncio
import time

from ...infra.ledger import Ledger

PAGE_ROWS = 1000  # in one transaction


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
