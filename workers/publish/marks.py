"""Marks in Kafka, where a restore of the ledger does not reach. core/marks.py says when."""

import asyncio
from collections.abc import AsyncIterator

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from pydantic import BaseModel

from ...infra.kafka.connection import KAFKA_ERRORS, Connection
from ...infra.kafka.ranges import bounds, open_reader, read_range
from ...infra.kafka.sending import Record
from ...infra.retrying import retrying
from ..core.protocol import Mark

# No epoch comes so far by counting, and catching up after a restore skips twice as far.
PAST_ANY_EPOCH = 2**35
LATEST_MARKS = 500  # enough to hold the last of every worker that was busy


class StoredMark(BaseModel):
    partition: int
    epoch: int
    worker: int
    revision: int = 0  # of a replayed write that has started, whose hash is the record's key


class MarkWriter:
    def __init__(self, kafka: Connection, topic: str, worker: int) -> None:
        self._kafka = kafka
        self._topic = topic
        self._worker = worker
        self._unsent: dict[bytes, Record] = {}
        self._has_unsent = asyncio.Event()
        self.epochs: dict[int, int] = {}  # whether or not Kafka has them yet

    @property
    def is_idle(self) -> bool:
        return not self._unsent

    def write(self, mark: Mark) -> None:
        partition, epoch, replays = mark
        self.epochs[partition] = max(epoch, self.epochs.get(partition, 0))
        revisions = {b"%d" % partition: 0}
        revisions |= {call.call_hash.hex().encode(): call.revision for call in replays}
        for key, revision in revisions.items():
            value = StoredMark(
                partition=partition, epoch=epoch, worker=self._worker, revision=revision
            )
            self._unsent[key] = Record(self._topic, 0, key, value.model_dump_json().encode())
        self._has_unsent.set()

    def report_loss(self, epoch: int) -> None:
        """The ledger has lost commits that came after this epoch's mark, and before the next."""
        self.write(Mark(0, epoch + PAST_ANY_EPOCH, []))

    async def run(self) -> None:
        while await self._has_unsent.wait():
            async for attempt in retrying(*KAFKA_ERRORS, what=f"publish to {self._topic}"):
                with attempt:
                    await self._send()

    async def _send(self) -> None:
        self._has_unsent.clear()
        records = list(self._unsent.values())
        if error := next(filter(None, await self._kafka.send(records)), None):
            raise ConnectionError(repr(error))
        for record in records:
            if self._unsent[record.key] is record:
                del self._unsent[record.key]


class MarkReader:
    def __init__(self, kafka: Connection, topic: str) -> None:
        self._kafka = kafka
        self._topic = topic
        self._consumer: AIOKafkaConsumer | None = None

    async def latest(self) -> dict[int, int]:
        """For some partitions, an epoch that the ledger has surely had."""
        epochs: dict[int, int] = {}
        async for _, mark in self.read(LATEST_MARKS):
            epochs[mark.partition] = max(mark.epoch, epochs.get(mark.partition, 0))
        return epochs

    async def read(
        self, most: int | None = None
    ) -> AsyncIterator[tuple[ConsumerRecord, StoredMark]]:
        """The marks that Kafka has, or so many of the last."""
        self._consumer = self._consumer or await open_reader(self._kafka, {self._topic: 1})
        ((partition, offsets),) = (await bounds(self._consumer)).items()
        start = max(offsets.start, offsets.stop - most) if most else offsets.start
        async for records in read_range(self._consumer, partition, start, offsets.stop):
            for record in records:
                yield record, StoredMark.model_validate_json(record.value)
