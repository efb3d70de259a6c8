"""Reports on a long history: the tallies agree with the calls, and few of those are read."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.fleet import until
from toolrail.infra.errors import Unreachable
from toolrail.infra.ledger import Ledger
from toolrail.infra.ledger.migrate import migrate
from toolrail.ops.admin import stats
from toolrail.tools import Limit, TryAgain
from toolrail.workers.store import tallies
from toolrail.workers.store.retention import prune
from toolrail.workers.store.tallies import tally

REGISTER = """
    WITH added AS (INSERT INTO {schema}.toolsets VALUES ('kit', 1), ('other', 1))
    INSERT INTO {schema}.tools
    SELECT name, 1, toolset, 'read', convert_to(json_build_object(
        'name', name, 'version', 1, 'toolset', toolset, 'description', '', 'effect', 'read',
        'key', NULL, 'input_schema', '{"type": "object"}'::json
    )::text, 'UTF8'), '{"limits": []}'
    FROM (VALUES ('get', 'kit'), ('put', 'kit'), ('ask', 'other')) AS t (name, toolset)"""
# The calls $1 to $2, in batches of ten. The first ended $3 ago, and each later batch $4 after it.
FILL = """
    WITH added AS (
        INSERT INTO {schema}.finished (
            position, admitted_at, finished_at, version, revision, attempts, may_have_applied,
            by_fingerprint, call_hash, toolset, tool, effect, code, id, tenant, arguments, output
        )
        SELECT n, at - (1 + n / 10 % 97) * interval '1 ms', at, 1, 0, 1, false, false,
            uuid_send(gen_random_uuid()), (ARRAY['kit', 'kit', 'other', 'kit'])[1 + n % 4],
            (ARRAY['get', 'put', 'ask', 'typo'])[1 + n % 4], 'read',
            (ARRAY['busy', 'gone', 'gone'])[n % 11], convert_to(n::text, 'UTF8'),
            (ARRAY['acme', 'bolt']::bytea[])[n % 3], '{"n":1}', 'null'
        FROM generate_series($1::int, $2::int) AS n,
            coalesce(now() - $3::interval + (n - $1) / 10 * $4::interval) AS at
        RETURNING *
    )
    INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail, actor)
    SELECT call_hash, 0, 0, kind, '', 'olga'
    FROM added, unnest('{approved,replayed}'::text[]) AS kind
    WHERE position % 50 = 0"""
TALLIED = "SELECT coalesce(sum(calls), 0) FROM {schema}.tallies WHERE tenant = '\\xff'"
HOUR, SECOND = timedelta(hours=1), timedelta(seconds=1)


@pytest.fixture
async def ledger(fleet, monkeypatch):
    monkeypatch.setattr(tallies, "MIN_ROWS", 1)
    monkeypatch.setattr(tallies, "PAGE_ROWS", 300)
    async with Ledger(fleet.postgres, fleet.namespace, label="test", timeout_seconds=30) as ledger:
        await migrate(ledger, create=True)
        await fleet.sql(REGISTER)
        yield ledger


async def value(fleet, query, *values):
    return (await fleet.sql(query, *values))[0][0]


async def tally_all(fleet, ledger, count):
    async def is_done():
        await tally(ledger)
        return await value(fleet, TALLIED) >= count

    await until(is_done)
    assert await value(fleet, TALLIED) == count


@pytest.fixture
def assert_agreement(fleet, monkeypatch):
    async def figures(admin, exact_calls, **where):
        monkeypatch.setattr(stats, "EXACT_CALLS", exact_calls)
        tools, steps = await admin.stats(**where), await admin.activity(**where)
        rest = {"p50_seconds", "p95_seconds", "arguments", "sequences"}
        return (
            [each.model_dump(exclude=rest) for each in tools],
            (sum(step.calls for step in steps), sum(step.failed for step in steps)),
            [time for each in tools for time in (each.p50_seconds, each.p95_seconds)],
        )

    async def check(total):
        admin, since = await fleet.admin(), datetime.now(UTC) - 100 * HOUR
        for tenant in ("acme", "", None):
            tools, sums, times = await figures(admin, 10**6, tenant=tenant, since=since)
            tallied = await figures(admin, 1, tenant=tenant, since=since)
            assert tallied == (tools, sums, pytest.approx(times, rel=0.091))
            assert {each["tool"] for each in tools} == {"get", "put", "ask"}
            assert any(each["errors"] and each["stepped_in"] for each in tools)
        assert sums[0] == total

    return check


async def test_workers_that_are_killed_count_each_call_once(fleet, ledger, assert_agreement):
    await fleet.sql(FILL, 1, 3000, 50 * HOUR, HOUR / 6)
    await assert_agreement(3000)
    killed = [asyncio.create_task(tally(ledger)) for _ in range(2)]
    await until(lambda: value(fleet, TALLIED))
    for each in killed:
        each.cancel()
    await asyncio.wait(killed)
    await assert_agreement(3000)
    await asyncio.gather(*(tally_all(fleet, ledger, 3000) for _ in range(3)))
    await fleet.sql(FILL, 3001, 3100, 0 * SECOND, 0 * SECOND)
    await assert_agreement(3100)


async def test_a_call_that_is_committed_late_is_waited_for(fleet, ledger, monkeypatch):
    looks, fetch = [], ledger.fetch
    monkeypatch.setattr(ledger, "fetch", lambda *asked: looks.append(asked[0]) or fetch(*asked))
    await fleet.sql(FILL, 1, 10, HOUR, SECOND)
    async with fleet.db.acquire() as slow, slow.transaction():
        await slow.execute(FILL.replace("{schema}", fleet.namespace), 11, 20, 2 * HOUR, SECOND)
        tallying = asyncio.create_task(tally(ledger))
        await until(lambda: tallying.done() or looks.count(ledger.sql.archivers) > 1)
    await tallying
    assert await value(fleet, TALLIED) == 20


async def test_a_result_that_is_stored_late_is_counted_and_keeps_its_time(fleet, ledger):
    await fleet.sql(FILL, 1, 10, HOUR, SECOND)
    await tally_all(fleet, ledger, 10)
    ended_at = datetime.now(UTC).replace(microsecond=0) - 2 * HOUR
    await fleet.sql(
        """INSERT INTO {schema}.calls (position, lane, fencing_token, worker, partition, version,
            attempts, by_fingerprint, call_hash, toolset, state, tool, id, record, admitted_at)
        VALUES (11, 1, 1, 1, 0, 1, 1, false, 'late', 'kit', 'running', 'get', 'late', '{}', $1)""",
        ended_at - SECOND,
    )
    await fleet.sql(
        """SELECT FROM {schema}.store_transitions(ARRAY[json_populate_record(
            NULL::{schema}.transition,
            json_build_object('call_hash', 'late', 'was', 'running', 'fencing_token', 1,
                'was_revision', 0, 'state', 'done', 'revision', 0, 'attempts', 1, 'output', 'null',
                'may_have_applied', false, 'finished_at', $1::float8)
        )], '{}', '{}', 1)""",
        ended_at.timestamp(),
    )
    await tally_all(fleet, ledger, 11)
    [(at, result)] = await fleet.sql(
        "SELECT finished_at, result FROM {schema}.every_call WHERE id = 'late'"
    )
    assert (at, f"{ended_at:%FT%T}" in result.decode()) == (ended_at, True)
    assert await value(fleet, "SELECT min(ended_at) FROM {schema}.tallies") <= ended_at


async def test_old_tallies_are_merged_and_then_dropped(fleet, ledger, assert_agreement):
    await fleet.sql(FILL, 1, 3000, HOUR / 6, SECOND)
    await tally_all(fleet, ledger, 3000)
    await fleet.sql("UPDATE {schema}.tallies SET ended_at = ended_at - interval '30 h'")
    await fleet.sql(FILL, 3001, 3010, 5 * SECOND, SECOND)
    await tally_all(fleet, ledger, 3010)
    spans = "SELECT array_agg(DISTINCT span_seconds) FROM {schema}.tallies"
    assert await value(fleet, spans) == [5, 1440]
    await assert_agreement(3010)
    for toolset in ("kit", "other"):
        await prune(ledger, toolset, HOUR.total_seconds())
    assert (await value(fleet, spans), await value(fleet, TALLIED)) == ([5], 10)


async def test_a_worker_keeps_the_tallies(fleet, ledger, tools):
    tools.read(name="look", key=None)(lambda: None)
    await fleet.sql(FILL, 1, 10, HOUR, SECOND)
    await fleet.serve(tools)
    await fleet.holds(f"({TALLIED}) = 10")


async def test_no_report_reads_the_whole_archive(fleet, ledger, monkeypatch):
    total, admin, read = 20_000, await fleet.admin(), []
    monkeypatch.setattr(tallies, "PAGE_ROWS", total)
    monkeypatch.setattr(stats, "EXACT_CALLS", 200)
    monkeypatch.setattr(stats, "SEARCHED_CALLS", 200)
    await fleet.sql(FILL, 1, total, HOUR, SECOND)
    await tally_all(fleet, ledger, total)
    await fleet.sql(
        """UPDATE {schema}.finished
        SET principal = id, applied = (ARRAY['yes', 'no'])[position % 3],
        key = convert_to((position % 2000)::text, 'UTF8'),
        tenant = CASE position WHEN 4 THEN 'rare' ELSE tenant END"""
    )
    await fleet.sql("ANALYZE {schema}.finished")
    transaction = admin._transaction
    so_far = f"""SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relid = '{fleet.namespace}.finished'::regclass"""

    @contextlib.asynccontextmanager
    async def counted():
        async with transaction() as db:
            before = await db.fetchval(so_far)
            yield db
            read.append(await db.fetchval(so_far) - before)

    monkeypatch.setattr(admin, "_transaction", counted)
    middle = datetime.now(UTC) - HOUR + 1000 * SECOND
    (older,) = await admin.calls(until=middle, limit=1)
    assert len(await admin.calls(after=older.cursor)) == 50
    for where in ({}, {"state": "done"}, {"tool": "put"}, {"tenant": "acme"}, {"since": middle}):
        assert len(await admin.calls(**where)) == 50
    for where, count in (({"key": "7"}, 10), ({"principal": "7"}, 1), ({"tenant": "rare"}, 1)):
        assert len(await admin.calls(**where)) == count
    assert await admin.calls(state="dead") == await admin.calls(run_id="none") == []
    assert sum(each.calls for each in await admin.stats()) == total * 3 // 4
    assert (await admin.stats(tool="put", tenant="acme"))[0].arguments
    assert sum(each.calls for each in await admin.activity()) == total
    await admin.status()
    assert 0 < max(read) < total / 10, read


async def test_pages_go_through_open_and_finished_calls_in_one_order(fleet, ledger):
    await fleet.sql(FILL, 1, 40, HOUR, SECOND)
    await fleet.sql(
        """WITH gone AS (DELETE FROM {schema}.finished WHERE position % 3 = 0 RETURNING *)
        INSERT INTO {schema}.calls (position, fencing_token, partition, version, attempts,
            by_fingerprint, call_hash, toolset, state, tool, id, record, admitted_at)
        SELECT position, 0, 0, 1, 0, false, call_hash, toolset, 'incoming', tool, id, '{}',
            admitted_at FROM gone"""
    )
    admin, listed = await fleet.admin(), []
    while page := await admin.calls(limit=7, after=listed[-1].cursor if listed else None):
        listed += page
    order = [(call.admitted_at, int(call.id)) for call in listed]
    assert (len(order), order) == (40, sorted(set(order), reverse=True))


@pytest.mark.parametrize("how", ["times out", "is abandoned"])
async def test_a_report_that_nobody_waits_for_stops_in_the_server(fleet, ledger, monkeypatch, how):
    if how == "times out":
        monkeypatch.setattr(stats.Session, "_timeout_seconds", 3)
    else:
        monkeypatch.setattr(stats.Session, "_timeout_seconds", 600)
    admin = await fleet.admin()
    is_waiting = """EXISTS (
        SELECT FROM pg_locks WHERE relation = '{schema}.finished'::regclass AND NOT granted)"""
    async with fleet.db.acquire() as other, other.transaction():
        await other.execute(f"LOCK {fleet.namespace}.finished")
        listing = asyncio.create_task(admin.calls())
        await fleet.holds(is_waiting)
        if how == "is abandoned":
            listing.cancel()
        with pytest.raises((Unreachable, asyncio.CancelledError)):
            await listing
        await fleet.holds(f"NOT {is_waiting}")


async def test_status_shows_a_limit_that_a_tool_has_shut(fleet, tools):
    @tools.read(key=None, limits=[Limit("provider", rate="100/s")])
    async def look():
        raise TryAgain(after=200)

    await fleet.serve(tools)
    await (await fleet.client()).submit("look")
    await fleet.holds("EXISTS (SELECT FROM {schema}.buckets WHERE shut_until > 0)")
    assert "shut limit   provider, until 20" in (await fleet.cli("status")).out


async def test_the_archive_gives_back_an_id_as_it_was_sent(fleet, tools):
    tools.write(name="put", key=None)(lambda: 7)
    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    uuid = "a08bb0f3-9797-4b5f-9107-8b2c89ae5739"
    for id in (uuid, uuid.upper(), f"-{uuid[1:]}", uuid.replace("5", "g"), uuid.replace("-", "")):
        first, again = [await client.call("put", id=id) for _ in range(2)]
        story = await admin.story(id)
        assert (story.id, story.result.id, story.attempts) == (id, id, 1)
        assert again.model_dump(exclude={"reply"}) == first.model_dump(exclude={"reply"})
