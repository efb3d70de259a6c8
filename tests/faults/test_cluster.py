"""One broker of three is dead, and the others still list it."""

import asyncio

import pytest
from aiokafka.protocol.metadata import MetadataRequest

from tests.stack.cluster import Cluster
from tests.support.fleet import until
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.kafka.names import Names
from toolrail.infra.kafka.topics import (
    check_visible,
    ensure_topics,
    partition_counts,
    shared_topics,
)
from toolrail.infra.settings import WorkerSettings
from toolrail.ops.doctor.finding import Finding
from toolrail.ops.doctor.kafka import check_kafka

pytestmark = pytest.mark.stack


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.start()
    yield cluster
    cluster.stop()


async def test_topics_get_three_copies_and_are_looked_up_on_a_broker_that_is_alive(cluster):
    settings = WorkerSettings.load(kafka=cluster.address)
    names = Names(settings.namespace)
    async with Connection(settings) as kafka:
        counts = await ensure_topics(kafka, shared_topics(names), create=True)
        for node in cluster.brokers:  # each learns of the topics in its own time
            await until(lambda node=node: knows(kafka, node, counts))
        (copies,) = [f async for f in check_kafka(settings, set()) if f.check == "replication"]
        assert copies.message == "every topic survives the loss of a broker"
        await asyncio.to_thread(cluster.brokers[2].kill)

        for _ in range(20):  # each lookup picks a broker by chance
            assert await partition_counts(kafka, counts) == counts
            await check_visible(kafka, ["missing"])
            findings = [each async for each in check_kafka(settings, set())]
            assert Finding("ok", "topics", f"4 in namespace {names.namespace}") in findings


async def knows(kafka, node, topics):
    metadata = await kafka.admin._send_request(MetadataRequest(None), node)
    return set(topics) <= {name for _, name, *_ in metadata.topics}
