"""A transactional tool commits once in its toolset's own database, and `applied` is true."""

import asyncio
import signal

import pytest

from tests.own_database.toolset import money
from tests.support.backup import back_up, restore
from tests.support.payments import said
from toolrail.producers import ToolrailError
from toolrail.tools import Context, Toolset
from toolrail.workers import upkeep
from toolrail.workers.store import own_upkeep

A, WAITS = {"account": "A"}, {"account": "A", "then": "wait"}
COMMIT = b"is_applied = true", b"COMMIT"
IS_WRITING = "EXISTS (SELECT FROM pg_locks WHERE relation = 'paid'::regclass AND granted)"


async def worker(fleet, own):
    env = {"OWN": own.url, "GO": str(fleet.folder / "go")}
    return await fleet.worker("tests.own_database.toolset:served", env=env, lease_seconds=1.5)


async def test_it_commits_there_with_a_success_and_only_then(fleet, own):
    await fleet.serve(money(own.url.replace("postgresql:", "postgresql+asyncpg:")))
    client = await fleet.client()
    calls = [
        {"id": then or "plain", "tool": "pay", "arguments": A | {"then": then}}
        for then in ("", "refuse", "commit", "")
    ]
    results = await client.call_many([*calls, {"tool": "move", "arguments": A | {"to": "B"}}])
    assert [each.applied for each in results] == ["yes", "no", "unknown", "yes", "yes"]
    assert await own.paid() == ["plain", results[-1].id, results[-1].id]
    assert (await fleet.sql("SELECT to_regclass('paid')"))[0][0] is None


@pytest.mark.parametrize("attempts", [1, 3])
@pytest.mark.parametrize("action", ["drop", "drop_reply", "strand"])
async def test_a_commit_with_no_answer_is_settled_by_asking(fleet, own, action, attempts):
    proxy = await fleet.proxy(own.url)
    await fleet.serve(money(proxy.url, attempts))
    sprung = proxy.trap(*COMMIT, action=action)
    result = await (await fleet.client()).call("pay", A, id="c")
    proxy.resume()  # a stranded commit comes only now
    await own.holds(f"NOT {IS_WRITING}")
    if action == "drop_reply":
        expected = "ok", 1, "yes"
    else:
        expected = ("ok", 2, "yes") if attempts > 1 else ("dead", "retries_exhausted", "no")
    assert (sprung.is_set(), said(result)) == (True, expected)
    assert await own.paid() == ["c"] * (result.applied == "yes")


async def test_a_cancel_waits_until_the_database_can_be_asked(fleet, own):
    proxy = await fleet.proxy(own.url)
    await fleet.serve(money(proxy.url))
    client, admin = await fleet.client(), await fleet.admin()
    sprung = proxy.trap(*COMMIT, action="hold_reply")
    pending = await client.submit("pay", A, id="c")
    await sprung.wait()
    await own.holds("EXISTS (SELECT FROM paid)")
    proxy.refusing = True
    proxy.cut()
    await fleet.holds("(SELECT doubt IS NOT NULL FROM {schema}.calls)")
    await admin.cancel("c")
    proxy.resume()
    assert (said(await pending.result()), await own.paid()) == (("ok", 1, "yes"), ["c"])


async def test_an_attempt_that_begins_after_it_was_given_up_is_fenced(fleet, own):
    proxy = await fleet.proxy(own.url)
    await fleet.serve(money(proxy.url, attempts=1))
    sprung = proxy.trap(b"toolrail_guard", action="hold")
    pending = await (await fleet.client()).submit("pay", A)
    await sprung.wait()
    [(call_hash, token)] = await fleet.sql("SELECT call_hash, fencing_token FROM {schema}.calls")
    fence = (await fleet.admin())._ledger.sql.fence_call
    await own.sql(fence, token + 1, call_hash, "money")
    proxy.resume()
    assert ((await pending.result()).applied, await own.paid()) == ("no", [])


@pytest.mark.parametrize("tool", ["pay", "lock"])
async def test_a_frozen_worker_loses_its_transactions(fleet, own, tool):
    frozen, client = await worker(fleet, own), await fleet.client()
    await client.submit(tool, WAITS if tool == "pay" else A, id="first")
    await own.holds(IS_WRITING)
    await worker(fleet, own)
    await client.call("pay", {"account": "B", "then": "refuse"}, deadline=2)
    frozen.signal(signal.SIGSTOP)
    await client.call("pay", A if tool == "pay" else {"account": "C"}, id="next")
    (fleet.folder / "go").touch()
    frozen.signal(signal.SIGCONT)
    await frozen.logged("lease had lapsed")
    await own.holds(f"NOT {IS_WRITING}")
    assert await own.paid() == ["first"] * (tool == "pay") + ["next"]


