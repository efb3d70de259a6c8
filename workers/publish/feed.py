"""A toolset's results in order, for those who follow it. Its topic's being there says that any do.

Whoever sends begins with the lowest sequence number that is left. So several workers may send at
once, and a reader who skips every number that is not above its last gets each result once.
"""

import asyncio
import time

from ...contracts.keys import partition_for
from ...contracts.results import encode
from ...contracts.sensitive.kept import for_senders
from ...infra.errors import Unreachable
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.kafka.topics import look_up
from ...infra.ledger import Ledger, Row
from ...infra.settings import Settings
from ..core.call import answerable

PAGE_RESULTS, PAGE_BYTES = 1000, 4 * 1024 * 1024
MOST_MISSES = 60  # of the topic in a row. A broker that has just started may not list it yet.
HIDDEN_SECONDS = 60  # between looks that an ACL refuses, each of which the broker logs


class Feed:
    def __init__(self, ledger: Ledger, kafka: Connection, settings: Settings, toolset: str) -> None:
        self._ledger, self._kafka, self._settings = ledger, kafka, settings
        self._toolset, self._topic = toolset, Names(settings.namespace).feed(toolset)
        self._partitions, self._look_at = 0, 0.0
        self._misses, self._has_greeted = 0, False
        self._sender: Connection | None = None  # one that keeps the order through failures
        self._turn = asyncio.Lock()

    @property
    def is_followed(self) -> bool:
        return self._partitions > 0

    async def look_for_topic(self) -> None:
        ledger, sql = self._ledger, self._ledger.sql
        if time.monotonic() >= self._look_at:
            counts, hidden = await look_up(self._kafka, [self._topic])
            self._partitions = counts.get(self._topic, 0)
            self._look_at = time.monotonic() + HIDDEN_SECONDS * bool(hidden)
        if self._partitions:
            self._misses = 0
            if not await ledger.fetch(sql.has_followers, self._toolset):
                await ledger.fetch(sql.follow, self._toolset)
                self._has_greeted = False
        else:
            self._misses, self._has_greeted = self._misses + 1, False
        if self._misses == MOST_MISSES:
            await ledger.fetch(sql.unfollow, self._toolset)

    async def send_all(self) -> None:
        async with self._turn:
            if self.is_followed and not self._has_greeted:  # a new follower waits for this
                await self._send([Record(self._topic, 0, b"", b"")])
                self._has_greeted = True
            while self.is_followed and (page := await self._next_page()):
                await self._send([self._record(row) for row in page])
                await self._ledger.fetch(self._ledger.sql.delete_fed, [row[0] for row in page])

    async def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            await sender.stop()

    async def _next_page(self) -> list[Row]:
        sql = self._ledger.sql
        async with self._ledger.transaction() as db:
            if not (first := await db.fetchrow(sql.first_of_feed, self._toolset)):
                return []
            if first["sequence"] is None:
                await db.execute(sql.lock_name, self._topic)
                await db.execute(sql.sequence_feed, self._toolset, PAGE_RESULTS)
            return await db.fetch(sql.feed_page, self._toolset, PAGE_RESULTS, PAGE_BYTES)

    def _record(self, row: Row) -> Record:
        sent = answerable(row["record"] or b"")
        more = {name: getattr(sent, name) for name in ("principal", "run_id", "metadata") if sent}
        result = for_senders(row["result"])
        value = b"%b,%b" % (result[:-1], encode(more | {"sequence": row["sequence"]})[1:])
        partition = partition_for(row["key"].decode(), self._partitions or 1)
        return Record(self._topic, partition, row["key"], value)

    async def _send(self, records: list[Record]) -> None:
        try:
            if not self._sender:
                self._sender = Connection(self._settings, ordered=True)
                await self._sender.start()
            if error := next(filter(None, await self._sender.send(records)), None):
                raise Unreachable(f"Can't publish to {self._topic}: {error!r}")
        except BaseException:
            await self.close()
            raise
