"""Turns of one statement, and what may change in the ledger while one is on its way."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.support.fleet import until
from toolrail.contracts.records import identify
from toolrail.tools import Context

CALL, RESULT = b'"arguments"', b'"finished_at"'
RAISE_EPOCH = """UPDATE {schema}.partitions SET epoch = nextval('{schema}.numbers'), worker = 7
    RETURNING epoch"""


@pytest.fixture
async def site(fleet, tools, signals):
    tokens = {}

    @tools.write(key="k")
    async def charge(ctx: Context, wait: bool = False):
        assert tokens.setdefault(ctx.call_id, ctx.fencing_token) == ctx.fencing_token
        if wait:
            await signals["go"].wait()

    async def states():
        rows = await fleet.sql("SELECT id, state FROM {schema}.calls")
        return {row["id"].decode(): row["state"] for row in rows}

    proxy = await fleet.proxy()
    worker = await fleet.serve(tools, postgres=proxy.url)
    await until(lambda: all(o.sweep_from is None for o in worker._writer.ownership.owned.values()))
    client, admin = await fleet.client(), await fleet.admin()
    return SimpleNamespace(proxy=proxy, client=client, admin=admin, tokens=tokens, states=states)


@pytest.fixture
async def pair(fleet, site):
    """A write that runs until `go`, and one that waits behind it."""
    first = await site.client.submit("charge", {"wait": True}, id="first")
    second = await site.client.submit("charge", {}, id="second")
    await fleet.holds("(SELECT count(*) = 2 FROM {schema}.calls)")
    await until(lambda: site.tokens)
    return first, second


async def ending(site, signals, action="hold"):
    sprung = site.proxy.trap(RESULT, action=action)
    signals["go"].set()
    await sprung.wait()


async def admitting(site, action="hold"):
    sprung = site.proxy.trap(CALL, action=action)
    pending = await site.client.submit("charge", {}, id="c")
    await sprung.wait()
    return pending


async def test_a_lone_call_is_admitted_and_claimed_by_one_statement(fleet, site):
    pending = await admitting(site, "hold_reply")
    await fleet.holds("(SELECT next_offset = 1 FROM {schema}.partitions)")
    assert (await site.states(), site.tokens) == ({"c": "running"}, {})
    site.proxy.resume()
    assert (await pending.result()).attempts == 1


async def test_a_write_makes_way_for_the_next_by_one_statement(fleet, site, pair, signals):
    await ending(site, signals, "hold_reply")
    await fleet.holds("EXISTS (SELECT FROM {schema}.outbox WHERE topics[1] LIKE '%.results')")
    assert await site.states() == {"first": "done", "second": "running"}
    site.proxy.resume()
    assert [(await each.result()).attempts for each in pair] == [1, 1]
    assert site.tokens["first"] < site.tokens["second"]


async def test_a_fenced_worker_admits_nothing(fleet, site):
    pending = await admitting(site)
    [(epoch,)] = await fleet.sql(RAISE_EPOCH)
    site.proxy.resume()
    assert (await pending.result()).attempts == 1
    assert site.tokens["c"] > epoch


async def test_a_fenced_worker_claims_nothing(fleet, site, pair, signals):
    await ending(site, signals)
    [(epoch,)] = await fleet.sql(RAISE_EPOCH)
    site.proxy.resume()
    assert [(await each.result()).attempts for each in pair] == [1, 1]
    assert site.tokens["second"] > epoch


async def test_an_epoch_is_not_raised_under_a_statement(fleet, site):
    async with fleet.db.acquire() as db:
        await db.execute("BEGIN")
        await db.execute(
            f"""INSERT INTO {fleet.namespace}.calls
            (ident, seq, token, partition, version, attempts, toolset, state, tool, id, record)
            VALUES ($1, 0, 0, 0, 1, 0, '', 'waiting', '', '', '')""",
            identify("kit", None, "c"),
        )
        pending = await site.client.submit("charge", {}, id="c")
        await fleet.holds("EXISTS (SELECT FROM pg_locks WHERE NOT granted)")
        free = await fleet.sql("SELECT FROM {schema}.partitions FOR UPDATE SKIP LOCKED")
        await db.execute("ROLLBACK")
    assert not free
    assert (await pending.result()).status == "ok"


@pytest.mark.parametrize("step", ["admitting", "ending"])
async def test_a_pause_that_comes_first_holds(fleet, site, signals, step):
    if step == "ending":
        await site.client.submit("charge", {"wait": True}, id="first")
        pending = await site.client.submit("charge", {}, id="c")
        await fleet.holds("(SELECT count(*) = 2 FROM {schema}.calls)")
        await ending(site, signals)
    else:
        pending = await admitting(site)
    await site.admin.pause("charge")
    site.proxy.resume()
    await site.client.submit("charge", {}, id="later")
    await fleet.holds("EXISTS (SELECT FROM {schema}.calls WHERE id = 'later')")
    assert (await site.states())["c"] == "waiting"
    await site.admin.resume("charge")
    assert (await pending.result()).attempts == 1


async def test_a_call_that_is_cancelled_first_does_not_start(site, pair, signals):
    await ending(site, signals)
    await site.admin.cancel("second")
    site.proxy.resume()
    assert (await pair[1].result()).error.code == "cancelled"
    assert (await site.client.call("charge", {}, id="third")).status == "ok"
    assert list(site.tokens) == ["first", "third"]


async def test_an_ending_that_does_not_take_hold_frees_nothing(fleet, site, pair, signals):
    await ending(site, signals)
    await fleet.sql("UPDATE {schema}.calls SET token = token + 1 WHERE id = 'first'")
    site.proxy.resume()
    await fleet.holds("EXISTS (SELECT FROM {schema}.events WHERE kind = 'late_result')")
    assert await site.states() == {"first": "running", "second": "waiting"}
    assert not await fleet.sql("SELECT FROM {schema}.outbox WHERE topics[1] LIKE '%.results'")
    assert not await fleet.dump("results")


async def test_every_sender_hears_of_an_ending(fleet, site, pair, signals):
    again = await site.client.submit("charge", {"wait": True}, id="first")
    await fleet.holds("EXISTS (SELECT FROM {schema}.senders)")
    signals["go"].set()
    results = await asyncio.gather(*(each.result() for each in (*pair, again)))
    assert {(result.status, result.attempts) for result in results} == {("ok", 1)}


@pytest.mark.parametrize("action", ["drop", "drop_reply", "strand"])
async def test_a_statement_in_doubt_strands_no_call_and_repeats_none(fleet, site, signals, action):
    pendings = [await admitting(site, action)]
    await pendings[0].result()
    writers = """(SELECT count(*) = 1 FROM pg_stat_activity WHERE application_name =
        (SELECT 'toolrail:' || id || ':writer' FROM {schema}.workers))"""
    assert (await fleet.sql(f"SELECT {writers}"))[0][0]  # so that a stranded one can't come late
    site.proxy.resume()
    pendings += [await site.client.submit("charge", {"wait": True}, id=id) for id in "de"]
    await fleet.holds("(SELECT count(*) = 3 FROM {schema}.calls)")
    await ending(site, signals, action)
    results = [await pending.result() for pending in pendings]
    assert {(result.status, result.attempts) for result in results} == {("ok", 1)}
    assert list(site.tokens) == ["c", "d", "e"]
