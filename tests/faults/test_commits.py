"""Commits that are lost, unheard or late, and batches that race each other."""

import asyncio

import pytest

from tests.support.fleet import until
from toolrail.infra.ledger.queries import Queries
from toolrail.tools import Context, RetryPolicy

CALL, RESULT, COMMIT = b'"arguments"', b'"finished_at"', b"COMMIT"
SOMEONE_WAITS = "EXISTS (SELECT FROM pg_locks WHERE NOT granted)"
WAITS_IN = "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ '{}')"


@pytest.fixture
def ran(fleet, tools, signals):
    ran = []

    @tools.write(key="k", effect="transactional", retry=RetryPolicy(base=0.01))
    async def add(ctx: Context, wait: bool = False):
        ran.append(ctx.call_id)
        if wait:
            await signals["go"].wait()
        await ctx.db.execute(f"INSERT INTO {fleet.namespace}.added VALUES ($1)", ctx.call_id)

    @tools.write(key="k")
    async def charge(ctx: Context):
        ran.append(ctx.call_id)

    return ran


@pytest.fixture
async def proxy(fleet, tools, ran):
    proxy = await fleet.proxy()
    await fleet.serve(tools, postgres=proxy.url)
    await fleet.sql("CREATE TABLE {schema}.added (id text)")
    return proxy


@pytest.fixture
async def client(fleet, proxy, ran):
    client = await fleet.client()
    await client.call("charge", {})
    ran.clear()
    return client


async def one_outcome_each(fleet):
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.outbox)")
    results = await fleet.dump("results")
    return len({(r["id"], r["finished_at"]) for r in results}) == len({r["id"] for r in results})


async def test_a_transactional_write_commits_once_whatever_becomes_of_its_commit(fleet, proxy, ran):
    client = await fleet.client()
    for action in ("drop", "drop_reply", "strand"):
        sprung = proxy.trap(RESULT, COMMIT, action=action)
        pending = await client.submit("add", {}, id=action)
        await sprung.wait()
        if action == "strand":  # the row still says `running`, and the commit is yet to come
            await fleet.holds(SOMEONE_WAITS)
        proxy.resume()
        assert (await pending.result()).applied == "yes"
    assert ran == ["drop", "drop", "drop_reply", "strand"]
    added = await fleet.sql("SELECT id FROM {schema}.added ORDER BY id")
    assert [row["id"] for row in added] == ["drop", "drop_reply", "strand"]
    assert await one_outcome_each(fleet)


@pytest.mark.parametrize("step", [CALL, RESULT])
async def test_a_batch_in_doubt_strands_no_call_and_repeats_none(fleet, proxy, client, ran, step):
    pendings = []
    for action in ("drop", "drop_reply", "strand"):
        sprung = proxy.trap(step, action=action)
        pendings.append(await client.submit("charge", {}, id=action))
        await sprung.wait()
        await until(lambda action=action: action in ran)
        await fleet.holds("(SELECT bool_and(state = 'done') FROM {schema}.every_call)")
        proxy.resume()
    results = [await pending.result() for pending in pendings]
    assert {(result.status, result.attempts) for result in results} == {("ok", 1)}
    assert ran == ["drop", "drop_reply", "strand"]
    assert await one_outcome_each(fleet)
    assert not await fleet.sql("SELECT FROM {schema}.events")


async def test_a_new_owner_waits_for_the_old_owners_batch(fleet, client):
    async with fleet.db.acquire() as db, db.transaction():
        await db.execute(f"LOCK {fleet.namespace}.finished")  # so that the batch stays under way
        pending = await client.submit("charge", {})
        await fleet.holds(WAITS_IN.format("commit_batch"))
        take = Queries(fleet.namespace).take_partitions
        taking = asyncio.create_task(fleet.sql(take, "kit", [0], 7))
        await fleet.holds(WAITS_IN.format("SET epoch"))
    assert (await taking)[0]["next_offset"] == 2
    assert (await pending.result()).status == "ok"


async def test_an_owner_that_is_fenced_again_and_again_skips_nothing(fleet, proxy, ran):
    client, ids, pendings = await fleet.client(), [], []
    for round in range(8):
        ids += (batch := [f"{round}-{n}" for n in range(30)])
        pendings += await client.submit_many({"id": id, "tool": "charge"} for id in batch)
        await fleet.sql(
            "UPDATE {schema}.partitions SET epoch = nextval('{schema}.numbers'), worker = 7"
        )
        await fleet.shared_by(1)
    assert {(await pending.result()).status for pending in pendings} == {"ok"}
    assert ran == ids


@pytest.mark.parametrize("first", ["outcome", "resend"])
async def test_a_resend_that_races_the_outcome_is_heard(fleet, proxy, ran, signals, first):
    client = await fleet.client()
    call = {"id": "c", "tool": "add", "arguments": {"wait": True}}
    (pending,) = await client.submit_many([call])
    await until(lambda: ran)
    resend = call | {"metadata": {"again": 1}}
    if first == "outcome":  # is stored, and not committed, when the resend is admitted
        sprung = proxy.trap(RESULT, COMMIT, action="hold")
        signals["go"].set()
        await sprung.wait()
        (again,) = await client.submit_many([resend])
    else:  # has been found to have no result, and is about to be put to rest
        sprung = proxy.trap(b"compared = true", COMMIT, action="hold")
        (again,) = await client.submit_many([resend])
        await sprung.wait()
        signals["go"].set()
    await fleet.holds(SOMEONE_WAITS)
    proxy.resume()
    assert [(await each.result()).status for each in (pending, again)] == ["ok", "ok"]
    assert ran == ["c"]


async def test_a_worker_whose_batches_are_refused_gives_up_its_partitions(fleet, tools, ran):
    broken = await fleet.serve(tools, lease_seconds=1, stuck_seconds=1)
    await fleet.sql(f"ALTER TABLE {{schema}}.calls ADD CHECK (worker <> {broken._id})")
    pending = await (await fleet.client()).submit("charge", {}, id="c")
    await until(lambda: "ledger" in broken._health.fatal())
    await until(lambda: not broken._parts.group.consumer.subscription())
    await fleet.serve(tools)
    assert ((await pending.result()).attempts, ran) == (1, ["c"])
