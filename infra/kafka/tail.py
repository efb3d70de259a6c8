"""Following one partition, with no consumer group."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Self

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka import TopicPartition as Partition
from faststream.kafka import TopicPartition

from .connection import KAFKA_ERRORS, SEND_SECONDS, Connection

log = logging.getLogger("toolrail")


class Tail:
    def __init__(self, consumer: AIOKafkaConsumer, partition: Partition, offset: int) -> None:
        self._consumer = consumer
        self._partition = partition
        self.offset = offset  # every record before it has been yielded

    @classmethod
    async def open(cls, kafka: Connection, topic: str, partition: int, *, from_end: bool) -> Self:
        """Return once the position is fixed, so that no later record can be missed."""
        async with asyncio.timeout(SEND_SECONDS):
            consumer = await kafka.consumer(partitions=[TopicPartition(topic, partition)])
            tail = cls(consumer, Partition(topic, partition), 0)
            if from_end:
                await consumer.seek_to_end()
                tail.offset = await consumer.position(tail._partition)
        return tail

    async def end(self) -> int:
        async with asyncio.timeout(SEND_SECONDS):
            ends: dict[Partition, int] = await self._consumer.end_offsets([self._partition])
        return ends[self._partition]

    async def __aiter__(self) -> AsyncIterator[list[ConsumerRecord]]:
        while True:
            try:
                fetched = await self._consumer.getmany(timeout_ms=60_000)
            except (*KAFKA_ERRORS, ValueError) as error:
                log.warning("can't read %s, and will try again: %r", self._partition.topic, error)
                self._consumer.seek(self._partition, self.offset)
                await asyncio.sleep(1)
                continue
            for records in fetched.values():
                self.offset = records[-1].offset + 1
                yield records
