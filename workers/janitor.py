"""Slow chores: keeping the catalog current, and pruning the ledger."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..infra.errors import ToolrailError
from ..infra.kafka.connection import KAFKA_ERRORS
from ..infra.ledger import DB_ERRORS, Ledger
from .catalog import Catalog
from .reader import Reader

log = logging.getLogger("toolrail")

WATCH_SECONDS = 1
TOPICS_SECONDS = 5
REPUBLISH_SECONDS = 300  # mends a catalog that was lost, or written out of turn
PRUNE_SECONDS = 10
PRUNE_ROWS = 1000  # in one transaction


@dataclass(kw_only=True)
class Janitor:
    ledger: Ledger
    toolset: str
    worker: int
    catalog: Catalog
    reader: Reader
    keep_seconds: float
    _fleet: tuple[int, ...] = ()
    _republish_at: float = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as chores:
            chores.create_task(_every(WATCH_SECONDS, self._keep_catalog))
            chores.create_task(_every(TOPICS_SECONDS, self.catalog.ensure_topics))
            chores.create_task(_every(min(PRUNE_SECONDS, self.keep_seconds), self._prune))

    async def meet_fleet(self) -> tuple[int, ...]:
        """Tell the reader of other workers' tools, and give the live workers, newest last."""
        rows = await self.ledger.fetch(self.ledger.sql.live_workers, self.toolset)
        fleet = tuple(row["id"] for row in rows)
        if fleet != self._fleet:
            known = await self.ledger.fetch(self.ledger.sql.tools_of, self.toolset)
            offered = {tool for row in rows for tool in row["tools"]}
            self.reader.meet(offered, (row["spec"] for row in known))
        return fleet

    async def _keep_catalog(self) -> None:
        """The newest worker speaks for the toolset, so a deploy and a rollback both show."""
        fleet = await self.meet_fleet()
        if fleet != self._fleet or time.monotonic() > self._republish_at:
            if fleet[-1:] == (self.worker,):
                await self.catalog.publish()
            self._fleet, self._republish_at = fleet, time.monotonic() + REPUBLISH_SECONDS

    async def _prune(self) -> None:
        sql = self.ledger.sql
        await self.ledger.fetch(sql.prune_buckets, PRUNE_ROWS)
        while True:
            began = time.monotonic()
            rows = await self.ledger.fetch(sql.prune, self.toolset, self.keep_seconds, PRUNE_ROWS)
            if rows[0]["count"] < PRUNE_ROWS:
                return
            await asyncio.sleep(2 * (time.monotonic() - began))  # leave the database to the calls


async def _every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except (*DB_ERRORS, *KAFKA_ERRORS, ToolrailError) as error:
            log.debug("%s failed, and will be tried again: %r", chore.__name__, error)
