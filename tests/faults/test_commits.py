"""Commits that are lost, unheard or late, and turns that race each other."""

import asyncio

import pytest

from tests.support.fleet import until
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.ledger import Ledger
from toolrail.infra.settings import Settings
from toolrail.tools import Context, RetryPolicy
from toolrail.workers.marks import MarkReader
from toolrail.workers.ownership import Ownership
from toolrail.workers.recovery import Recovery

CALL, RESULT, COMMIT = b'"arguments"', b'"finished_at"', b"COMMIT"
SOMEONE_WAITS = "EXISTS (SELECT FROM pg_locks WHERE NOT granted)"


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

    tools.read(name="idle")(charge)
    return ran


@pytest.fixture
async def proxy(fleet, tools, ran):
    proxy = await fleet.proxy()
    await fleet.serve(tools, postgres=proxy.url)
    await fleet.sql("CREATE TABLE {schema}.added (id text)")
    return proxy


@pytest.fixture
async def client(fleet, proxy, ran):
    """While any tool is paused, even a turn of one call is a transaction."""
    client = await fleet.client()
    await (await fleet.admin()).pause("idle")
    await client.call("charge", {})
    await fleet.sql("DELETE FROM {schema}.calls")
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
async def test_a_turn_in_doubt_strands_no_call_and_repeats_none(fleet, proxy, client, ran, step):
    pendings = []
    for action in ("drop", "drop_reply", "strand"):
        sprung = proxy.trap(step, COMMIT, action=action)
        pendings.append(await client.submit("charge", {}, id=action))
        await sprung.wait()
        await until(lambda action=action: action in ran)
        await fleet.holds("(SELECT bool_and(state = 'done') FROM {schema}.calls)")
        proxy.resume()
    results = [await pending.result() for pending in pendings]
    assert {(result.status, result.attempts) for result in results} == {("ok", 1)}
    assert ran == ["drop", "drop_reply", "strand"]
    assert await one_outcome_each(fleet)
    assert not await fleet.sql("SELECT FROM {schema}.events")


async def test_a_new_owner_waits_for_the_old_owners_insert(fleet, proxy, client):
    sprung = proxy.trap(CALL, action="hold_reply")
    pending = await client.submit("charge", {})
    await sprung.wait()
    ledger = Ledger(fleet.postgres, fleet.namespace, label="rival", timeout_seconds=30)
    async with ledger, Connection(Settings.load(kafka=fleet.kafka)) as kafka:
        marks = MarkReader(ledger, kafka, "kit")
        unused = dict.fromkeys(("reader", "admission", "recorder", "lost")) | {"own_marks": {}}
        recovery = Recovery(ledger=ledger, kafka=kafka, toolset="kit", marks=marks, **unused)
        rival = Ownership(ledger, "kit", 7, recovery)
        rival.assign({0}, 1)
        taking = asyncio.create_task(rival.run(is_member=None))
        await fleet.holds(SOMEONE_WAITS)
        assert not rival.owned
        proxy.resume()
        await rival.complete.wait()
        taking.cancel()
    assert rival.owned[0].admitted == 2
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
    pendings = await client.submit_many([call])
    await until(lambda: ran)

    async def resend():
        pendings.extend(await client.submit_many([call | {"metadata": {"again": 1}}]))

    async def outcome():
        signals["go"].set()

    steps, mark = (
        ((outcome, resend), RESULT) if first == "outcome" else ((resend, outcome), b"again")
    )
    sprung = proxy.trap(mark, COMMIT, action="hold")
    await steps[0]()
    await sprung.wait()
    await steps[1]()
    await fleet.holds(SOMEONE_WAITS)
    proxy.resume()
    assert [(await pending.result()).status for pending in pendings] == ["ok", "ok"]
    assert ran == ["c"]


async def test_a_suspect_starts_only_once_the_last_attempt_is_stored(fleet, tools, signals):
    unstored = []

    @tools.write(key="{key}", effect="idempotent")
    async def push(key: str):
        unstored.append(worker._writer._finished[:])
        signals["started"].set()
        await signals["go"].wait()

    proxy = await fleet.proxy()
    worker = await fleet.serve(tools, postgres=proxy.url)
    admin, client = await fleet.admin(), await fleet.client()
    await admin.pause("push")
    pendings = [await client.submit("push", {"key": key}) for key in "ab"]
    await fleet.holds("(SELECT count(*) = 2 FROM {schema}.calls)")
    await fleet.sql("UPDATE {schema}.calls SET crashes = 2")
    await fleet.sql("UPDATE {schema}.partitions SET epoch = epoch + 1, worker = 7")
    await fleet.shared_by(1)
    await admin.resume("push")
    await signals["started"].wait()
    sprung = proxy.trap(CALL, action="hold_reply")
    await client.submit("push", {})
    await sprung.wait()
    signals["go"].set()
    await until(lambda: not worker._writer.attempts.running)
    proxy.resume()
    assert {(await pending.result()).status for pending in pendings} == {"ok"}
    assert unstored == [[], []]
