"""Marks: how far the ledger has come, kept in Kafka, where a restore does not reach.

A worker that has done anything raises its partitions' epochs, and publishes one of them. A ledger
with a lower epoch than a published one has lost commits.
"""

import math
import time
from collections.abc import AsyncIterator, Collection, Iterable

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from pydantic import BaseModel

from ..infra.kafka.connection import Connection
from ..infra.kafka.names import Names
from ..infra.kafka.ranges import bounds, open_reader, read_range
from ..infra.kafka.sending import Record
from ..infra.ledger import Db, Ledger
from ..infra.ledger.session import Session
from .entry import Entry
from .ownership import Owned
from .publisher import DUE_SECONDS, Parcel, keep_due

MARK_SECONDS = 0.2  # between the marks of a busy worker. Each costs a commit and a send.
QUIET_SECONDS = 0.05  # the first work after a longer pause is marked at once
LATEST_MARKS = 500  # enough to hold the last of every worker that was busy


class Mark(BaseModel):
    partition: int
    epoch: int
    worker: int
    revision: int = 0  # of a replayed write that has started, whose ident is the record's key


class Marks:
    """Those that one worker writes."""

    def __init__(self, ledger: Ledger, toolset: str, worker: int) -> None:
        self._ledger = ledger
        self._toolset = toolset
        self._worker = worker
        self._topic = Names(ledger.namespace).marks(toolset)
        self.written: dict[int, int] = {}  # epochs, whether or not Kafka has them yet
        self._unmarked: Collection[Owned] = ()
        self._replays: dict[bytes, int] = {}
        self._rest_until = self._noted_at = 0.0

    @property
    def is_owed(self) -> bool:
        return bool(self._unmarked)

    @property
    def next_at(self) -> float:
        """When `write` is due."""
        return (0 if self._replays else self._rest_until) if self._unmarked else math.inf

    def note(self, owned: dict[int, Owned], started: Iterable[Entry] = ()) -> None:
        """Something was committed in these partitions."""
        now = time.monotonic()
        if now > self._noted_at + QUIET_SECONDS:
            self._rest_until = now
        self._unmarked, self._noted_at = owned.values() or self._unmarked, now
        self._replays.update((e.ident, e.revision) for e in started if e.revision and e.writes)

    async def write(self, session: Session) -> list[Parcel]:
        noted = self._unmarked
        unmarked, parcels = {each.number: each for each in noted}, []
        async with session.transaction() as db:
            epochs = [each.epoch for each in unmarked.values()]
            rows = await db.fetch(self._ledger.sql.raise_epochs, self._toolset, epochs)
            if rows:
                records = self._records(*min(map(tuple, rows)))
                parcels = await keep_due(self._ledger, db, records, DUE_SECONDS)
        for number, epoch in rows:
            unmarked[number].epoch = self.written[number] = epoch
        self._rest_until = time.monotonic() + MARK_SECONDS
        if self._unmarked is noted:
            self._unmarked = ()
        if rows:
            self._replays.clear()
        return parcels

    def _records(self, partition: int, epoch: int) -> list[Record]:
        revisions = {b"%d" % partition: 0}
        revisions |= {ident.hex().encode(): revision for ident, revision in self._replays.items()}
        marks = {
            key: Mark(partition=partition, epoch=epoch, worker=self._worker, revision=revision)
            for key, revision in revisions.items()
        }
        return [Record(self._topic, 0, k, m.model_dump_json().encode()) for k, m in marks.items()]


class MarkReader:
    def __init__(self, ledger: Ledger, kafka: Connection, toolset: str) -> None:
        self._ledger = ledger
        self._kafka = kafka
        self._toolset = toolset
        self._topic = Names(ledger.namespace).marks(toolset)
        self._consumer: AIOKafkaConsumer | None = None

    async def latest(self) -> dict[int, int]:
        """For some partitions, an epoch that the ledger has surely had."""
        epochs: dict[int, int] = {}
        async for _, mark in self.read(LATEST_MARKS):
            epochs[mark.partition] = max(mark.epoch, epochs.get(mark.partition, 0))
        return epochs

    async def is_behind(self, db: Db, epochs: dict[int, int]) -> bool:
        marks = list(epochs), list(epochs.values())
        return bool(await db.fetchval(self._ledger.sql.is_behind, self._toolset, *marks))

    async def read(self, most: int | None = None) -> AsyncIterator[tuple[ConsumerRecord, Mark]]:
        """The marks that Kafka has, or so many of the last."""
        self._consumer = self._consumer or await open_reader(self._kafka, {self._topic: 1})
        ((partition, offsets),) = (await bounds(self._consumer)).items()
        start = max(offsets.start, offsets.stop - most) if most else offsets.start
        async for records in read_range(self._consumer, partition, start, offsets.stop):
            for record in records:
                yield record, Mark.model_validate_json(record.value)
