"""How much of a topic lies beyond given offsets."""

import asyncio
from collections.abc import Mapping

from aiokafka import TopicPartition as Partition
from faststream.kafka import TopicPartition

from .connection import SEND_SECONDS, Connection
from .topics import partition_counts


async def unread(kafka: Connection, topic: str, offsets: Mapping[int, int | None]) -> int:
    """Zero exactly when no record is left. Otherwise transactions' markers count as records."""
    count = (await partition_counts(kafka, [topic])).get(topic, 0)
    if not count:
        return 0
    partitions = [Partition(topic, number) for number in range(count)]
    async with asyncio.timeout(SEND_SECONDS):
        consumer = await kafka.consumer(partitions=[TopicPartition(*each) for each in partitions])
        try:
            starts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
            for each in partitions:
                starts[each] = min(max(starts[each], offsets.get(each.partition) or 0), ends[each])
                consumer.seek(each, starts[each])
            for each in partitions:
                while await consumer.position(each) < ends[each]:
                    if await consumer.getmany(timeout_ms=100, max_records=1):
                        return max(1, sum(ends[each] - starts[each] for each in partitions))
            return 0
        finally:
            await consumer.stop()
