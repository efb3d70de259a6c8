"""PostgreSQL and Kafka go away, and come back."""

import asyncio
import contextlib
import json
from functools import partial

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.support.fleet import until
from toolrail.infra.kafka import connection
from toolrail.infra.kafka.sending import Record
from toolrail.producers import SendFailed
from toolrail.tools import Context, Toolset
from toolrail.workers.publish import delivery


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
        await until(
            lambda: early._parts.lease.generation() is late._parts.lease.generation() is None
        )
        signals["go"].set()
        await until(lambda: len(tools.ended) == 12)
        assert len(tools.started) == 12
    finally:
        await asyncio.to_thread(stack.postgres.start)
    await until(early._parts.lease.generation)
    await until(lambda: not early._parts.loop.failures.is_failing)
    assert early._parts.is_fit()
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
        await fleet.holds("(SELECT bool_and(state = 'done') FROM {schema}.every_call)")
        with monkeypatch.context() as patch:
            patch.setattr(connection, "SEND_SECONDS", 1)
            with pytest.raises(SendFailed, match="may have been sent"):
                await client.submit_many(charges("doubtful", 1))
            dropped = asyncio.create_task(client.submit_many(charges("dropped", 1)))
            await asyncio.sleep(0)
            patch.setattr(connection, "SEND_SECONDS", 3600)
            for behind in (client.submit_many(charges("would-pass", 1)), dropped):
                with pytest.raises(SendFailed):
                    await behind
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
        await fleet.create_topic(narrow, topic_configs={"max.message.bytes": "2000"})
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


async def test_a_private_result_stays_private_when_another_send_fails(fleet, tools, monkeypatch):
    sender = (await fleet.serve(tools))._parts.loop.publisher.outbox._delivery
    await fleet.create_topic(private := f"{fleet.namespace}.results.mine")
    assert not await sender.send([Record(private, 0, b"a", b'{"id": "a"}')])
    ask = delivery.partition_counts

    async def ask_while_another_send_fails(*question):
        counts = await ask(*question)
        del sender._counts[private]
        return counts

    monkeypatch.setattr(delivery, "partition_counts", ask_while_another_send_fails)
    unknown = Record(f"{fleet.namespace}.notices.none", 0, b"n", b"{}")
    assert not await sender.send([Record(private, 0, b"b", b'{"id": "b"}'), unknown])
    assert [each["id"] for each in await fleet.dump("results.mine")] == ["a", "b"]


async def test_a_client_goes_on_after_kafka_refuses_a_call(fleet, tools):
    await fleet.serve(tools)
    client = await fleet.client()
    topic = ConfigResource(
        ConfigResourceType.TOPIC, f"{fleet.namespace}.kit.calls", {"max.message.bytes": "2000"}
    )
    async with fleet.kafka_admin() as admin:
        await admin.alter_configs([topic])

    async def is_refused(**options):
        try:
            await client.call("charge", {"key": "k"}, metadata={"a": "x" * 3000}, **options)
        except SendFailed:
            return True

    for options in ({"on_notice": print}, {}, {"wait": 60}):
        await until(partial(is_refused, **options))
        assert not client._inbox._watched
        assert (await client.call("charge", {"key": "k"})).status == "ok"
    # Nor need anyone wait for the refusal.
    (error,) = await client._sender.send([Record(topic.name, 0, b"k", b"x" * 3000)])
    assert error
    assert {result.status for result in await client.call_many(charges("later", 12))} == {"ok"}
    await client.__aexit__()
    record = Record(topic.name, 0, b"k", b"{}")
    assert [type(error) for error in await client._sender.send([record])] == [TimeoutError]


async def test_a_new_sender_does_not_pass_the_old_ones_calls(fleet, tools, signals, monkeypatch):
    await fleet.serve(tools)
    client = await fleet.client()
    old = client._sender._sending
    store, flush = old._store, old.flush

    async def store_late(*batch):
        await signals["go"].wait()
        await store(*batch)

    async def flush_audibly():
        signals["flushing"].set()
        await flush()

    monkeypatch.setattr(old, "_store", store_late)
    monkeypatch.setattr(old, "flush", flush_audibly)
    first = asyncio.create_task(client.call_many(charges("first", 1)))
    await until(lambda: old._open)
    old.refused = True  # as if another partition had refused a call
    second = asyncio.create_task(client.call_many(charges("second", 1)))
    await until(lambda: signals["flushing"].is_set() or second.done())
    assert not tools.started
    signals["go"].set()
    await asyncio.gather(first, second)
    assert client._sender._sending is not old
    assert tools.started == ["first0", "second0"]


