"""The order in which records reach a partition, and what is heard of those that don't."""

import asyncio

import pytest
from aiokafka import TopicPartition

from tests.support.fleet import until
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.kafka.sending import Record
from toolrail.infra.settings import Settings

LARGE = 300_000  # so that each fills a batch


def record(topic, name, size=0):
    """Its key is the first letter of its name."""
    return Record(topic, 0, name[:1].encode(), name.encode().ljust(size))


async def stored(kafka, topic, count):
    consumer = await kafka.consumer(partitions=[TopicPartition(topic, 0)])
    return [(await consumer.getone()).value.decode().strip() for _ in range(count)]


@pytest.mark.parametrize(
    ("small_first", "order"), [(False, "a1 b1 c1 b2 d1 a2 d2"), (True, "a1 d1 a2 d2 b1 b2 c1")]
)
async def test_a_small_record_may_pass_large_ones_of_other_keys(fleet, topic, small_first, order):
    settings = Settings.load(kafka=fleet.kafka)
    async with Connection(settings, ordered=True, small_first=small_first) as kafka:
        large = [record(topic, name, LARGE) for name in ("a1", "b1", "c1")]
        small = [record(topic, name) for name in ("b2", "d1", "a2", "d2")]
        assert not any(await kafka.send(large + small))
        assert await stored(kafka, topic, 7) == order.split()


async def test_posts_and_sends_keep_their_order(kafka, topic):
    errors = []
    kafka.post(record(topic, "a1"), errors.append)
    sent = kafka.send([record(topic, "a2")])
    kafka.post(record(topic, "a3"), errors.append)
    await asyncio.sleep(0)
    kafka.post(record(topic, "a4"), errors.append)
    assert await stored(kafka, topic, 4) == ["a1", "a2", "a3", "a4"]
    await kafka.flush()
    assert (await sent, errors) == ([None], [])


async def test_only_a_post_that_fails_hears_of_it(kafka, topic):
    good, bad = [], []
    kafka.post(record(topic, "a1"), good.append)
    kafka.post(record(topic, "b1", 2_000_000)._replace(partition=1), bad.append)
    kafka.post(record(topic, "a2"), good.append)
    await until(lambda: bad)
    assert (good, [type(error).__name__ for error in bad]) == ([], ["MessageSizeTooLargeError"])


async def test_posts_fail_once_sending_has_stopped(kafka, topic):
    errors = []
    kafka.post(record(topic, "a1"), errors.append)
    kafka.stop_sending()
    kafka.post(record(topic, "a2"), errors.append)
    assert [type(error) for error in errors] == [TimeoutError, TimeoutError]
