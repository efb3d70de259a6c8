"""Following one partition, with no consumer group."""

import asyncio
from collections.abc import AsyncIterator
from typing import Self

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from ..retrying import retrying
from .connection import KAFKA_ERRORS, SEND_SECONDS, Connection

_READ_ERRORS = (*KAFKA_ERRORS, ValueError)


class Tail:
    def __init__(self, consumer: AIOKafkaConsumer, partition: TopicPartition, offset: int) -> None:
        self._consumer = consumer
        self._partition = partition
        self.offset = offset  # every record before it has been yielded

    @classmethod
    async def open(cls, kafka: Connection, topic: str, partition: int, *, from_end: bool) -> Self:
        """Return once the position is fixed, so that no later record can be missed."""
        async with asyncio.timeout(SEND_SECONDS):
            consumer = await kafka.consumer(partitions=[TopicPartition(topic, partition)])
            tail = cls(consumer, TopicPartition(topic, partition), 0)
            if from_end:
                await consumer.seek_to_end()
                tail.offset = await consumer.position(tail._partition)
        return tail

    async def end(self) -> int:
        async with asyncio.timeout(SEND_SECONDS):
            ends: dict[TopicPartition, int] = await self._consumer.end_offsets([self._partition])
        return ends[self._partition]

    async def __aiter__(self) -> AsyncIterator[list[ConsumerRecord]]:
        while True:
            try:  # outside `retrying`, which would add to the time of each lone call
                fetched = await self._consumer.getmany(timeout_ms=60_000)
            except _READ_ERRORS:
                fetched = await self._fetch_again()
            for records in fetched.values():
                self.offset = records[-1].offset + 1
                yield records

    async def _fetch_again(self) -> dict[TopicPartition, list[ConsumerRecord]]:
        fetched = {}
        async for attempt in retrying(*_READ_ERRORS, what=f"read {self._partition.topic}"):
            with attempt:
                self._consumer.seek(self._partition, self.offset)
                fetched = await self._consumer.getmany(timeout_ms=60_000)
        return fetched
