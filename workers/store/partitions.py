"""Kafka's group says which partitions a worker should own. The ledger says which it does."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from aiokafka.errors import TopicAuthorizationFailedError

from ...infra.errors import ToolrailError
from ...infra.kafka.connection import KAFKA_ERRORS, refused_by_acl
from ...infra.ledger import DB_ERRORS, Db, Ledger
from ...infra.retrying import retrying
from ..core.protocol import Partition

MEMBERSHIP_SECONDS = 0.2  # between looks at whether a fenced worker is still in its group


class Restore(Protocol):
    async def marked_epochs(self) -> dict[int, int]: ...

    async def run(self, epochs: dict[int, int]) -> None: ...


class Partitions:
    def __init__(
        self,
        ledger: Ledger,
        toolset: str,
        worker: int,
        restore: Restore,
        on_change: Callable[[dict[int, Partition]], None],
    ) -> None:
        self._ledger = ledger
        self._toolset = toolset
        self._worker = worker
        self._restore = restore
        self._on_change = on_change
        self._assigned: Collection[int] = ()
        self._topic_partitions = 1
        self._was_fenced = False
        self._given_up = 0  # how often
        self._incomplete = asyncio.Event()
        self.is_complete = False
        self.owned: dict[int, Partition] = {}  # replaced, never changed

    def assign(self, partitions: Collection[int], topic_partitions: int) -> None:
        """Partitions that stay are kept as they are, so that a rebalance doesn't touch them."""
        self._assigned, self._topic_partitions = partitions, topic_partitions
        self._was_fenced = False
        self._keep({number: each for number, each in self.owned.items() if self._is_mine(number)})

    def give_up(self, *, fenced: bool) -> None:
        """Any that is still assigned is then taken anew."""
        self._was_fenced |= fenced
        self._given_up += 1
        self._keep({})

    async def run(self, is_member: Callable[[], Awaitable[bool]]) -> None:
        while await self._incomplete.wait():
            # A worker that the group has expelled must not fight the new owner for ever.
            if self._was_fenced and self._assigned and not await is_member():
                await asyncio.sleep(MEMBERSHIP_SECONDS)
                continue
            self._was_fenced = False
            self._incomplete.clear()
            async for attempt in retrying(*DB_ERRORS, *KAFKA_ERRORS, what="take partitions"):
                with attempt:
                    await self._take()
            self.is_complete = not self._incomplete.is_set()

    def _keep(self, owned: dict[int, Partition]) -> None:
        self.owned, self.is_complete = owned, False
        self._incomplete.set()
        self._on_change(owned)

    def _is_mine(self, number: int) -> bool:
        """A topic that was made anew may have fewer partitions than the ledger."""
        return number % self._topic_partitions in self._assigned

    async def _take(self) -> None:
        try:
            while self._assigned:
                given_up, marked = self._given_up, await self._restore.marked_epochs()
                if (taken := await self._take_unless_behind(marked)) is None:
                    await self._restore.run(marked)
                elif given_up == self._given_up:  # or a loss may have been marked meanwhile
                    self.owned = self.owned | taken
                    return self._on_change(self.owned)
        except TopicAuthorizationFailedError as error:
            raise ToolrailError(refused_by_acl(error)) from error

    async def _take_unless_behind(self, marked: dict[int, int]) -> dict[int, Partition] | None:
        """Raise the epochs that are missing. Only then may their lanes and offsets be read."""
        sql, toolset = self._ledger.sql, self._toolset
        async with self._ledger.transaction() as db:
            routing = await db.fetchval(sql.routing, toolset)
            if routing is None:
                raise ToolrailError(
                    f"The ledger no longer knows {toolset}. Start the worker again."
                )
            # Before any epoch is raised, which would hide that it had gone back.
            if await is_behind(self._ledger, db, toolset, marked):
                return None
            count = max(routing, self._topic_partitions)
            missing = [n for n in range(count) if self._is_mine(n) and n not in self.owned]
            await db.execute(sql.add_partitions, toolset, count)
            rows = await db.fetch(sql.take_partitions, toolset, missing, self._worker)
        return {
            number: Partition(
                number=number,
                epoch=epoch,
                routing=routing,
                taken_at=time.monotonic(),
                next_offset=next_offset,
                appended_ms=appended_ms,
                has_backlog=True,
            )
            for number, epoch, next_offset, appended_ms in rows
            if self._is_mine(number)
        }


async def is_behind(ledger: Ledger, db: Db, toolset: str, marked: dict[int, int]) -> bool:
    """Whether partitions have had these epochs, and the ledger does not know."""
    marks = list(marked), list(marked.values())
    return bool(await db.fetchval(ledger.sql.is_behind, toolset, *marks))
