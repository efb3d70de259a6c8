import pytest
from aiokafka.admin import NewTopic

from toolrail.infra.kafka.connection import Connection
from toolrail.infra.kafka.topics import ensure_topics
from toolrail.infra.settings import Settings


@pytest.fixture
async def kafka(fleet):
    async with Connection(Settings.load(kafka=fleet.kafka)) as kafka:
        yield kafka


@pytest.fixture
async def topic(fleet, kafka):
    """It has two partitions."""
    topic = NewTopic(f"{fleet.namespace}.topic", 2, 1)
    await ensure_topics(kafka, [topic], create=True)
    return topic.name
