"""No one call stops the others."""

import json
import secrets
import signal
from types import SimpleNamespace
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.support.fleet import Fleet, until
from toolrail.tools import Context, Limit, RetryPolicy, ToolError, TryAgain
from toolrail.workers import parts
from toolrail.workers.core.rules import Bounds
from toolrail.workers.publish import resends


def call(id, tool, **arguments):
    return {"id": id, "tool": tool, "arguments": {"key": id} | arguments}


async def test_a_validator_that_hangs_makes_a_dead_letter_of_its_own_call(fleet, kit):
    worker = await kit.worker(lease_seconds=10)
    hanging = [call(how, "check", how=how) for how in ("sleep", "swallow", "backtrack")]
    healthy = [call(f"c{n}", "check", how="well") for n in range(48)]
    results = await (await fleet.client()).call_many(healthy[:24] + hanging + healthy[24:])
    dead = [(r.id, r.error.code, r.applied) for r in results if r.status != "ok"]
    assert dead == [(each["id"], "invalid_arguments", "no") for each in hanging]
    assert len([each async for each in (await fleet.admin()).dead_letters()]) == 3
    assert worker.alive


async def test_a_call_that_ends_its_process_does_not_make_its_neighbours_run_alone(fleet, kit):
    supervisor = await kit.worker("--processes", "1", lease_seconds=10)
    client = await fleet.client()
    naps = [call(f"n{n}", "nap") for n in range(100)]
    pendings = await client.submit_many([*naps[:50], call("poison", "leave"), *naps[50:]])
    results = {result.id: result for result in [await each.result() for each in pendings]}
    assert results.pop("poison").error.code == "worker_crashed"
    assert {result.status for result in results.values()} == {"ok"}
    overlaps = """SELECT max((
        SELECT count(*) FROM {schema}.finished WHERE a.started_at BETWEEN started_at AND finished_at
    )) FROM {schema}.finished AS a"""
    assert (await fleet.sql(overlaps))[0][0] > 10
    assert await supervisor.stop() == 0


async def test_a_silent_workers_keys_move_before_its_lease_ends(fleet, kit):
    frozen = await kit.worker(lease_seconds=12)
    client = await fleet.client()
    calls = [call(tool, tool, until="go") for tool in ("look", "charge")]
    read, write = await client.submit_many(calls)
    await until(lambda: len(kit.journal()) == 2)
    successor = await kit.worker(lease_seconds=12)
    await fleet.holds("(SELECT count(member) = 2 FROM {schema}.workers)")
    frozen.signal(signal.SIGSTOP)
    kit.open("go")
    assert (await read.result()).output == successor.pid
    assert (await client.call("charge", {"key": "other"})).output == successor.pid
    assert len(await fleet.sql("SELECT FROM {schema}.workers")) == 2
    frozen.signal(signal.SIGCONT)
    assert ((await write.result()).output, (await write.result()).attempts) == (frozen.pid, 1)


async def test_a_flood_of_resends_gets_answers_of_bounded_size(fleet, tools, signals, monkeypatch):
    monkeypatch.setattr(resends, "MAX_ANSWER_BYTES", 1_050_000)

    @tools.write(key="{key}")
    async def export(key: str) -> str:
        await signals[key].wait()
        return "x" * 200_000

    await fleet.serve(tools)
    client, producer = await fleet.client(), await fleet.producer()
    first = await client.submit("export", {"key": "c"}, id="c")
    for n in range(1000):
        resend = call("c", "export") | {"metadata": {"n": n}}
        await producer.send(f"{fleet.namespace}.kit.calls", json.dumps(resend).encode())
    await fleet.holds("(SELECT count(*) = 1000 FROM {schema}.resends WHERE due_at IS NULL)")
    signals["c"].set()
    signals["other"].set()
    assert len((await first.result()).output) == 200_000
    assert (await client.call("export", {"key": "other"})).status == "ok"
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.resends)")
    answers = {r["metadata"]["n"]: r for r in await fleet.dump("results") if r["metadata"]}
    assert {(r["status"], r["applied"]) for r in answers.values()} == {("ok", "yes")}
    whole = [n for n in range(1000) if not answers[n]["output_omitted"]]
    assert whole == [n for n in range(1000) if answers[n]["output"]] == list(range(995, 1000))


