"""The ledger that release 0.1.0 stored, migrated on PostgreSQL alone."""

import asyncio
import json
import secrets

import asyncpg
import pytest

from tests.released.load import released_ledger
from tests.support.fleet import until
from toolrail.infra.errors import ToolrailError
from toolrail.infra.ledger import Ledger
from toolrail.infra.ledger import migrate as migrating
from toolrail.infra.ledger.migrate import migrate, migrations

RENAMED = {
    "ident": "call_hash",
    "seq": "position",
    "token": "fencing_token",
    "action": "fingerprint",
    "doubtful": "may_have_applied",
    "expires_at": "due_at",
}
# The columns that were derived from others, or that only the old worker needed.
DERIVED = {"lane", "incoming_seq", "dead_seq", "done_at", "resent", "first_seq"}
NEEDLESS_WHEN_DONE = {
    *("fencing_token", "worker", "partition", "ready_at", "due_at", "first_died_at", "failures"),
    *("crashes", "cancelled", "forced", "redone", "trace"),
}
KEPT_TABLES = (
    *("approvals", "buckets", "events", "keys", "logins", "outbox", "partitions", "pauses"),
    *("tools", "toolsets", "trust"),
)
OLD_RENEWAL = """
    INSERT INTO released.workers (id, toolset, tools, host, pid, lease_seconds, expires_at)
    VALUES (7, 'bank', '{}', 'elsewhere', 42, $1, clock_timestamp() + make_interval(secs => $1))
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at"""
IS_BLOCKED = """
    SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
    WHERE NOT granted AND datname = current_database()"""


class Interrupted(Exception):
    pass


@pytest.fixture
async def url(stack):
    async with released_ledger((stack.running() or stack.up()).postgres) as url:
        yield url


@pytest.fixture
async def db(url):
    async with asyncpg.create_pool(url, min_size=1) as pool:
        yield pool


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(migrating, "PAGE_ROWS", 7)
    monkeypatch.setattr(migrating, "REPORT_SECONDS", 0)


async def upgrade(url, **options):
    async with Ledger(url, "released", label="toolrail:test", timeout_seconds=30) as ledger:
        await migrate(ledger, create=True, **options)


async def version(db):
    return await db.fetchval("SELECT max(number) FROM released.migrations")


async def rows(db, table):
    found = await db.fetch(f"SELECT * FROM released.{table}")
    return [{RENAMED.get(name, name): value for name, value in row.items()} for row in found]


async def contents(db):
    tables = {name: await rows(db, name) for name in KEPT_TABLES}
    for row in tables["outbox"]:
        del row["id"]
    for row in tables["keys"]:
        assert row.pop("max_priority", "high") == "high"
    for row in tables["tools"]:
        key = json.loads(row["spec"])["key"]
        assert row.pop("key", key) == key
        assert row.pop("used_db_at", None) is row.pop("skipped_db_at", None) is None
        assert row.pop("masked", "[]") == "[]"
    for row in tables["toolsets"]:
        assert row.pop("keep_seconds", None) is None
    return {name: sorted(found, key=repr) for name, found in tables.items()}


@pytest.fixture
async def assert_whole(db):
    """Compares the ledger with what it held before."""
    calls, senders, rest = await rows(db, "calls"), await rows(db, "senders"), await contents(db)
    last_number = await db.fetchval("SELECT last_value + 4095 FROM released.numbers")
    states = {"incoming", "waiting", "running", "awaiting", "done", "dead", "held"}
    assert {call["state"] for call in calls} == states
    assert all((senders, rest["approvals"], rest["outbox"], rest["buckets"], rest["events"]))

    async def check():
        assert await version(db) == max(migrations())
        new = await rows(db, "calls") + await rows(db, "every_call WHERE state = 'done'")
        assert len(new) == len(calls)
        by_hash = {row["call_hash"]: {"output": None, "died_at": None} | row for row in new}
        for old in calls:
            now = by_hash[old["call_hash"]]
            kept = old.keys() - DERIVED - (NEEDLESS_WHEN_DONE if old["state"] == "done" else set())
            assert {name: now[name] for name in kept} == {name: old[name] for name in kept}
            assert (now["first_position"] or now["position"]) == (
                old["first_seq"] or old["position"]
            )
        lanes = {(old["lane"], by_hash[old["call_hash"]]["lane"]) for old in calls}
        assert len(lanes) == len(dict(lanes)) == len({lane for _, lane in lanes})
        resends = {row["digest"]: json.loads(row["record"]) for row in await rows(db, "resends")}
        assert len(resends) == len(senders)
        for sender in senders:
            assert resends[sender["digest"]].items() >= json.loads(sender["echo"]).items()
        assert await contents(db) == rest
        assert await db.fetchval("SELECT nextval('released.numbers')") > last_number
        assert await db.fetchval("SELECT to_regclass('released.unsplit_calls')") is None
        assert await db.fetchval("SELECT to_regproc('released.commit_batch')")

    return check


async def test_everything_survives_and_a_second_run_changes_nothing(url, assert_whole):
    for _ in range(2):
        await upgrade(url)
        await assert_whole()


