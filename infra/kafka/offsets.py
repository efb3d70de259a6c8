"""How much of a calls topic no worker has admitted."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from .connection import SEND_SECONDS, Connection
from .topics import partition_counts


class Share(NamedTuple):
    calls: int = 0
    oldest_seconds: float = 0


async def unread(
    kafka: Connection, topic: str, admitted: Callable[[], Awaitable[Iterable[Any]]]
) -> Share:
    """`admitted` gives each partition's number, its next offset and its latest record's time."""
    count = (await partition_counts(kafka, [topic])).get(topic, 0)
    if not count:
        return Share()
    partitions = [TopicPartition(topic, number) for number in range(count)]
    async with asyncio.timeout(SEND_SECONDS):
        consumer = await kafka.consumer(
            partitions=partitions,
            max_partition_fetch_bytes=1,  # the broker sends one batch all the same
        )
        try:
            starts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
            # After the ends, or what a busy fleet admits in between would pass for a backlog.
            marks = {TopicPartition(topic, n): mark for n, *mark in await admitted() if n < count}
            asked = {each: appended_ms + 1 for each, (_, appended_ms) in marks.items()}
            later = await consumer.offsets_for_times(asked) if asked else {}
            for each, (next_offset, _) in marks.items():
                # A topic that was made anew has later records at offsets that were read.
                anew = later[each].offset if later[each] else math.inf
                starts[each] = max(starts[each], min(next_offset, anew))
            return await _between(consumer, starts, ends)
        finally:
            await kafka.stop_consumer(consumer)


async def _between(
    consumer: AIOKafkaConsumer, starts: dict[TopicPartition, int], ends: dict[TopicPartition, int]
) -> Share:
    """A partition with only transactions' markers left counts as empty."""
    left = {each for each in starts if starts[each] < ends[each]}
    consumer.pause(*(starts.keys() - left))
    for each in left:
        consumer.seek(each, starts[each])
    count, seconds = 0, 0.0
    while left:
        try:
            fetched = await consumer.getmany(*left, timeout_ms=100, max_records=1)
        except ValueError:  # a batch that can't be decoded here needs a worker all the same
            return Share(count + sum(ends[each] - starts[each] for each in left), seconds)
        for each, (first,) in fetched.items():
            count += max(0, ends[each] - first.offset)
            seconds = max(seconds, time.time() - first.timestamp / 1000)
        done = {e for e in left if e in fetched or await consumer.position(e) >= ends[e]}
        consumer.pause(*done)
        left -= done
    return Share(count, seconds)