async def test_a_database_may_publish_all_its_tables(stack, tmp_path, tools):
    @tools.write(key="{key}", limits=[Limit("l", rate="100/s", concurrency=2)])
    async def pay(key: str): ...

    addresses, name = stack.running(), f"published_{secrets.token_hex(4)}"
    server = await asyncpg.connect(addresses.postgres)
    await server.execute(f"CREATE DATABASE {name}")
    await server.close()
    url = urlsplit(addresses.postgres)._replace(path=f"/{name}").geturl()
    async with Fleet(SimpleNamespace(kafka=addresses.kafka, postgres=url), tmp_path) as fleet:
        await fleet.sql("CREATE PUBLICATION p FOR ALL TABLES")
        await fleet.serve(tools)
        client, admin = await fleet.client(), await fleet.admin()
        await admin.pause("pay")
        calls = [call(id, "pay") | {"arguments": {"key": "k"}} for id in ("first", "next", "next")]
        pendings = await client.submit_many([*calls[:2], calls[2] | {"run_id": "again"}])
        await fleet.holds("EXISTS (SELECT FROM {schema}.resends)")
        await admin.cancel("first")
        await admin.resume("pay")
        assert [(await each.result()).status for each in pendings] == ["error", "ok", "ok"]
        # PostgreSQL 18 also refuses to change a table whose key has a generated column.
        assert not await fleet.sql(
            """SELECT relname FROM pg_class AS t
            WHERE relnamespace = '{schema}'::regnamespace AND relkind = 'r' AND (
                NOT EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND indisprimary)
                OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = t.oid AND attgenerated <> '')
            )"""
        )


async def test_large_calls_are_bounded_in_bytes_and_small_ones_pass(
    fleet, tools, signals, monkeypatch
):
    monkeypatch.setattr(parts, "Bounds", lambda *given: Bounds(*given, running_bytes=1_000_000))
    running = []

    @tools.write(key="{key}")
    async def put(key: str, text: str = "") -> int:
        if text:
            running.append(key)
            await signals["go"].wait()
        return len(text)

    worker = await fleet.serve(tools)
    client = await fleet.client()
    large = await client.submit_many(call(str(n), "put", text="x" * 400_000) for n in range(20))
    assert (await client.call("put", {"key": "small"})).output == 0
    assert len(running) == 3
    assert sum(bool(each.payload) for each in worker._parts.core._window.calls.values()) == 3
    signals["go"].set()
    assert {(await each.result()).output for each in large} == {400_000}


@pytest.mark.parametrize("tool", ["add", "add_in_thread"])
async def test_attempts_that_wait_for_locks_give_way_and_have_not_failed(fleet, tools, tool):
    query, began = f"UPDATE {fleet.namespace}.totals SET total = total + 1 WHERE id = $1", []
    options = {"key": "{key}", "effect": "transactional", "retry": RetryPolicy(attempts=1)}

    @tools.write(**options)
    async def add(ctx: Context, key: str, row: int):
        began.append(key)
        try:
            await ctx.db.execute(query, row)
        except BaseException:
            raise ToolError("no", "Whatever the tool makes of it.") from None

    @tools.write(**options)
    def add_in_thread(ctx: Context, key: str, row: int):
        began.append(key)
        ctx.db.execute(query, row)

    await fleet.serve(tools, connections=8)
    await fleet.sql("CREATE TABLE {schema}.totals AS SELECT generate_series(1, 2) id, 0 total")
    client = await fleet.client()
    async with fleet.db.acquire() as db, db.transaction():
        await db.execute(query, 1)
        blocked = await client.submit_many(call(str(n), tool, row=1) for n in range(8))
        await until(lambda: len(began) >= 4)
        assert (await client.call(tool, {"key": "free", "row": 2})).status == "ok"
    assert {((r := await each.result()).status, r.attempts) for each in blocked} == {("ok", 1)}
    assert [row[0] for row in await fleet.sql("SELECT total FROM {schema}.totals ORDER BY id")] == [
        9,
        1,
    ]


async def test_a_paged_out_lane_moves_when_its_first_call_expires(fleet, tools, monkeypatch):
    monkeypatch.setattr(parts, "Bounds", lambda *given: Bounds(*given, calls_in_memory=4))

    @tools.write(key="{key}")
    async def put(key: str, stick: bool):
        if stick:
            raise TryAgain(after=3600)

    worker = await fleet.serve(tools)
    client = await fleet.client()
    await client.submit_many(call(str(n), "put", stick=True) for n in range(20))
    await fleet.holds("(SELECT sum(failures) = 20 FROM {schema}.calls)")
    behind = [call(f"behind{n}", "put", key=str(n), stick=False) for n in range(20)]
    pendings = await client.submit_many(behind)
    await fleet.holds("(SELECT count(*) = 40 FROM {schema}.calls)")
    await until(lambda: len(worker._parts.core._window.calls) <= 4)
    await fleet.sql("UPDATE {schema}.calls SET due_at = now() WHERE failures = 1")
    assert {(await each.result()).status for each in pendings} == {"ok"}