async def test_it_goes_on_after_an_interruption_at_every_page(url, db, assert_whole, small_pages):
    news = []

    def interrupt(line):
        news.append(int(line.split()[3].rstrip("%")))
        raise Interrupted

    while await version(db) < max(migrations()):
        try:
            await upgrade(url, report=interrupt)
        except Interrupted:
            # This is what makes an earlier release say that the ledger needs a later one.
            assert await db.fetchval("SELECT max(oldest_reader) FROM released.migrations") == 3
    assert len(news) > 3
    assert news == sorted(set(news))
    await assert_whole()


@pytest.mark.parametrize("table", ["outbox", "finished"], ids=["first step", "later step"])
async def test_a_step_that_is_cut_off_leaves_nothing(url, db, assert_whole, small_pages, table):
    def interrupt(line):
        raise Interrupted

    if table == "finished":
        with pytest.raises(Interrupted):
            await upgrade(url, report=interrupt)
    before = await version(db), await rows(db, "calls")
    async with db.acquire() as other, other.transaction():
        await other.execute(f"LOCK released.{table} IN SHARE MODE")
        upgrading = asyncio.create_task(upgrade(url))
        await until(lambda: db.fetchval(IS_BLOCKED))
        upgrading.cancel()
        await asyncio.wait([upgrading])
    assert (await version(db), await rows(db, "calls")) == before
    await upgrade(url)
    await assert_whole()


async def test_several_at_once_share_the_work(url, assert_whole, small_pages):
    await asyncio.gather(*(upgrade(url) for _ in range(3)))
    await assert_whole()


async def test_it_refuses_while_a_lease_is_renewed(url, db):
    await db.execute(OLD_RENEWAL, 600)
    await db.execute("UPDATE released.workers SET expires_at = now() + '1 day' WHERE id <> 7")
    before, news = await rows(db, "calls"), []
    upgrading = asyncio.create_task(upgrade(url, report=news.append))
    await until(lambda: news)
    await db.execute(OLD_RENEWAL, 600)
    with pytest.raises(ToolrailError, match=r"pid 42 on elsewhere serves bank\. Nothing was"):
        await upgrading
    assert (await version(db), await rows(db, "calls")) == (1, before)


async def test_it_waits_out_a_lease_that_is_left_over(url, db, assert_whole):
    await db.execute(OLD_RENEWAL, 1)
    ends_at = await db.fetchval("SELECT max(expires_at) FROM released.workers")
    await upgrade(url)
    assert await db.fetchval("SELECT clock_timestamp()") > ends_at
    await assert_whole()


async def test_a_lease_that_is_being_taken_is_not_missed(url, db):
    news = []
    async with db.acquire() as starting, starting.transaction():
        await starting.execute(OLD_RENEWAL, 600)
        upgrading = asyncio.create_task(upgrade(url, report=news.append))
        await until(lambda: db.fetchval(IS_BLOCKED))
    await until(lambda: news or upgrading.done())
    await db.execute(OLD_RENEWAL, 600)
    with pytest.raises(ToolrailError, match="Stop all workers"):
        await upgrading


async def test_an_earlier_release_gets_no_lease_and_sees_no_call(url, db):
    await upgrade(url)
    with pytest.raises(asyncpg.RaiseError, match="needs a later toolrail"):
        await db.execute(OLD_RENEWAL, 10)
    with pytest.raises(asyncpg.UndefinedColumnError):
        await db.execute("SELECT FROM released.calls WHERE ident = ''")


async def test_it_gives_up_on_a_lock(url, db, monkeypatch):
    monkeypatch.setattr(migrating, "LOCK_SECONDS", 0.1)
    async with db.acquire() as backup, backup.transaction():
        await backup.execute("SELECT FROM released.calls")
        with pytest.raises(ToolrailError, match="holds a lock"):
            await upgrade(url)
    assert await version(db) == 1


async def test_each_role_keeps_its_rights(url, db):
    app, reader = (f"{name} {secrets.token_hex(4)}" for name in ("App", "Reader"))
    await db.execute(f"""
        CREATE ROLE "{app}"; CREATE ROLE "{reader}";
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA released TO "{app}";
        GRANT SELECT ON released.calls TO "{reader}" """)
    await upgrade(url)

    async def tables(role, right, has):
        query = """SELECT relname FROM pg_class WHERE relnamespace = 'released'::regnamespace
            AND relkind IN ('r', 'v') AND has_table_privilege($1, oid, $2) = $3"""
        return {row[0] for row in await db.fetch(query, role, right, has)}

    for right in ("SELECT", "INSERT", "UPDATE", "DELETE"):
        assert await tables(app, right, False) == set()
    assert await tables(reader, "SELECT", True) >= {"calls", "finished", "every_call"}
    assert await tables(reader, "SELECT", False) >= {"keys", "location_secret"}
    assert await tables(reader, "INSERT", True) == set()


async def test_every_table_can_be_published(url, db, assert_whole, small_pages):
    await db.execute("CREATE PUBLICATION p FOR ALL TABLES")
    await upgrade(url)
    await assert_whole()
    for (table,) in await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'released'"):
        await db.execute(f"DELETE FROM released.{table} WHERE false")  # needs a replica identity
