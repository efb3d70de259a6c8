"""Getting along with a large cluster, and with one whose settings are not ours."""

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic

from tests.support.fleet import until
from toolrail.infra.errors import ToolrailError
from toolrail.infra.kafka import aiokafka_fixes
from toolrail.infra.kafka.names import Names
from toolrail.infra.kafka.topics import ensure_topics, partition_counts
from toolrail.infra.settings import WorkerSettings
from toolrail.ops.doctor import kafka as doctor


async def test_only_named_topics_are_asked_for_and_none_is_made(fleet, tools, monkeypatch):
    asked, send = [], aiokafka_fixes._Connection.send

    def watched(self, request, *others, **options):
        if request.API_KEY == 3 and request._topics != []:
            asked.append((request._topics, request._allow_auto_topic_creation))
        return send(self, request, *others, **options)

    tools.read(name="ping", description="Answer.")(lambda: 1)
    await fleet.serve(tools)
    monkeypatch.setattr(aiokafka_fixes._Connection, "send", watched)
    client = await fleet.client()
    assert (await client.call("ping")).output == 1
    await aiokafka_fixes.admin_client_of(client._kafka._broker).force_metadata_update()
    await until(lambda: any(topics and topics[0].endswith(".feed") for topics, _ in asked))
    assert [each for each in asked if each[0] is None or each[1] is not False] == []


async def test_a_consumer_does_not_bring_back_a_deleted_topic(kafka, topic):
    consumer = await kafka.consumer(partitions=[TopicPartition(topic, 0)])
    await kafka.admin.delete_topics([topic])

    async def is_gone():
        await consumer._client.force_metadata_update()
        return not consumer.partitions_for_topic(topic)

    await until(is_gone)
    assert await partition_counts(kafka, [topic]) == {}


async def test_only_a_setting_that_services_keep_is_left_out(fleet, kafka, caplog):
    def topic(name, refused):
        configs = {"cleanup.policy": "compact", "segment.ms": "3600000", refused: "refused"}
        return NewTopic(f"{fleet.namespace}.{name}", 1, 1, topic_configs=configs)

    for name in "segment.ms", "min.insync.replicas":
        assert await ensure_topics(kafka, [topic(name, name)], create=True)
        assert f"without {name}" in caplog.text
    with pytest.raises(ToolrailError, match=r"retention\.ms"):
        await ensure_topics(kafka, [topic("other", "retention.ms")], create=True)


def test_the_doctor_says_which_settings_it_was_not_told():
    topic = doctor.Topic("n.kit.calls", 3, 3, {"cleanup.policy": "delete", "retention.ms": None})
    [finding] = doctor._retention(topic, Names("n"), WorkerSettings())
    assert "retention.ms, message.timestamp.type, retention.bytes" in finding.message
    assert list(doctor._replication([topic])) == []
