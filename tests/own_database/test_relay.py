"""A call is sent if and only if its transaction commits, and in its key's order."""

import asyncio
import signal

import httpx
import pytest

from benchmarks.pgbouncer import PROGRAM, PgBouncer
from tests.own_database.toolset import money
from tests.support.fleet import until
from toolrail.contracts.messages import Call, CatalogEntry
from toolrail.infra.stack.ports import free_ports
from toolrail.ops.relay import term
from toolrail.ops.relay.page import Enqueued, Offered, in_waves
from toolrail.ops.relay.relay import Relay, RelaySettings
from toolrail.producers import Client
from toolrail.tools import Context, Toolset

IS_EMPTY = "NOT EXISTS (SELECT FROM {schema}.enqueued)"


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, own, tmp_path):
    if request.param == "direct":
        yield own.url
        return
    if not PROGRAM:
        pytest.skip("PgBouncer is not installed")
    server = PgBouncer(tmp_path / "pgbouncer", own.url)
    server.start()
    yield server.address
    server.kill()


async def test_only_what_commits_is_sent_also_if_it_commits_late(fleet, own, url):
    relay = await own.relay(url=url)  # before the namespace's first worker
    async with own.pool.acquire() as slow, slow.transaction():
        await own.enqueue("late", db=slow, account="B")
        async with own.pool.acquire() as db:
            await db.execute("BEGIN")
            await own.enqueue("undone", db=db)
            await db.execute("ROLLBACK")
        for n in range(30):
            await own.enqueue(f"c{n}")
        await fleet.serve(money(url))
        await own.holds("(SELECT count(*) = 30 FROM paid)")
    await own.holds(f"(SELECT count(*) = 31 FROM paid) AND {IS_EMPTY}")
    assert await own.paid() == [*(f"c{n}" for n in range(30)), "late"]
    assert await relay.stop() == 0


async def test_a_call_whose_tool_is_not_deployed_holds_up_no_other(fleet, own):
    await fleet.serve(money(own.url))
    (port,) = free_ports(1)
    await own.relay("--metrics-port", str(port))
    for id, tool in ("m1", "mail"), ("m2", "mail"), ("c", "pay"):
        await own.enqueue(id, tool)
    await own.holds("EXISTS (SELECT FROM paid)")
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:

        async def counts_them():
            return 'enqueued_calls{state="waiting"} 2' in (await http.get("/metrics")).text

        await until(counts_them)
        assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200] * 2
    assert "2 enqueued calls wait" in (await fleet.cli("doctor", database=own.url)).out
    post, mailed = Toolset("post", partitions=1), []

    @post.write(key="account:{account}")
    def mail(ctx: Context, account: str):
        mailed.append(ctx.call_id)

    await fleet.serve(post)
    await own.holds(IS_EMPTY)
    assert mailed == ["m1", "m2"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=lambda each: each.name)
async def test_the_next_relay_keeps_the_order_of_every_key(fleet, own, fault):
    async with fleet.new_worker(money(own.url)):
        pass
    first, ids = await own.relay(), []
    await first.logged("now sends")
    second = await own.relay()
    for n in range(40):
        if n == 20:
            await own.holds("NOT EXISTS (SELECT FROM {schema}.enqueued WHERE state = 'new')")
            first.signal(fault)
        ids.append(f"c{n}")
        await own.enqueue(ids[-1], "move", account=f"X{n}", to="shared")
    await second.logged("now sends")
    first.signal(signal.SIGCONT)
    await own.holds("NOT EXISTS (SELECT FROM {schema}.enqueued WHERE state = 'new')")
    await fleet.serve(money(own.url))
    await own.holds(IS_EMPTY)
    assert (await own.paid())[::2] == ids


async def test_what_must_not_be_sent_is_set_aside_with_the_reason(fleet, own):
    await fleet.serve(money(own.url))
    await own.enqueue("old", account="sent")
    await own.sql(
        "UPDATE {schema}.enqueued SET state = 'sent', first_sent_at = now() - '15 d'::interval"
    )
    await own.enqueue("unsent")
    await own.sql("UPDATE {schema}.enqueued SET enqueued_at = now() - '15 d'::interval")
    await own.sql("INSERT INTO {schema}.enqueued (call) VALUES ('{')")
    await own.enqueue("unsent", account="A", then="other")
    twice = '{"id": "twice", "tool": "pay", "arguments": {"a": [{"b": 1, "b": 2}]}}'
    await own.sql("SELECT {schema}.enqueue($1)", twice)
    await own.relay()
    await own.holds("(SELECT bool_and(state = 'set_aside') FROM {schema}.enqueued)")
    problems = await own.sql("SELECT problem FROM {schema}.enqueued ORDER BY number")
    for (problem,), cause in zip(
        problems, ["forgotten", "not UTF-8 JSON", "earlier", "more than once"], strict=True
    ):
        assert cause in problem
    assert len(await own.paid()) == 1


async def test_a_page_of_many_waves_keeps_the_lease(fleet, own, monkeypatch):
    await fleet.serve(money(own.url))
    for n in range(5):
        await own.enqueue(f"c{n}", "move", account=f"X{n}", to="shared")
    real, ends = Client.submit_many, set()

    async def submit_many(*given):
        ends.add((await own.sql("SELECT expires_at FROM {schema}.relay_lease"))[0][0])
        return await real(*given)

    monkeypatch.setattr(Client, "submit_many", submit_many)
    monkeypatch.setattr(term, "RENEW_SECONDS", 0)
    settings = RelaySettings(kafka=fleet.kafka, namespace=fleet.namespace, database=own.url)
    relay = asyncio.create_task(Relay(settings).run())
    await own.holds(IS_EMPTY)
    while relay.cancel():
        await asyncio.wait([relay], timeout=5)
    assert len(ends) == 5


async def test_a_relay_that_may_not_create_its_tables_says_what_to_do(fleet, own):
    ran = await fleet.cli("relay", "--no-create", database=own.url)
    assert (ran.code, "migrate --database" in ran.err) == (1, True)


def test_a_call_is_sent_only_once_kafka_has_those_that_it_must_follow():
    spec = money(None).tools["move"].spec
    offered = Offered([CatalogEntry(**vars(spec), topic="", partitions=1, id_memory_seconds=1)])
    calls = [
        Enqueued(n, Call(id="c", tool="move", arguments={"account": a, "to": b}))
        for n, (a, b) in enumerate(["AB", "CD", "AB", "BE", "FG"])
    ]
    assert [[n for n, _ in wave] for wave in in_waves(calls, offered)] == [[0, 1, 2], [3, 4]]