async def test_a_worker_that_dies_between_the_two_commits_has_paid_once(fleet, own):
    proxy = await fleet.proxy(own.url)
    doomed = await worker(fleet, proxy)
    proxy.trap(*COMMIT, action="hold_reply")
    pending = await (await fleet.client()).submit("pay", A, id="c")
    await own.holds("EXISTS (SELECT FROM paid)")
    await doomed.kill()
    await worker(fleet, own)
    assert (said(await pending.result()), await own.paid()) == (("ok", 1, "yes"), ["c"])


async def test_a_restore_of_the_ledger_takes_nothing_back(fleet, own):
    async with fleet.new_worker(money(own.url)):
        client, backup = await fleet.client(), await back_up(fleet)
        await client.call("pay", A, id="told")
    await client.submit("pay", A, id="unsent")
    await restore(fleet, backup)
    await fleet.serve(money(own.url))
    assert said(await client.call("pay", A, id="told")) == ("ok", 1, "yes")
    assert (await client.call("pay", A, id="unsent")).applied == "unknown"
    assert await own.paid() == ["told"]


async def test_a_restore_takes_writes_back_if_the_database_is_also_the_ledgers(fleet):
    toolset = Toolset("money", database=fleet.postgres)

    @toolset.write(key=None, effect="transactional")
    async def pay(ctx: Context):
        await ctx.db.execute("SELECT 1")

    async with fleet.new_worker(toolset):
        client, backup = await fleet.client(), await back_up(fleet)
        await client.call("pay", id="c")
    await restore(fleet, backup)
    await fleet.serve(toolset)
    assert said(await client.call("pay", id="c")) == ("dead", "rolled_back", "no")


async def test_only_rows_of_calls_that_have_ended_are_pruned(fleet, own, monkeypatch):
    monkeypatch.setattr(own_upkeep, "KEEP_SECONDS", -3600)
    monkeypatch.setattr(upkeep, "PRUNE_SECONDS", 0.05)
    proxy = await fleet.proxy(own.url)
    await fleet.serve(money(proxy.url, attempts=1))
    client = await fleet.client()
    proxy.trap(*COMMIT, action="drop")
    assert (await client.call("pay", A)).status == "dead"
    await client.call("pay", A)
    await own.holds("(SELECT array_agg(is_applied) = '{f}' FROM {schema}.applied)")


async def test_a_database_is_given_to_a_tool_only_by_redefining_it(fleet, own):
    await fleet.serve(money(None))
    with pytest.raises(ToolrailError, match="The database of move is the ledger's"):
        await fleet.serve(money(own.url))


async def test_its_tables_are_made_by_migrate_and_checked_by_doctor(fleet, own):
    await fleet.serve(money(None))
    with pytest.raises(ToolrailError, match="migrate --database"):
        await fleet.serve(money(own.url), create=False)
    flags = "--database", own.url
    assert "lacks toolrail's tables" in (await fleet.cli("doctor", *flags)).out
    both = await asyncio.gather(*(fleet.cli("migrate", "--json", *flags) for _ in range(2)))
    assert sorted(ran.json["database"]["previous_version"] for ran in both) == [0, 1]
    assert (await fleet.cli("doctor", *flags)).code == 0
    wrong = await fleet.cli("doctor", "--database", "postgresql://u:hunter2@127.0.0.1:x/db")
    assert (wrong.code, "hunter2" in wrong.out + wrong.err) == (1, False)
    assert "database's URL must look like" in wrong.out


def test_a_transactional_tool_with_no_context_is_refused():
    with pytest.raises(ValueError, match="takes no ctx"):
        Toolset("kit").write(key=None, effect="transactional", name="pay")(lambda: None)


async def test_stats_names_a_tool_whose_successes_never_use_the_database(fleet, tools):
    async def act(ctx: Context, uses: bool):
        if uses:
            await (await ctx.db.prepare("SELECT 1")).fetch()

    for name in ("never", "sometimes"):
        tools.write(key=None, effect="transactional", name=name)(act)
    await fleet.serve(tools)
    client = await fleet.client()
    for name, uses in ("sometimes", True), ("sometimes", False), ("never", False):
        await client.call(name, {"uses": uses})
    await fleet.holds("(SELECT count(skipped_db_at) = 2 FROM {schema}.tools)")
    assert (await fleet.cli("stats")).out.count("is transactional, but") == 1
    assert [s.tool for s in await (await fleet.admin()).stats() if s.never_uses_db] == ["never"]
