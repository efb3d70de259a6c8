"""Fetching the owned partitions' calls, from the offsets that the ledger names."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping

from aiokafka import ConsumerRecord, TopicPartition

from ...contracts.messages import Error
from ...infra.kafka.connection import KAFKA_ERRORS
from ...infra.retrying import retrying
from ...infra.telemetry import traces
from ..core.outcomes import Dead
from ..core.protocol import Fetch, Partition
from .gaps import Cursor, check_for_new_topic, find_backlogs, lost_before
from .group import ASK_SECONDS, Group
from .parse import Parser, Unread

POLL_MS = 100  # how soon a partition that was just taken is read
MAX_RECORDS = 500  # in one fetch
REPORT_SECONDS = 1
CHECK_SECONDS = 5

_TOO_OLD = Dead(
    Error(
        code="outcome_unknown",
        message="The call waited in Kafka for too long to tell whether it has run before. "
        "It was not run now. Do not send it again: a person must check.",
    ),
    may_have_applied=True,
)


class Consumer:
    def __init__(
        self,
        group: Group,
        parser: Parser,
        owned: Callable[[], Mapping[int, Partition]],
        retention_seconds: float,
    ) -> None:
        self._group = group
        self._parser = parser
        self._owned = owned
        self._retention_seconds = retention_seconds
        self._cursors: dict[int, Cursor] = {}
        self._rebalances = 0
        self._check_at = 0.0
        self.is_failing = False

    async def run(self, hand_over: Callable[[list[Fetch]], Awaitable[None]]) -> None:
        while True:
            # Any codec's error too, which has dropped the other partitions' records.
            async for attempt in retrying(Exception, what=f"read {self._group.topic}"):
                with attempt:
                    await self._run_until_recovered(hand_over)

    async def report_offsets(self) -> None:
        """The group's offsets are only for dashboards: nothing here depends on them."""
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            news = {
                cursor: offset
                for cursor in self._cursors.values()
                if cursor.is_set and (offset := cursor.partition.next_offset) != cursor.reported
            }
            with contextlib.suppress(*KAFKA_ERRORS):
                async with asyncio.timeout(ASK_SECONDS):
                    if news:
                        await self._group.consumer.commit({c.name: n for c, n in news.items()})
                for cursor, offset in news.items():
                    cursor.reported = offset

    async def _run_until_recovered(
        self, hand_over: Callable[[list[Fetch]], Awaitable[None]]
    ) -> None:
        """Returns after the first fetch that follows a failure, so that the waits start afresh."""
        was_failing = False
        while not was_failing:
            was_failing = self.is_failing
            try:
                fetches = await self._fetch()
            except Exception:
                self.is_failing = True
                raise
            self.is_failing = False
            if fetches:
                await hand_over(fetches)

    async def _fetch(self) -> list[Fetch]:
        await self._set_cursors()
        fetched = await self._group.consumer.getmany(timeout_ms=POLL_MS, max_records=MAX_RECORDS)
        if self._group.rebalances != self._rebalances:
            return []
        parts = [
            (cursor, records, await lost_before(self._group.consumer, cursor, records[0].offset))
            for name, records in fetched.items()
            if (cursor := self._cursors.get(name.partition)) and cursor.is_set
        ]
        caught_up = await self._caught_up()
        arrivals = iter(await self._parser.read([_unread(r) for part in parts for r in part[1]]))
        horizon_ms = (time.time() - self._retention_seconds) * 1000
        fetches = []
        # No cursor moves before this, since an error above would lose all the records in hand.
        for cursor, records, lost in parts:
            partition, mine = cursor.partition, []
            for record, arrival in zip(records, arrivals, strict=False):
                if 0 <= record.timestamp < horizon_ms:  # its id may have been pruned
                    arrival.refusal = _TOO_OLD
                arrival.sent_at = record.timestamp / 1000
                arrival.call.trace = traces.stored(record.headers) if record.headers else None
                mine.append(arrival)
            cursor.offset = records[-1].offset + 1
            partition.appended_ms = max(partition.appended_ms, *(r.timestamp for r in records))
            fetches.append(Fetch(partition, mine, cursor.offset, partition.appended_ms, lost))
        for partition in caught_up:
            partition.has_backlog = False
        return fetches

    async def _caught_up(self) -> list[Partition]:
        """By the consumer's own position, which has passed any transaction's marker."""
        consumer = self._group.consumer
        behind = [c for c in self._cursors.values() if c.is_set and c.partition.has_backlog]
        if not behind:
            return []
        async with asyncio.timeout(ASK_SECONDS):
            return [c.partition for c in behind if await consumer.position(c.name) >= c.backlog_end]

    async def _set_cursors(self) -> None:
        """Read the partitions that are owned, each from its place, and pause the others."""
        group, consumer = self._group, self._group.consumer
        if self.is_failing or group.rebalances != self._rebalances:
            self._rebalances = group.rebalances
            for cursor in self._cursors.values():
                cursor.is_set, cursor.reported = False, None
        self._cursors = {n: self._cursor(each) for n, each in self._owned().items()}
        if time.monotonic() > self._check_at:
            self._check_at = time.monotonic() + CHECK_SECONDS
            await check_for_new_topic(consumer, [c for c in self._cursors.values() if c.is_set])
        is_set = {cursor.name for cursor in self._cursors.values() if cursor.is_set}
        if not (unset := consumer.assignment() - is_set):
            return
        consumer.pause(*unset)
        ready = [cursor for cursor in self._cursors.values() if cursor.name in unset]
        await check_for_new_topic(consumer, ready)
        await find_backlogs(consumer, [cursor for cursor in ready if cursor.partition.has_backlog])
        if not group.is_rebalancing and group.rebalances == self._rebalances:
            for cursor in ready:
                consumer.seek(cursor.name, cursor.offset)
                consumer.resume(cursor.name)
                cursor.is_set = True

    def _cursor(self, partition: Partition) -> Cursor:
        cursor = self._cursors.get(partition.number)
        if cursor and cursor.partition is partition:
            return cursor
        name = TopicPartition(self._group.topic, partition.number)
        return Cursor(partition, name, partition.next_offset or 0)


def _unread(record: ConsumerRecord) -> Unread:
    stand_in = f"record-{record.partition}-{record.offset}-{record.timestamp}"
    return Unread(record.value or b"", record.partition, stand_in)
