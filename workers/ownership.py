"""Kafka's group says which partitions a worker should own. The ledger says which it does."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import asyncpg
from aiokafka.errors import TopicAuthorizationFailedError

from ..infra.errors import ToolrailError
from ..infra.kafka.connection import KAFKA_ERRORS, refused_by_acl
from ..infra.ledger import DB_ERRORS, Ledger

if TYPE_CHECKING:
    from .recovery import Recovery

log = logging.getLogger("toolrail")

RETRY_SECONDS = 0.2


@dataclass(slots=True, eq=False, kw_only=True)
class Owned:
    """One spell of owning a partition. Whatever was read in an earlier spell is void."""

    number: int
    epoch: int
    routing: int  # the count over which keys are hashed; changing it raises every epoch
    admitted: int | None  # the ledger's next offset
    fetched: int | None  # the next offset to hand to the writer
    appended_ms: int  # the latest time on the records before `fetched`
    sweep_from: bytes | None = b""  # None once all the lanes that were left behind are found
    taken_at: float = field(default_factory=time.monotonic)


class _Behind(Exception):
    """The ledger has lost commits."""


class Ownership:
    def __init__(self, ledger: Ledger, toolset: str, worker: int, recovery: "Recovery") -> None:
        self._ledger = ledger
        self._recovery = recovery
        self._toolset = toolset
        self._worker = worker
        self._assigned: Collection[int] = ()
        self._topic_partitions = 1
        self._fenced = False
        self._incomplete = asyncio.Event()
        self.complete = asyncio.Event()
        self.owned: dict[int, Owned] = {}  # replaced, never changed
        self.on_change: Callable[[], None] = lambda: None

    def assign(self, partitions: Collection[int], topic_partitions: int) -> None:
        """Partitions that stay are kept as they are, so that a rebalance doesn't touch them."""
        self._assigned, self._topic_partitions, self._fenced = partitions, topic_partitions, False
        self.lose([each for each in self.owned.values() if not self._is_mine(each.number)])

    def lose(self, lost: Iterable[Owned], *, fenced: bool = False) -> None:
        """Give these up. Any that is still assigned is then taken anew."""
        lost = set(lost)
        self._fenced |= fenced and any(each in lost for each in self.owned.values())
        self.owned = {number: each for number, each in self.owned.items() if each not in lost}
        self.complete.clear()
        self._incomplete.set()
        self.on_change()

    async def run(self, is_member: Callable[[], Awaitable[bool]]) -> None:
        contested = False
        while await self._incomplete.wait():
            # A worker that the group has evicted must not fight the new owner for ever.
            if self._fenced and self._assigned and not await is_member():
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self._fenced = False
            self._incomplete.clear()
            try:
                contested = bool(self._assigned) and await self._take(wait=contested)
            except TopicAuthorizationFailedError as error:
                raise ToolrailError(refused_by_acl(error)) from error
            except (*DB_ERRORS, *KAFKA_ERRORS) as error:
                if not isinstance(error, asyncpg.LockNotAvailableError):
                    await asyncio.sleep(RETRY_SECONDS)
                log.debug("can't take partitions yet: %r", error)
                contested = False
                self._incomplete.set()
            if contested:
                self._incomplete.set()
            elif not self._incomplete.is_set():
                self.complete.set()

    def _is_mine(self, number: int) -> bool:
        """A topic that was made anew may have fewer partitions than the ledger."""
        return number % self._topic_partitions in self._assigned

    async def _take(self, *, wait: bool) -> bool:
        """Raise the epochs that are missing, and say whether any is left for another try."""
        marked = await self._recovery.marked_epochs()
        with contextlib.suppress(_Behind):
            return await self._take_unless_behind(marked, wait=wait)
        await self._recovery.run(marked)
        return True

    async def _take_unless_behind(self, marked: dict[int, int], *, wait: bool) -> bool:
        sql, toolset = self._ledger.sql, self._toolset
        async with self._ledger.transaction() as db:
            await db.execute(sql.brief_locks)
            routing = await db.fetchval(sql.routing, toolset)
            if routing is None:
                raise ToolrailError(
                    f"The ledger no longer knows {toolset}. Start the worker again."
                )
            # Before any epoch is raised, which would hide that it had gone back.
            if await self._recovery.marks.is_behind(db, marked):
                raise _Behind
            count = max(routing, self._topic_partitions)
            missing = [n for n in range(count) if self._is_mine(n) and n not in self.owned]
            await db.execute(sql.add_partitions, toolset, count)
            if wait and missing:
                await db.execute(sql.await_partition, toolset, random.choice(missing))
            rows = await db.fetch(sql.take_if_free, toolset, missing, self._worker)
        self.owned = self.owned | {
            row["number"]: Owned(
                number=row["number"],
                epoch=row["epoch"],
                routing=routing,
                admitted=row["next_offset"],
                fetched=row["next_offset"],
                appended_ms=row["appended_ms"],
            )
            for row in rows
            if self._is_mine(row["number"])
        }
        self.on_change()
        return len(rows) < len(missing)
