"""Where a partition is read next, and noticing deleted records or a topic that was made anew."""

import asyncio
import logging
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition

from ..core.protocol import Partition
from .group import ASK_SECONDS

log = logging.getLogger("toolrail")


@dataclass(slots=True, eq=False)
class Cursor:
    partition: Partition
    name: TopicPartition
    offset: int  # the next to fetch
    checked: tuple[int, int] | None = None  # the offset and the latest time, at the last check
    is_set: bool = False  # the consumer is at `offset`
    backlog_end: int = 0  # the partition's end, just after it was taken
    reported: int | None = None  # to the group


async def check_for_new_topic(consumer: AIOKafkaConsumer, cursors: list[Cursor]) -> None:
    """One that was made anew has later records at offsets that were read."""
    read = {c: c.checked or (c.offset, c.partition.appended_ms) for c in cursors}
    asked = {cursor.name: ms + 1 for cursor, (offset, ms) in read.items() if offset}
    async with asyncio.timeout(ASK_SECONDS):
        later = await consumer.offsets_for_times(asked) if asked else {}
    for cursor, (offset, _) in read.items():
        if (first := later.get(cursor.name)) and first.offset < offset:
            log.warning("%s was made anew: partition %d is read from its start", *cursor.name)
            cursor.offset, cursor.is_set = first.offset, False
        cursor.checked = cursor.offset, cursor.partition.appended_ms


async def find_backlogs(consumer: AIOKafkaConsumer, cursors: list[Cursor]) -> None:
    async with asyncio.timeout(ASK_SECONDS):
        ends = await consumer.end_offsets([each.name for each in cursors]) if cursors else {}
    for cursor in cursors:
        cursor.backlog_end = ends[cursor.name]
        cursor.partition.has_backlog = cursor.offset < ends[cursor.name]


async def lost_before(consumer: AIOKafkaConsumer, cursor: Cursor, offset: int) -> int:
    """How many records Kafka deleted between the cursor and the record that it now gives."""
    topic, number = name = cursor.name
    if offset < cursor.offset:
        log.warning("%s went back to offset %d of partition %d", topic, offset, number)
        cursor.checked = None
    if offset <= cursor.offset:
        return 0
    async with asyncio.timeout(ASK_SECONDS):  # a transaction's marker leaves a gap too
        start: int = (await consumer.beginning_offsets([name]))[name]
    if lost := max(0, min(start, offset) - cursor.offset):
        message = "Kafka deleted %d records of %s, partition %d, before they were read"
        log.error(message, lost, topic, number)
    return lost
