"""`toolrail provision`, `migrate` and `doctor`."""

import asyncio

import pytest
from aiokafka.admin import NewTopic

from tests.support.desk import dead_address
from toolrail.infra.kafka.names import Names
from toolrail.infra.kafka.topics import replicate, shared_topics
from toolrail.ops.doctor.kafka import Topic, _replication

TARGET = "tests.deploy.billing:billing"


def failures(ran):
    return [f"{f['message']} {f['fix']}" for f in ran.json if f["status"] == "failed"]


async def test_the_doctor_is_content_once_its_advice_is_followed(fleet):
    before, too_many = await asyncio.gather(
        fleet.cli("doctor", "--json"), fleet.cli("provision", "--replication", 3)
    )
    assert (before.code, too_many.code) == (1, 1)
    schema, topics = failures(before)
    assert "toolrail migrate" in schema
    assert "toolrail provision" in topics
    assert "only 1 broker" in too_many.err

    shared, first = await asyncio.gather(fleet.cli("provision"), fleet.cli("migrate", "--json"))
    assert shared.out.count("created") == 4
    own, again = await asyncio.gather(
        fleet.cli("provision", TARGET, "--replication", 1, "--json"), fleet.cli("migrate", "--json")
    )
    calls = {"topic": f"{fleet.namespace}.billing.calls", "partitions": 2, "created": True}
    marks = {"topic": f"{fleet.namespace}.billing.marks", "partitions": 1, "created": True}
    assert [topic for topic in own.json if topic["created"]] == [calls, marks]
    assert first.json["previous_version"] == 0
    assert again.json["previous_version"] == again.json["version"] == first.json["version"]

    after, strict = await asyncio.gather(
        fleet.cli("doctor", "--json"), fleet.cli("doctor", "--strict")
    )
    assert (after.code, strict.code) == (0, 1)
    assert {f["check"] for f in after.json if f["status"] != "ok"} == {"failover", "replication"}


async def test_the_doctor_finds_settings_that_lose_or_double_calls(fleet):
    wrong = {
        "a.calls": {"retention.ms": str(14 * 86_400_000)},
        "b.calls": {"retention.ms": "-1"},
        "c.calls": {"cleanup.policy": "compact,delete"},
        "d.calls": {"retention.bytes": "1000000"},
        "e.calls": {"message.timestamp.type": "CreateTime"},
        "a.marks": {"cleanup.policy": "delete"},
        "catalog": {"cleanup.policy": "delete"},
    }
    sound = {"message.timestamp.type": "LogAppendTime"}
    async with fleet.kafka_admin() as admin:
        await admin.create_topics(
            [NewTopic(f"{fleet.namespace}.{n}", 1, 1, None, sound | c) for n, c in wrong.items()]
        )
    await asyncio.gather(fleet.cli("provision"), fleet.cli("migrate"))
    ran = await fleet.cli("doctor", "--json")
    causes = [
        f"{fleet.namespace}.{name} has {config}={value}"
        for name, configs in sorted(wrong.items())
        for config, value in configs.items()
    ]
    assert [failure.partition(", so")[0] for failure in failures(ran)] == causes


async def test_the_doctor_reports_each_server_that_is_down(fleet):
    with dead_address() as address:
        where = {"kafka": address, "postgres": f"postgresql://{address}/db"}
        ran = await fleet.cli("doctor", "--json", **where)
    assert ran.code == 1
    assert [(f["check"], f["status"]) for f in ran.json] == [
        ("postgres", "failed"),
        ("kafka", "failed"),
    ]


@pytest.mark.parametrize(
    ("in_sync", "configs", "said"),
    [
        (3, {}, "survives the loss of a broker"),
        (2, {}, "out of sync"),
        (3, {"min.insync.replicas": "1"}, "acknowledged with one copy"),
        (3, {"min.insync.replicas": "3"}, "no replica to spare"),
        (3, {"unclean.leader.election.enable": "true"}, "unclean leader election"),
    ],
)
def test_the_rules_for_three_replicas(in_sync, configs, said):
    replicate(topics := shared_topics(Names("n")), 3)
    provisioned = topics[0].topic_configs | configs
    (finding,) = _replication([Topic("t", topics[0].replication_factor, in_sync, provisioned)])
    assert said in finding.message
