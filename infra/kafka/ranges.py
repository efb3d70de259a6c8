"""Reading a stretch of each of several partitions, with no consumer group."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from .connection import SEND_SECONDS, Connection

PAGE_RECORDS = 500


async def open_reader(kafka: Connection, counts: Mapping[str, int]) -> AIOKafkaConsumer:
    """A consumer of all partitions of these topics, which fetches only within `read_range`."""
    partitions = [TopicPartition(t, n) for t, count in counts.items() for n in range(count)]
    async with asyncio.timeout(SEND_SECONDS):
        consumer = await kafka.consumer(partitions=partitions)
    consumer.pause(*consumer.assignment())
    return consumer


async def bounds(consumer: AIOKafkaConsumer) -> dict[TopicPartition, range]:
    """The offsets that each partition has now."""
    partitions = list(consumer.assignment())
    async with asyncio.timeout(SEND_SECONDS):
        starts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
    return {each: range(starts[each], ends[each]) for each in partitions}


async def offset_after(
    consumer: AIOKafkaConsumer, partition: TopicPartition, ms: int
) -> int | None:
    """That of the first record which is later than this time."""
    async with asyncio.timeout(SEND_SECONDS):
        found = (await consumer.offsets_for_times({partition: ms + 1}))[partition]
    return int(found.offset) if found else None


async def read_range(
    consumer: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[list[ConsumerRecord]]:
    """The records from `start` to before `end`, a page at a time."""
    if start >= end:
        return
    consumer.seek(partition, start)
    consumer.resume(partition)
    try:
        while start < end:
            records: list[ConsumerRecord] = []
            async with asyncio.timeout(SEND_SECONDS):
                while not records and start < end:  # a transaction's marker is no record
                    page = await consumer.getmany(
                        partition, timeout_ms=100, max_records=PAGE_RECORDS
                    )
                    records, start = page.get(partition, []), await consumer.position(partition)
            if records := [record for record in records if record.offset < end]:
                yield records
    finally:
        consumer.pause(partition)
