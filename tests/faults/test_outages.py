"""PostgreSQL and Kafka go away, and come back."""

import asyncio

import pytest
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.support.fleet import until
from toolrail.infra.kafka import connection
from toolrail.producers import SendFailed
from toolrail.tools import Context, Toolset


@pytest.fixture
def tools(signals):
    tools = Toolset("kit", partitions=4)
    tools.started, tools.ended = [], []

    @tools.write(key="{key}")
    async def charge(ctx: Context, key: str, wait: bool = False, size: int = 0):
        tools.started.append(ctx.call_id)
        if wait:
            await signals["go"].wait()
        tools.ended.append(ctx.call_id)
        return "x" * size

    return tools


def charges(prefix, count, **arguments):
    return [
        {"id": f"{prefix}{n}", "tool": "charge", "arguments": {"key": str(n), **arguments}}
        for n in range(count)
    ]


async def test_an_outage_of_the_ledger_is_no_workers_death(fleet, stack, tools, signals):
    slow_to_return = await fleet.proxy()
    early, late = await asyncio.gather(
        fleet.serve(tools, lease_seconds=3),
        fleet.serve(tools, lease_seconds=3, postgres=slow_to_return.url),
    )
    await fleet.shared_by(2)
    client = await fleet.client()
    pendings = await client.submit_many(charges("running", 12, wait=True))
    await until(lambda: len(tools.started) == 12)
    slow_to_return.refusing = True
    await asyncio.to_thread(stack.postgres.kill)
    try:
        pendings += await client.submit_many(charges("new", 24))
        await until(lambda: early._writer.lease.term() is late._writer.lease.term() is None)
        signals["go"].set()
        await until(lambda: len(tools.ended) == 12)
        assert len(tools.started) == 12
    finally:
        await asyncio.to_thread(stack.postgres.start)
    await until(early._writer.lease.term)
    slow_to_return.resume()
    results = [await pending.result() for pending in pendings]
    assert {(result.status, result.attempts) for result in results} == {("ok", 1)}


async def test_outcomes_stay_due_while_kafka_is_down(fleet, stack, tools, signals, monkeypatch):
    worker = await fleet.serve(tools, lease_seconds=2)
    client = await fleet.client()
    pendings = await client.submit_many(charges("c", 8, wait=True))
    await until(lambda: len(tools.started) == 8)
    await asyncio.to_thread(stack.kafka.stop)
    try:
        signals["go"].set()
        await fleet.holds("(SELECT bool_and(state = 'done') FROM {schema}.calls)")
        with monkeypatch.context() as patch:
            patch.setattr(connection, "SEND_SECONDS", 1)
            with pytest.raises(SendFailed, match="may have been sent"):
                await client.submit_many(charges("doubtful", 1))
        await worker.__aexit__(None, None, None)
    finally:
        await asyncio.to_thread(stack.kafka.start)
    await fleet.serve(tools)
    assert {(await pending.result()).status for pending in pendings} == {"ok"}
    assert (await client.call_many(charges("doubtful", 1)))[0].status == "ok"
    assert len(tools.started) == 9


async def test_a_record_that_kafka_rejects_stays_due_alone(fleet, tools, signals):
    narrow = f"{fleet.namespace}.results.narrow"
    async with fleet.kafka_admin() as admin:
        await admin.create_topics(
            [NewTopic(narrow, 1, 1, topic_configs={"max.message.bytes": "2000"})]
        )
        await fleet.serve(tools)
        large, small = charges("c", 2, wait=True, size=5000)
        await fleet.send("kit", large | {"reply": {"topic": narrow}})
        await fleet.send("kit", small)
        await until(lambda: len(tools.started) == 2)
        signals["go"].set()
        assert (await fleet.results(1)).keys() == {"c1"}
        await fleet.holds("(SELECT sum(cardinality(topics)) = 1 FROM {schema}.outbox)")
        wider = {"max.message.bytes": "100000"}
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, narrow, wider)])
    assert (await fleet.read("results.narrow", 1))[0]["id"] == "c0"
