"""Bringing a ledger up to the numbered files of migrations/.

A file that begins with `-- repeat` is a query that copies a page of rows. It gives the share that
is done, and is run until that is 1. Each full page is committed with all that came before it, so a
small ledger is migrated in one transaction, and a large one goes on from where it was interrupted.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import asyncpg

from ..errors import ToolrailError
from .database import Db, Ledger, Row

log = logging.getLogger("toolrail")

PAGE_ROWS = 5000
LOCK_SECONDS = 5.0  # whoever else needs a table queues behind a migration that waits for it
LEASE_POLL_SECONDS = 0.2
REPORT_SECONDS = 5


@cache
def migrations() -> dict[int, str]:
    found = files(__package__).joinpath("migrations").iterdir()
    return dict(sorted((int(file.name.partition("_")[0]), file.read_text()) for file in found))


async def version(ledger: Ledger, db: Db) -> int:
    """The number of the last migration that was applied, or 0. Raises if it shuts this code out."""
    if not await db.fetchval(ledger.sql.table_exists, f"{ledger.schema}.migrations"):
        return 0
    ((number, oldest_reader),) = await db.fetch(ledger.sql.schema_version)
    if oldest_reader > max(migrations()):
        raise ToolrailError(
            f"The ledger in schema {ledger.schema} needs a later toolrail. Upgrade."
        )
    return int(number)


async def migrate(
    ledger: Ledger, *, create: bool, report: Callable[[str], object] = log.warning
) -> None:
    """Apply what is missing, unless a worker runs. A ledger newer than this code is left."""
    with ledger.explained():
        async with ledger.transaction() as db:
            if await version(ledger, db) >= max(migrations()):
                return
        if not create:
            raise ToolrailError(
                f"The ledger in schema {ledger.schema} is missing or out of date, and creating is "
                "turned off. Run `toolrail migrate`."
            )
        own = await ledger.connect("migrate")  # a step may outlast the ledger's time-out
        try:
            await _Migration(ledger, own, report).run()
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            raise ToolrailError(
                f"Can't migrate the ledger in schema {ledger.schema}: another session, such as a "
                "backup or a frozen worker, holds a lock on it. Let that end, and try again."
            ) from None
        finally:
            own.terminate()


class _Migration:
    def __init__(self, ledger: Ledger, db: Db, report: Callable[[str], object]) -> None:
        self._ledger, self._sql, self._db = ledger, ledger.sql, db
        self._report, self._report_at = report, 0.0
        self._first_leases: list[Row] = []

    async def run(self) -> None:
        """Several processes may take steps by turns, so each step finds out afresh what is left."""
        db, sql, ledger = self._db, self._sql, self._ledger
        while True:
            await db.execute(f"{sql.begin}; {ledger.settings}; {sql.no_time_limits}")
            await db.execute(sql.lock_name, ledger.namespace)
            await db.execute(sql.limit_lock_waits, f"{LOCK_SECONDS}s")
            applied = await version(ledger, db)
            if applied >= max(migrations()):
                return
            leases = await self._leases() if applied else []
            share = 0 if leases else await self._apply_after(applied)
            await db.execute(sql.commit)
            if share == 1:
                return
            if leases:
                await self._wait_out(leases)
            else:
                self._tell(f"Migrating the ledger: {int(share * 100)}% of the calls are copied.")

    async def _leases(self) -> list[Row]:
        """If there are none, none can be taken until the commit. A live worker is not held up."""
        if leases := await self._db.fetch(self._sql.live_leases):
            return leases
        await self._db.execute(self._sql.lock_leases)
        return await self._db.fetch(self._sql.live_leases)

    async def _wait_out(self, leases: list[Row]) -> None:
        """A lease that is not renewed was left by a worker that was killed."""
        self._first_leases = self._first_leases or leases
        known = {(each["id"], each["expires_at"]) for each in self._first_leases}
        for each in leases:
            if (each["id"], each["expires_at"]) not in known:
                raise ToolrailError(
                    f"Can't migrate the ledger in schema {self._ledger.schema} while a worker of "
                    f"an earlier release runs: pid {each['pid']} on {each['host']} serves "
                    f"{each['toolset']}. Nothing was changed. Stop all workers, and try again. "
                    "Calls wait in Kafka meanwhile."
                )
        seconds = max(each["seconds"] for each in leases)
        self._tell(f"Waiting {seconds:.0f} s for the workers' leases to end, before migrating.")
        await asyncio.sleep(LEASE_POLL_SECONDS)

    async def _apply_after(self, applied: int) -> float:
        """Go on to the end, and give 1, or to a full page, and give the share that is copied."""
        db, sql, schema = self._db, self._sql, self._ledger.schema
        # CREATE SCHEMA IF NOT EXISTS takes a right that the schema's owner may not have.
        if not await db.fetchval(sql.schema_exists, schema):
            await db.execute(sql.create_schema)
        for number in range(applied + 1, max(migrations()) + 1):
            script = migrations()[number].replace("{schema}", schema)
            if not script.startswith("-- repeat"):
                await db.execute(script)
            elif (share := float(await db.fetchval(script, PAGE_ROWS))) < 1:
                return share
            await db.execute(sql.note_migration, number)
        await db.execute(sql.functions)
        return 1

    def _tell(self, news: str) -> None:
        if time.monotonic() >= self._report_at:
            self._report_at = time.monotonic() + REPORT_SECONDS
            self._report(news)
