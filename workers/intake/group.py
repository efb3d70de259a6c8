"""A worker's membership of its consumer group, which says what partitions it should own."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterable

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from ...infra.kafka.aiokafka_fixes import member_id
from ...infra.kafka.connection import KAFKA_ERRORS, Connection
from ...infra.kafka.names import Names
from ...infra.settings import WorkerSettings

log = logging.getLogger("toolrail")

ASK_SECONDS = 3  # for one question to the broker
PROBE_SECONDS = 1
FITNESS_SECONDS = 0.25
PARTITION_FETCH_BYTES = 128 * 1024  # so that a flood on one delays the others by little
FETCH_BYTES = 2 * 1024 * 1024


class Group(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        kafka: Connection,
        toolset: str,
        settings: WorkerSettings,
        on_assigned: Callable[[Collection[int], int], None],
    ) -> None:
        """`on_assigned` takes this member's partitions, and how many the topic has."""
        names = Names(settings.namespace)
        self.topic, self._name = names.calls(toolset), names.group(toolset)
        self._kafka = kafka
        self._lease_ms = int(settings.lease_seconds * 1000)
        self._on_assigned = on_assigned
        self._lost_members = asyncio.Queue[str]()
        self.consumer: AIOKafkaConsumer = None
        self.rebalances = 0  # each makes the consumer forget its positions
        self.is_rebalancing = self.is_cut_off = False

    async def join(self) -> None:
        self.consumer = await self._kafka.consumer(
            self.topic,
            group_id=self._name,
            listener=self,
            # It keeps its state on the class.
            partition_assignment_strategy=(type("Sticky", (StickyPartitionAssignor,), {}),),
            session_timeout_ms=self._lease_ms,
            heartbeat_interval_ms=min(self._lease_ms // 4, 500),  # how soon a rebalance is heard of
            max_partition_fetch_bytes=PARTITION_FETCH_BYTES,
            fetch_max_bytes=FETCH_BYTES,
        )
        self.on_partitions_assigned(self.consumer.assignment())

    async def leave(self) -> None:
        consumer, self.consumer = self.consumer, None
        self._on_assigned((), 1)
        if consumer:
            await self._kafka.stop_consumer(consumer)

    def member(self) -> str | None:
        """Other threads may ask."""
        consumer = self.consumer
        return member_id(consumer) if consumer else None

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.is_rebalancing = True
        self.rebalances += 1

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.is_rebalancing = False
        if self.consumer:
            mine = {each.partition for each in assigned}
            known = self.consumer.partitions_for_topic(self.topic) or ()
            self._on_assigned(mine, max((*mine, *known, 0)) + 1)

    async def is_member(self) -> bool:
        """Whether the group still counts this worker: only a member may commit an offset."""
        consumer = self.consumer
        with contextlib.suppress(*KAFKA_ERRORS):
            async with asyncio.timeout(ASK_SECONDS):
                for each in consumer.assignment() if consumer else ():
                    await consumer.commit({each: await consumer.committed(each) or 0})
                    return not self.is_rebalancing
        return False

    def expel(self, member: str) -> None:
        self._lost_members.put_nowait(member)

    async def expel_lost_members(self) -> None:
        """Kafka would wait for a whole session, which brokers don't let be under 6 s."""
        while member := await self._lost_members.get():
            try:
                await self._kafka.remove_member(self._name, member)
            except KAFKA_ERRORS as error:
                log.warning("can't remove a lost worker from %s: %r", self._name, error)

    async def stay_while(self, is_fit: Callable[[], bool]) -> None:
        """A worker that can't use the ledger gives up its partitions, for others still may."""
        unfit = 0
        while True:
            await asyncio.sleep(FITNESS_SECONDS)
            unfit = 0 if is_fit() else unfit + 1
            if unfit == 2:  # one that has only been frozen is fit again at once
                self.consumer.unsubscribe()
                self.on_partitions_revoked(())
                self._on_assigned((), 1)
            elif not unfit and not self.consumer.subscription():
                self.consumer.subscribe([self.topic], listener=self)

    async def probe(self) -> None:
        """Ask the leaders of its partitions, since to a fetch an outage is like a quiet topic."""
        while True:
            try:
                async with asyncio.timeout(ASK_SECONDS):
                    mine = self.consumer.assignment() or [TopicPartition(self.topic, 0)]
                    await self.consumer.end_offsets(list(mine))
                self.is_cut_off = False
            except KAFKA_ERRORS:
                self.is_cut_off = True
            await asyncio.sleep(PROBE_SECONDS)
