"""A worker over time: its memory, and a ledger that later releases have changed."""

import gc
import weakref

import pytest

from tests.support.fleet import until
from toolrail.infra.ledger import Ledger
from toolrail.infra.ledger.session import Session
from toolrail.producers import ToolrailError
from toolrail.tools import ToolError


async def test_a_failed_thread_leaves_nothing_for_the_collector(fleet, tools):
    class Large:
        pass

    kept = weakref.WeakSet()

    @tools.read
    def fail() -> None:
        kept.add(large := Large())
        raise ToolError("no", type(large).__name__)

    await fleet.serve(tools)
    client = await fleet.client()
    gc.disable()
    try:
        assert (await client.call("fail")).error.message == "Large"
        await until(lambda: not kept, seconds=10)
    finally:
        gc.enable()


async def test_a_later_ledger_is_used_unless_it_shuts_this_release_out(fleet, tools):
    tools.read(name="ping", description="Ping.")(lambda: None)
    await fleet.serve(tools)
    await fleet.sql("INSERT INTO {schema}.migrations (number) VALUES (9999)")
    await fleet.serve(tools)
    await fleet.sql("UPDATE {schema}.migrations SET oldest_reader = 9998 WHERE number = 9999")
    for start in (lambda: fleet.serve(tools), fleet.admin):
        with pytest.raises(ToolrailError, match="needs a later toolrail"):
            await start()
    assert "needs a later toolrail" in (await fleet.cli("doctor")).out


@pytest.mark.parametrize("left", [1, 20])
async def test_a_turn_reads_only_its_own_rows_when_a_pruned_ledger_fills_again(fleet, tools, left):
    tools.read(name="ping", description="Ping.")(lambda: None)
    async with fleet.new_worker(tools):
        await fleet.sql("ALTER TABLE {schema}.calls SET (autovacuum_enabled = false)")
    fill = """INSERT INTO {schema}.calls
        (ident, seq, token, partition, version, attempts, toolset, state, tool, id, record)
        SELECT int4send(n), n, 0, 0, 1, 0, 'kit', 'waiting', 'ping', '', ''
        FROM generate_series($1::integer + 1, $1 + 3000) AS n"""
    await fleet.sql(fill, 0)
    await fleet.sql("DELETE FROM {schema}.calls WHERE seq <= 3000 - $1", left)
    await fleet.sql("ANALYZE {schema}.calls")
    await fleet.sql(fill, 3000)
    idents, ones = [n.to_bytes(4) for n in range(3001, 3011)], [1] * 10
    ending = idents, ["running"] * 10, ones, ["waiting"] * 10, ones, ones, ones, [False] * 10
    read = "SELECT pg_stat_get_xact_tuples_returned($1::text::regclass)"
    async with Ledger(fleet.postgres, fleet.namespace, label="t", timeout_seconds=30) as ledger:
        session = await Session.open(ledger, 7)
        for transaction in (session.transaction, ledger.transaction):
            async with transaction() as db:
                assert len(await db.fetch(ledger.sql.claim_if_waiting, 7, idents, ones, ())) == 10
                assert len(await db.fetch(ledger.sql.end_if_unchanged, *ending, *[()] * 6)) == 10
                for relation in ("calls", "calls_pkey"):
                    assert await db.fetchval(read, f"{fleet.namespace}.{relation}") < 200
        session.db.terminate()
