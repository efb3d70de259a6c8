"""What an autoscaler is told."""

import asyncio

import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from prometheus_client import generate_latest

from tests.support.fleet import until
from tests.support.metrics import Samples
from toolrail.infra.errors import ToolrailError
from toolrail.ops import Admin
from toolrail.ops.gateway.metrics import fleet_metrics
from toolrail.tools import Breaker, Limit, RetryPolicy, TryAgain

BACKLOG = "toolrail_backlog_calls"


async def scrape(admin):
    return Samples(generate_latest(await fleet_metrics(admin)))


async def holds_up_a_repartition(admin, records):
    assert (await admin.status()).toolsets[0].unread == records
    with pytest.raises(ToolrailError, match=f"{records} in Kafka that no worker has read"):
        await admin.repartition("kit", 50)


async def counted(fleet, **states):
    for state, count in states.items():
        await fleet.holds(
            "(SELECT count(*) = $1 FROM {schema}.every_call WHERE state = $2)", count, state
        )


async def test_with_no_worker_it_counts_all_that_needs_one(fleet, tools):
    @tools.write(key="k:{key}")
    async def put(key: str) -> None:
        """Write."""

    @tools.read(key="k:{key}")
    async def get(key: str) -> None:
        """Read."""

    async with fleet.new_worker(tools):
        client, admin = await fleet.client(), await fleet.admin()
        await client.call("put", {"key": "done"})
        await admin.pause("kit")
        lanes = {"a": ["put", "put", "get"], "b": ["get", "get", "put", "get"]}
        for key, lane in lanes.items():
            for place, tool in enumerate(lane):
                await client.submit(tool, {"key": key}, id=f"{key}{place}")
        await counted(fleet, waiting=7)
    paused = await scrape(admin)
    assert (paused(BACKLOG), paused("toolrail_oldest_wait_seconds")) == (0, 0)
    assert paused("toolrail_open_calls", state="waiting") == 7
    assert (paused("toolrail_pauses"), paused("toolrail_live_workers")) == (1, 0)

    async def after(change):
        await fleet.sql(change)
        return (await scrape(admin))(BACKLOG, toolset="kit")

    unsent = "INSERT INTO {schema}.outbox VALUES (now(), '{}', '{}', '{}', '{}')"
    assert await after(unsent) == 1
    assert await after("DELETE FROM {schema}.outbox") == 0
    assert await after("UPDATE {schema}.calls SET due_at = now() WHERE id = 'a2'") == 1
    assert (
        await after("UPDATE {schema}.calls SET state = 'incoming', lane = NULL WHERE id = 'b3'")
        == 2
    )
    assert (
        await after("UPDATE {schema}.calls SET state = 'running', worker = 7 WHERE id = 'a0'") == 3
    )
    assert await after("UPDATE {schema}.pauses SET tool = 'get'") == 3
    assert await after("DELETE FROM {schema}.pauses") == 5  # and the two reads in front of b
    await fleet.sql("UPDATE {schema}.calls SET admitted_at = now() - interval '1 hour'")
    await client.submit_many([{"tool": "put", "arguments": {"key": "c"}}] * 3)
    figures = await scrape(admin)
    assert (figures(BACKLOG), figures("toolrail_unread_records")) == (8, 3)
    assert figures("toolrail_oldest_wait_seconds") >= 3600


async def test_a_record_in_kafka_has_a_wait_and_a_transactions_marker_is_none(fleet, tools):
    @tools.read()
    async def get() -> None:
        """Read."""

    async with fleet.new_worker(tools):
        client, admin = await fleet.client(), await fleet.admin()
        producer = await fleet.producer(transactional_id=fleet.namespace)
        async with producer.transaction():
            await producer.send(f"{fleet.namespace}.kit.calls", b'{"id": "1", "tool": "get"}')
        await fleet.results(1)
    assert (await scrape(admin))(BACKLOG) == 0
    await client.submit("get")
    figures = await scrape(admin)
    assert figures(BACKLOG) == 1
    assert figures("toolrail_oldest_wait_seconds") > 0
    # As if the topic had been made anew, after a hundred records were read from the old one.
    await fleet.sql("UPDATE {schema}.partitions SET next_offset = 100, appended_ms = 1")
    count = (await scrape(admin))(BACKLOG)
    assert count >= 2
    await holds_up_a_repartition(admin, int(count))


