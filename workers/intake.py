"""Fetching calls from Kafka, from the offsets that the ledger names."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from ..infra.kafka.connection import KAFKA_ERRORS, Connection
from ..infra.kafka.headers import tolerate_broken_names
from ..infra.kafka.names import Names
from ..infra.settings import WorkerSettings
from ..infra.telemetry import traces
from .admission import Batch
from .lease import Lease
from .ownership import Owned, Ownership
from .reader import Reader
from .turn import MAX_ARRIVALS

log = logging.getLogger("toolrail")

POLL_MS = 100  # how soon a partition that was just taken is read
ASK_SECONDS = 3  # for one question to the broker
COMMIT_SECONDS = 1
AUDIT_SECONDS = 5
PROBE_SECONDS = 1
LEASE_CHECK_SECONDS = 0.25
FETCH_BYTES = 128 * 1024  # from one partition, so that a flood delays the others by little


class Intake(ConsumerRebalanceListener):  # type: ignore[misc]
    """The group's offsets are only for dashboards: nothing here depends on them."""

    def __init__(
        self, toolset: str, settings: WorkerSettings, reader: Reader, ownership: Ownership
    ) -> None:
        names = Names(settings.namespace)
        self._topic, self._group = names.calls(toolset), names.group(toolset)
        self._settings = settings
        self._reader = reader
        self._ownership = ownership
        self._consumer: AIOKafkaConsumer = None
        self._rebalancing = self._failing = self._silent = False
        self._placed: dict[int, Owned] = {}  # those whose position is `fetched`
        self._audited: dict[Owned, tuple[int, int]] = {}
        self._committed: dict[TopicPartition, int] = {}

    @property
    def is_consuming(self) -> bool:
        """A member with no partition is: it stands by. It knows of an outage only by `probe`."""
        hindered = self._rebalancing or self._failing or self._silent
        return not hindered and self._ownership.complete.is_set()

    async def start(self, kafka: Connection) -> None:
        lease_ms = int(self._settings.lease_seconds * 1000)
        self._consumer = await kafka.consumer(
            self._topic,
            group_id=self._group,
            listener=self,
            # It keeps its state on the class.
            partition_assignment_strategy=(type("Sticky", (StickyPartitionAssignor,), {}),),
            session_timeout_ms=lease_ms,
            heartbeat_interval_ms=min(lease_ms // 4, 500),  # also how soon a rebalance is heard of
            max_partition_fetch_bytes=FETCH_BYTES,
        )
        self.on_partitions_assigned(self._consumer.assignment())

    def leave(self) -> None:
        self._consumer = None
        self._ownership.assign((), 1)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._rebalancing = True
        self._placed.clear()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._rebalancing = False
        self._committed.clear()
        if self._consumer:
            mine = {each.partition for each in assigned}
            known = self._consumer.partitions_for_topic(self._topic) or ()
            self._ownership.assign(mine, max((*mine, *known, 0)) + 1)

    async def is_member(self) -> bool:
        """Whether the group still counts this worker: only a member may commit an offset."""
        with contextlib.suppress(*KAFKA_ERRORS):
            async with asyncio.timeout(ASK_SECONDS):
                for each in self._consumer.assignment():
                    await self._consumer.commit({each: await self._consumer.committed(each) or 0})
                    return not self._rebalancing
        return False

    async def run(self, hand_over: Callable[[list[Batch]], Awaitable[None]]) -> None:
        audit_at = 0.0
        while True:
            batches: list[Batch] = []
            try:
                if time.monotonic() > audit_at:
                    audit_at = time.monotonic() + AUDIT_SECONDS
                    await self._audit(list(self._placed.values()))
                await self._place()
                fetched = await self._consumer.getmany(timeout_ms=POLL_MS, max_records=MAX_ARRIVALS)
                for partition, records in fetched.items():
                    if owned := self._placed.get(partition.partition):
                        batches.append(await self._batch(owned, records))
                self._failing = False
            except Exception as error:  # any codec's, and it has dropped other partitions' records
                if not self._failing:
                    log.warning("can't read %s, and will try again: %r", self._topic, error)
                if isinstance(error, UnicodeDecodeError):
                    tolerate_broken_names()
                self._failing = True
                self._placed.clear()
                await asyncio.sleep(0.2)
            if batches:
                await hand_over(batches)

    async def probe(self) -> None:
        """Ask the leaders of its partitions, since to a fetch an outage is like a quiet topic."""
        while True:
            try:
                async with asyncio.timeout(ASK_SECONDS):
                    mine = self._consumer.assignment() or [TopicPartition(self._topic, 0)]
                    await self._consumer.end_offsets(list(mine))
                self._silent = False
            except KAFKA_ERRORS:
                self._silent = True
            await asyncio.sleep(PROBE_SECONDS)

    async def follow_lease(self, lease: Lease) -> None:
        """A worker that can't reach the ledger leaves the group, for others may still reach it."""
        lapsed = 0
        while True:
            await asyncio.sleep(LEASE_CHECK_SECONDS)
            lapsed = 0 if lease.term() else lapsed + 1
            if lapsed == 2:  # one that has only been frozen renews at once
                self._consumer.unsubscribe()
                self.on_partitions_revoked(())
                self._ownership.assign((), 1)
            elif not lapsed and not self._consumer.subscription():
                self._consumer.subscribe([self._topic], listener=self)

    async def commit_offsets(self) -> None:
        while True:
            await asyncio.sleep(COMMIT_SECONDS)
            await self._commit()

    async def _commit(self) -> None:
        offsets = {
            partition: owned.admitted
            for owned in self._placed.values()
            if owned.admitted is not None
            and owned.admitted != self._committed.get(partition := self._partition(owned))
        }
        if not offsets:
            return
        with contextlib.suppress(*KAFKA_ERRORS):
            async with asyncio.timeout(ASK_SECONDS):
                await self._consumer.commit(offsets)
                self._committed.update(offsets)

    def _partition(self, owned: Owned) -> TopicPartition:
        return TopicPartition(self._topic, owned.number)

    async def _place(self) -> None:
        """Read the partitions that are owned, each from its place, and pause the others."""
        owned = self._ownership.owned
        self._placed = {n: each for n, each in self._placed.items() if owned.get(n) is each}
        unplaced = [p for p in self._consumer.assignment() if p.partition not in self._placed]
        self._consumer.pause(*unplaced)
        ready = [owned[each.partition] for each in unplaced if each.partition in owned]
        await self._audit(ready)
        for each in ready:
            partition = self._partition(each)
            if not self._rebalancing and partition in self._consumer.assignment():
                self._consumer.seek(partition, each.fetched or 0)
                self._consumer.resume(partition)
                self._placed[each.number] = each

    async def _audit(self, partitions: list[Owned]) -> None:
        """Notice a topic that was made anew: it has later records at offsets that were read."""
        if not partitions:
            return
        marks = {o: self._audited.get(o, (o.fetched or 0, o.appended_ms)) for o in partitions}
        asked = {self._partition(o): ms + 1 for o, (offset, ms) in marks.items() if offset}
        async with asyncio.timeout(ASK_SECONDS):
            later = await self._consumer.offsets_for_times(asked) if asked else {}
        for owned, (offset, _) in marks.items():
            if (first := later.get(self._partition(owned))) and first.offset < offset:
                log.warning(
                    "%s was made anew: partition %d is read from its start",
                    self._topic,
                    owned.number,
                )
                owned.fetched = first.offset
                self._placed.pop(owned.number, None)
            self._audited[owned] = owned.fetched or 0, owned.appended_ms
        current = self._ownership.owned
        self._audited = {o: mark for o, mark in self._audited.items() if current.get(o.number) is o}

    async def _batch(self, owned: Owned, records: list[ConsumerRecord]) -> Batch:
        lost = await self._lost_before(owned, records[0].offset)
        horizon_ms = (time.time() - self._settings.retention_seconds) * 1000
        arrivals = []
        for record in records:
            stand_in = f"record-{record.partition}-{record.offset}-{record.timestamp}"
            arrival = self._reader.read(record.value or b"", record.partition, stand_in)
            arrival.forgotten = 0 <= record.timestamp < horizon_ms
            arrival.sent_at = record.timestamp / 1000
            arrival.entry.trace = traces.stored(record.headers)
            arrivals.append(arrival)
        owned.fetched = records[-1].offset + 1
        owned.appended_ms = max(owned.appended_ms, *(record.timestamp for record in records))
        return Batch(
            owned=owned,
            arrivals=arrivals,
            next_offset=owned.fetched,
            appended_ms=owned.appended_ms,
            lost=lost,
        )

    async def _lost_before(self, owned: Owned, offset: int) -> int:
        expected, partition = owned.fetched or 0, self._partition(owned)
        if offset < expected:
            log.warning(
                "%s went back to offset %d of partition %d", self._topic, offset, owned.number
            )
            self._audited.pop(owned, None)
        if offset <= expected:
            return 0
        async with asyncio.timeout(ASK_SECONDS):  # a transaction's marker leaves a gap too
            start: int = (await self._consumer.beginning_offsets([partition]))[partition]
        lost = max(0, min(start, offset) - expected)
        if lost:
            log.error(
                "Kafka deleted %d records of %s, partition %d, before they were read",
                *(lost, self._topic, owned.number),
            )
        return lost
