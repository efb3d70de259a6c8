"""Members leave a consumer group, or are removed from it."""

import asyncio
import os
import signal
import sys

import pytest
from aiokafka import TopicPartition

from tests.support.fleet import until
from toolrail.infra.kafka.aiokafka_fixes import member_id

SESSION_MS = 600_000  # longer than a test may take, so that no member leaves by its silence

MEMBER = f"""
import asyncio, sys
from toolrail.infra.kafka.aiokafka_fixes import member_id
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.settings import Settings

async def run(address, topic):
    async with Connection(Settings.load(kafka=address)) as kafka:
        consumer = await kafka.consumer(
            topic, group_id=topic, session_timeout_ms={SESSION_MS}, heartbeat_interval_ms=100
        )
        print(member_id(consumer), flush=True)
        await asyncio.Event().wait()

asyncio.run(run(*sys.argv[1:]))
"""


def join(kafka, topic):
    return kafka.consumer(
        topic, group_id=topic, session_timeout_ms=SESSION_MS, heartbeat_interval_ms=100
    )


async def members(kafka, group):
    (answer,) = await kafka.admin.describe_consumer_groups([group])
    return {each["member_id"] for each in answer.to_object()["groups"][0]["members"]}


async def test_a_frozen_member_is_removed_and_its_partitions_move(fleet, kafka, topic):
    live = await join(kafka, topic)
    frozen = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", MEMBER, fleet.kafka, topic, stdout=asyncio.subprocess.PIPE
    )
    try:
        member = (await frozen.stdout.readline()).decode().strip()
        await until(lambda: len(live.assignment()) == 1)
        assert await members(kafka, topic) == {member, member_id(live)}
        frozen.send_signal(signal.SIGSTOP)
        await kafka.remove_member(topic, member)
        await until(lambda: len(live.assignment()) == 2)
        assert await members(kafka, topic) == {member_id(live)}
        await kafka.remove_member(topic, member)
        await kafka.remove_member(f"{topic}.no-such-group", member)
        frozen.send_signal(signal.SIGCONT)  # it was a false alarm
        await until(lambda: len(live.assignment()) == 1)
        assert member not in await members(kafka, topic)
    finally:
        frozen.kill()
        await frozen.wait()


async def test_a_consumer_with_no_group_has_no_member_id(kafka, topic):
    assert member_id(await kafka.consumer(partitions=[TopicPartition(topic, 0)])) is None


async def test_a_stopped_consumer_leaves_its_group_and_the_others_go_on(kafka, topic):
    staying, leaving = await join(kafka, topic), await join(kafka, topic)
    await until(lambda: len(staying.assignment()) == 1)
    await kafka.stop_consumer(leaving)
    assert member_id(leaving) is None
    await until(lambda: len(staying.assignment()) == 2)
    await kafka.stop_consumer(leaving)


async def test_a_consumer_stops_while_kafka_is_silent(stack, kafka, topic):
    before = asyncio.all_tasks()
    consumer = await join(kafka, topic)
    broker = stack.kafka._last_launch().pid
    os.kill(broker, signal.SIGSTOP)
    try:
        await kafka.stop_consumer(consumer)
        assert not any(each.connected() for each in consumer._client._conns.values())
        await until(lambda: not tasks_of_consumers(asyncio.all_tasks() - before), seconds=10)
    finally:
        os.kill(broker, signal.SIGCONT)


async def test_a_consumer_whose_start_is_cancelled_does_not_go_on_joining(kafka, topic):
    slow = await kafka.consumer(
        topic, group_id=topic, session_timeout_ms=SESSION_MS, heartbeat_interval_ms=SESSION_MS // 2
    )
    await until(lambda: slow.highwater(TopicPartition(topic, 0)) is not None)
    slow.pause(*slow.assignment())  # or each of its fetches would be a new task
    before = asyncio.all_tasks()
    joining = asyncio.create_task(join(kafka, topic))

    async def is_waiting():
        return await members(kafka, topic) > {member_id(slow)}

    await until(is_waiting)
    joining.cancel()
    with pytest.raises(asyncio.CancelledError):
        await joining
    await until(lambda: not tasks_of_consumers(asyncio.all_tasks() - before), seconds=10)


def tasks_of_consumers(tasks):
    return [task for task in tasks if "aiokafka/consumer" in repr(task)]
