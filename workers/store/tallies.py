"""Counting finished calls, so that a report need not read them.

One time in the ledger says how far the tallies go, and moves in the transaction that adds to them.
So any number of workers may do this, and be killed at any point.
"""

import asyncio
import time

from ...infra.ledger import Ledger

MIN_ROWS = 1000  # a report reads fewer than these as fast as their tallies
PAGE_ROWS = 20_000  # of each toolset, in one transaction
POLL_SECONDS = 0.05


async def tally(ledger: Ledger) -> None:
    sql = ledger.sql
    while found := await ledger.fetch(sql.tally_page_end, MIN_ROWS, PAGE_ROWS):
        ((until,),) = found
        await _outlast_archivers(ledger)
        began = time.monotonic()
        async with ledger.transaction() as db:
            since = await db.fetchval(sql.lock_tallies)
            if since is None or since >= until:
                return  # another worker is at it
            await db.execute(sql.tally, since, until)
            await db.execute(sql.merge_tallies, 2 * PAGE_ROWS)
        if not await ledger.fetch(sql.tally_page_end, PAGE_ROWS, PAGE_ROWS):
            return
        await asyncio.sleep(2 * (time.monotonic() - began))  # leave the database to the calls


async def _outlast_archivers(ledger: Ledger) -> None:
    """Rows that belong in the page may still be uncommitted. No later transaction can add one."""
    open = {row[0] for row in await ledger.fetch(ledger.sql.archivers)}
    while open:
        await asyncio.sleep(POLL_SECONDS)
        open &= {row[0] for row in await ledger.fetch(ledger.sql.archivers)}
