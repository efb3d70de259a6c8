"""Sending records to Kafka, and keeping them due in the ledger until it has them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..contracts.keys import partition_for
from ..infra.kafka.connection import KAFKA_ERRORS, Connection
from ..infra.kafka.names import Names
from ..infra.kafka.sending import Record
from ..infra.kafka.topics import partition_counts
from ..infra.ledger import DB_ERRORS, Db, Ledger

log = logging.getLogger("toolrail")

DUE_SECONDS = 3  # after which any worker sends a parcel again
LINGER_SECONDS = 0.02  # the most that a result waits for others, while its lane is worked off
TIDY_SECONDS = 0.25
POLL_SECONDS = 1
PARCEL_BYTES = 1024 * 1024
MAX_SENDING_BYTES = 32 * PARCEL_BYTES  # in an outage the rest waits in the ledger
MAX_TAKEN_PARCELS = 16
RECORD_OVERHEAD_BYTES = 1024  # what a record that is under way costs beside its value


class Parcel(NamedTuple):
    id: int
    records: list[Record]


class Publisher:
    def __init__(self, ledger: Ledger, kafka: Connection, names: Names) -> None:
        self._ledger = ledger
        self._kafka = kafka
        self._names = names
        self._counts: dict[str, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._sending: set[int] = set()
        self._sending_bytes = 0
        self._delivered: list[int] = []
        self._failing = False
        self._gathered: list[Parcel] = []
        self._timer: asyncio.TimerHandle | None = None
        self._sent_at = 0.0
        self.on_decision: Callable[[], None] = lambda: None

    @property
    def is_idle(self) -> bool:
        return not (self._gathered or self._sending or self._delivered)

    async def keep_due(self, db: Db, records: list[Record]) -> list[Parcel]:
        """Store records in the caller's transaction. Send them only once it has committed."""
        return await keep_due(self._ledger, db, records, DUE_SECONDS)

    def send_due(self, parcels: list[Parcel], *, more_soon: bool = False) -> None:
        """With `more_soon` they may wait for others, since a send costs as much as a turn."""
        if not parcels:
            return
        self._gathered += parcels
        loop = asyncio.get_running_loop()
        if not more_soon or loop.time() >= self._sent_at + LINGER_SECONDS:
            self._flush()
        elif not self._timer:
            self._timer = loop.call_at(self._sent_at + LINGER_SECONDS, self._flush)

    def send(self, records: list[Record], parcel: int | None = None) -> None:
        """Begin to send. What is in no parcel is sent at best once."""
        if records and self._sending_bytes < MAX_SENDING_BYTES:
            size = sum(map(_size, records))
            self._sending_bytes += size
            if parcel:
                self._sending.add(parcel)
            task = asyncio.create_task(self._deliver(records, parcel, size))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        parcels, self._gathered, self._timer = self._gathered, [], None
        self._sent_at = asyncio.get_running_loop().time()
        for parcel in parcels:
            self.send(parcel.records, parcel.id)

    async def run(self) -> None:
        poll_at = 0.0
        try:
            while True:
                with contextlib.suppress(*DB_ERRORS):  # the writer reports an outage
                    await self.tidy()
                    if time.monotonic() >= poll_at and not await self._take_due():
                        poll_at = time.monotonic() + POLL_SECONDS
                await asyncio.sleep(TIDY_SECONDS if poll_at > time.monotonic() else 0.05)
        finally:
            if self._timer:
                self._timer.cancel()
            for task in self._tasks:
                task.cancel()

    async def tidy(self) -> None:
        if ids := self._delivered[:]:
            await self._ledger.fetch(self._ledger.sql.delete_parcels, ids)
            deleted = set(ids)
            self._delivered = [id for id in self._delivered if id not in deleted]

    async def _take_due(self) -> bool:
        """Send what others, or an outage, left unsent. Says whether there may be more."""
        if self._sending_bytes > MAX_SENDING_BYTES // 2:
            return False
        most = 1 if self._failing else MAX_TAKEN_PARCELS
        mine = [*self._sending, *self._delivered]
        rows = await self._ledger.fetch(self._ledger.sql.take_due_parcels, DUE_SECONDS, mine, most)
        for id, *columns in rows:
            records = list(map(Record, *columns))
            self.send(records, id)
            if any(record.topic.startswith(self._names.results) for record in records):
                self.on_decision()  # an operator's comes this way, and not through a turn
        return len(rows) == most

    async def _deliver(self, records: list[Record], parcel: int | None, size: int) -> None:
        try:
            refused = await self._refused(records)
            if parcel and not refused:
                self._delivered.append(parcel)
            elif parcel and len(refused) < len(records):
                columns = _columns(refused)
                with contextlib.suppress(*DB_ERRORS):
                    await self._ledger.fetch(self._ledger.sql.keep_in_parcel, parcel, *columns)
        finally:
            self._sending_bytes -= size
            self._sending.discard(parcel or 0)

    async def _refused(self, records: list[Record]) -> list[Record]:
        """Send, and give the records that Kafka has not acknowledged."""
        failures: list[tuple[Record, BaseException]]
        counts = self._counts
        try:
            if any(r.partition >= counts.get(r.topic, -1) for r in records):
                # Of them all, since another send that fails meanwhile forgets its topics.
                topics = {r.topic for r in records} | {self._names.results}
                counts = await partition_counts(self._kafka, topics)
                self._counts.update(counts)
        except KAFKA_ERRORS as error:
            failures = [(record, error) for record in records]
        else:
            sent = [(each, to) for each in records if (to := self._addressed(each, counts))]
            errors = await self._kafka.send(to for _, to in sent)
            failures = [(r, error) for (r, _), error in zip(sent, errors, strict=True) if error]
        if failures and not self._failing:
            record, cause = failures[0]
            log.warning("can't publish to %s, and will try again: %r", record.topic, cause)
        self._failing = bool(failures)
        for record, _ in failures:
            self._counts.pop(record.topic, None)
        return [record for record, _ in failures]

    def _addressed(self, record: Record, counts: dict[str, int]) -> Record | None:
        """A private topic or a partition that does not exist falls back to the shared, by id."""
        topic = record.topic
        if topic not in counts:
            if topic.startswith(self._names.notices):
                return None
            if self._names.is_private(topic):
                topic = self._names.results
        count = counts.get(topic, 1)
        if 0 <= record.partition < count:
            return record if topic is record.topic else record._replace(topic=topic)
        return record._replace(topic=topic, partition=partition_for(record.key.decode(), count))


async def keep_due(ledger: Ledger, db: Db, records: list[Record], seconds: float) -> list[Parcel]:
    """Put records in the outbox, for any worker to send after so many seconds."""
    return [
        Parcel(await db.fetchval(ledger.sql.add_parcel, seconds, *_columns(part)), part)
        for part in _split(records)
    ]


def _columns(records: list[Record]) -> list[tuple[object, ...]]:
    return list(zip(*records, strict=True))[:4]  # all but the headers


def _size(record: Record) -> int:
    return len(record.value or b"") + RECORD_OVERHEAD_BYTES


def _split(records: list[Record]) -> Iterator[list[Record]]:
    part: list[Record] = []
    size = 0
    for record in records:
        if part and size + _size(record) > PARCEL_BYTES:
            yield part
            part, size = [], 0
        part.append(record)
        size += _size(record)
    if part:
        yield part