async def test_a_drain_waits_for_the_ledger_to_store_what_has_run(
    fleet, tools, signals, monkeypatch
):
    monkeypatch.setattr("toolrail.workers.worker.FLUSH_SECONDS", 0)
    proxy = await fleet.proxy()
    worker = await fleet.serve(tools, postgres=proxy.url, drain_seconds=60)
    await (await fleet.client()).submit_many(charges("c", 1, wait=True))
    await until(lambda: tools.started)
    proxy.refusing = True
    proxy.cut()
    signals["go"].set()
    leaving = asyncio.create_task(worker.__aexit__(None, None, None))
    await until(lambda: proxy.refused > 8 or leaving.done())
    proxy.resume()
    await leaving
    assert [row[0] for row in await fleet.sql("SELECT applied FROM {schema}.every_call")] == ["yes"]


async def test_a_worker_cut_off_from_the_ledger_gives_way_and_comes_back(fleet, tools):
    running = []

    @tools.write(key="{key}", effect="idempotent")
    async def push(ctx: Context, key: str):
        running.append(key)
        try:
            await asyncio.sleep(3600 if ctx.attempt == 1 else 0)
            return running.count(key)
        finally:
            running.remove(key)

    proxy = await fleet.proxy()
    await fleet.serve(tools, postgres=proxy.url, lease_seconds=1.5)
    client = await fleet.client()
    pendings = await client.submit_many(each | {"tool": "push"} for each in charges("p", 12))
    await until(lambda: len(running) == 12)
    await fleet.serve(tools, lease_seconds=1.5)
    proxy.stall()
    assert {(await pending.result()).output for pending in pendings} == {1}
    proxy.resume()
    await fleet.shared_by(2)
    assert {result.status for result in await client.call_many(charges("c", 12))} == {"ok"}


async def test_a_deleted_reply_topic_holds_up_no_other_result(fleet, tools):
    private, (first, second, third) = f"{fleet.namespace}.results.gone", charges("c", 3)
    worker = await fleet.serve(tools)
    async with fleet.kafka_admin() as admin:
        await fleet.create_topic(private)
        await fleet.send("kit", first | {"reply": {"topic": private}})
        await fleet.read("results.gone", 1)
        await admin.delete_topics([private])
    outbox = worker._parts.loop.publisher.outbox
    await outbox._delivery._kafka._sending._producer.client.force_metadata_update()
    await fleet.send("kit", second | {"reply": {"topic": private}})
    await until(lambda: len(tools.ended) == 2 and outbox._sending)
    stuck = set(outbox._sending)
    await (await fleet.client()).call_many([third])
    assert stuck & outbox._sending


async def test_a_tool_does_not_begin_if_its_lease_lapsed_during_its_checks(fleet, tools, signals):
    ran = []

    async def authorize(principal, arguments, ctx):
        signals["checking"].set()
        with contextlib.suppress(asyncio.CancelledError):
            await signals["go"].wait()
        return True

    @tools.write(key="k", authorize=authorize)
    async def pay():
        ran.append(worker._parts.lease.generation())

    proxy = await fleet.proxy()
    worker = await fleet.serve(tools, postgres=proxy.url, lease_seconds=1)
    pending = await (await fleet.client()).submit("pay")
    await signals["checking"].wait()
    proxy.stall()
    await until(lambda: worker._parts.lease.generation() is None)
    signals["go"].set()
    await until(lambda: not worker._parts.running)
    assert not ran
    proxy.resume()
    assert ((await pending.result()).attempts, len(ran)) == (1, 1)


async def test_an_answer_that_kafka_rejects_holds_up_no_other_resend(fleet, tools):
    narrow = f"{fleet.namespace}.results.narrow"
    await fleet.create_topic(narrow, topic_configs={"max.message.bytes": "2000"})
    await fleet.serve(tools)
    (large,) = charges("c", 1, size=5000)
    await (await fleet.client()).call_many([large])
    producer, topic = await fleet.producer(linger_ms=100), f"{fleet.namespace}.kit.calls"
    for more in ({"reply": {"topic": narrow}}, {"run_id": "other"}):
        await producer.send(topic, json.dumps(large | more).encode(), partition=0)
    await fleet.read("results", 1, where=lambda result: result["run_id"])
    await fleet.holds("(SELECT count(*) = 1 FROM {schema}.resends)")
