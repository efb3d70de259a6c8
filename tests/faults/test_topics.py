"""Offsets, records and partitions that change under the workers."""

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete

from tests.support.fleet import until
from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain


@pytest.fixture
def tools(signals):
    tools = Toolset("kit", partitions=2)
    tools.ran = []

    @tools.write(key="{key}", retry=RetryPolicy(attempts=1))
    async def put(ctx: Context, key: str, wait: bool = False, pad: str = ""):
        tools.ran.append(ctx.call_id)
        if wait:
            await signals["go"].wait()
        if key == "down":
            raise TryAgain
        return ctx.call_id

    return tools


def put(id, key="k", **arguments):
    return {"id": id, "tool": "put", "arguments": {"key": key, **arguments}}


async def stop(worker):
    await worker.__aexit__(None, None, None)


async def test_a_long_attempt_finishes_once_while_its_partition_comes_and_goes(
    fleet, tools, signals
):
    await fleet.serve(tools)
    client, keys = await fleet.client(), "abcdefgh"
    pendings = await client.submit_many(put(f"{key}1", key, wait=True) for key in keys)
    pendings += await client.submit_many(put(f"{key}2", key) for key in keys)
    await until(lambda: len(tools.ran) == 8)
    for round in range(2):
        visitor = await fleet.serve(tools)
        await fleet.shared_by(2)
        await client.call_many(put(f"with{round}{key}", key * 2) for key in keys)
        await stop(visitor)
        await client.call_many(put(f"without{round}{key}", key * 2) for key in keys)
    await fleet.serve(tools)
    assert not [id for id in tools.ran if id[1] == "2"]
    signals["go"].set()
    assert {(await pending.result()).attempts for pending in pendings} == {1}
    assert len(tools.ran) == len(set(tools.ran)) == 48


async def test_the_groups_offsets_decide_nothing(fleet, tools):
    partition, sent = TopicPartition(f"{fleet.namespace}.kit.calls", 0), []
    await stop(await fleet.serve(tools))
    for offset in (3, 0, 10_000):
        for _ in range(3):
            sent.append(f"c{len(sent)}")
            await fleet.send("kit", put(sent[-1]), partition=0)
        group = f"{fleet.namespace}.kit.workers"
        async with AIOKafkaConsumer(bootstrap_servers=fleet.kafka, group_id=group) as meddler:
            meddler.assign([partition])
            await meddler.commit({partition: offset})
        worker = await fleet.serve(tools)
        await fleet.results(len(sent))

        async def committed(group=group):
            async with fleet.kafka_admin() as admin:
                return (await admin.list_consumer_group_offsets(group))[partition].offset == len(
                    sent
                )

        await until(committed)
        await stop(worker)
    assert tools.ran == sent
    assert len(await fleet.dump("results")) == len(sent)  # not even read twice


async def test_records_that_retention_took_are_logged_and_counted(fleet, tools, caplog):
    await stop(await fleet.serve(tools))
    for n in range(5):
        await fleet.send("kit", put(f"c{n}"), partition=0)
    async with fleet.kafka_admin() as admin:
        partition = TopicPartition(f"{fleet.namespace}.kit.calls", 0)
        await admin.delete_records({partition: RecordsToDelete(before_offset=3)})
    await fleet.serve(tools)
    assert (await fleet.results(2)).keys() == {"c3", "c4"}
    assert (await fleet.sql("SELECT sum(lost_records) FROM {schema}.partitions"))[0][0] == 3
    assert "Kafka deleted 3 records" in caplog.text


@pytest.mark.parametrize("running", [False, True])
async def test_a_topic_that_is_made_anew_is_read_from_its_start(fleet, tools, running):
    topic, worker = f"{fleet.namespace}.kit.calls", await fleet.serve(tools)
    for n in range(3):
        await fleet.send("kit", put(f"old{n}"), partition=0)
    await fleet.results(3)
    if not running:
        await stop(worker)
    async with fleet.kafka_admin() as admin:
        await admin.delete_topics([topic])
        await fleet.create_topic(topic)
    fleet._producer = None
    for n in range(8):
        await fleet.send("kit", put(f"new{n}", str(n)), partition=0)
    if not running:
        await fleet.serve(tools)
    await fleet.results(11)
    assert len(tools.ran) == 11


async def test_partitions_added_behind_its_back_split_no_key(fleet, tools, signals):
    await fleet.serve(tools)
    await fleet.send("kit", put("first", wait=True), key=b"k")
    await until(lambda: tools.ran)
    async with fleet.kafka_admin() as admin:
        await admin.create_partitions({f"{fleet.namespace}.kit.calls": NewPartitions(5)})
    await fleet.serve(tools)
    fleet._producer = None
    await fleet.send("kit", put("large", pad="x" * 520_000), partition=4)
    await fleet.send("kit", put("free", "other"), partition=4)
    await fleet.results(1)
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call WHERE state = 'waiting')")
    assert tools.ran == ["first", "free"]
    signals["go"].set()
    assert (await fleet.results(3))["large"]["status"] == "ok"


async def test_a_record_older_than_the_retention_is_not_a_new_call(fleet, tools):
    brief = {"retention_seconds": 1, "id_memory_seconds": 1.1}
    await stop(await fleet.serve(tools))  # makes the topic, with the usual retention
    worker, client = await fleet.serve(tools, **brief), await fleet.client()
    await fleet.send("kit", put("done"), timestamp_ms=1)  # the broker's time is what counts
    assert (await client.call("put", {"key": "down"}, id="dead")).status == "dead"
    assert (await fleet.results(2))["done"]["status"] == "ok"
    await fleet.holds("(SELECT array_agg(state) = '{dead}' FROM {schema}.every_call)")
    await stop(worker)
    await fleet.sql("UPDATE {schema}.partitions SET next_offset = 0")
    await fleet.serve(tools, **brief)
    (letter,) = await fleet.read("dead-letters", 1, where=lambda letter: letter["id"] == "done")
    assert (letter["error"]["code"], letter["applied"]) == ("outcome_unknown", "unknown")
    assert sorted(tools.ran) == ["dead", "done"]