async def test_a_batch_that_cannot_be_decoded_is_counted(fleet, tools, monkeypatch):
    for module in ("producer", "message_accumulator"):  # the compiled one takes only a plain str
        name = f"aiokafka.producer.{module}.DefaultRecordBatchBuilder"
        monkeypatch.setattr(name, _DefaultRecordBatchBuilderPy)

    class BrokenName(str):
        def encode(self, *encoding):
            return b"\xff"

    tools.add(name="idle", description="Idle.", schema={}, effect="read", handler=lambda *_: None)
    async with fleet.new_worker(tools):
        pass
    await fleet.send("kit", b"{}", headers=[(BrokenName("a"), b"")])
    admin = await fleet.admin()
    assert (await scrape(admin))(BACKLOG) == 1
    await holds_up_a_repartition(admin, 1)


async def test_calls_that_more_workers_cannot_help_are_not_counted(fleet, tools, signals):
    @tools.read(limits=[Limit("slow", rate="1/day", burst=2, per="{principal.tenant}")])
    async def rationed() -> None:
        """Has two tokens."""

    @tools.read(limits=[Limit("one", concurrency=1)])
    async def alone() -> None:
        """Has one permit."""
        await signals["never"].wait()

    @tools.read()
    async def busy() -> None:
        """Backs off."""
        raise TryAgain("later", after=3600)

    @tools.read(breaker=Breaker(failures=1, cooldown=3600), retry=RetryPolicy(attempts=1))
    async def broken() -> None:
        """Opens its breaker."""
        raise OSError

    @tools.write(key=None, autonomy="confirm")
    async def asks() -> None:
        """Awaits approval."""

    @tools.write(key="k", on_dead="hold")
    async def holds() -> None:
        """Holds its key."""
        raise OSError

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    await client.call("broken")
    await fleet.holds("EXISTS (SELECT FROM {schema}.buckets WHERE failures = 1)")
    names = ["rationed"] * 5 + ["alone"] * 3 + ["busy", "broken", "broken", "asks"] + ["holds"] * 2
    await client.submit_many({"tool": t, "principal": {"id": "u", "tenant": "a"}} for t in names)
    await counted(fleet, done=2, held=1, awaiting=1, running=1, waiting=9)
    figures = await scrape(admin)
    assert figures(BACKLOG) == 1  # the attempt that runs
    assert (figures("toolrail_open_breakers"), figures("toolrail_live_workers")) == (1, 1)
    assert [figures("toolrail_open_calls", state=s) for s in ("dead", "held")] == [1, 1]


async def test_a_limit_counts_the_calls_that_it_would_let_through(fleet, tools):
    @tools.read(limits=[Limit("slow", rate="1/day", burst=2, per="{principal.tenant}")])
    async def rationed() -> None:
        """Has two tokens for each tenant."""

    async with fleet.new_worker(tools):
        client, admin = await fleet.client(), await fleet.admin()
        await client.call("rationed", principal={"id": "u", "tenant": "a"})
        await admin.pause("kit")
        await client.submit_many(
            {"tool": "rationed", "principal": {"id": "u", "tenant": t}} for t in "aaabbb"
        )
        await counted(fleet, waiting=6)
    await admin.resume("kit")
    assert (await scrape(admin))(BACKLOG) == 1 + 2


async def test_a_figure_that_is_not_known_is_left_out(fleet, tools):
    @tools.read()
    async def get() -> None:
        """Read."""

    await fleet.serve(tools)
    proxy = await fleet.proxy()
    closed = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1")
    nowhere = f"127.0.0.1:{closed.sockets[0].getsockname()[1]}"
    async with closed, Admin(kafka=nowhere, postgres=proxy.url, namespace=fleet.namespace) as admin:
        figures = await scrape(admin)
    assert figures("toolrail_dependency_up", dependency="kafka") == 0
    assert (figures(BACKLOG), figures("toolrail_oldest_wait_seconds")) == (None, None)
    assert figures("toolrail_live_workers") == 1

    async with Admin(kafka=fleet.kafka, postgres=proxy.url, namespace=fleet.namespace) as admin:
        proxy.refusing = True
        proxy.cut()
        figures = await scrape(admin)
        assert [(s.labels["dependency"], s.value) for s in figures.all] == [
            ("kafka", 1),
            ("ledger", 0),
        ]
        proxy.resume()

        async def is_back():
            return (await scrape(admin))(BACKLOG) == 0

        await until(is_back)
