import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.fleet import until
from toolrail.ops.cli.options import moment
from toolrail.producers import ToolrailError
from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain
from toolrail.workers.store.retention import prune


@pytest.fixture
async def outage(fleet):
    """A worker whose provider is down until `outage.over` is set."""
    tools = Toolset("kit", partitions=2)
    tools.over, tools.ran, tools.keys = False, [], {}
    tools.allowed = True

    async def pay(ctx: Context, key: str, doubt: bool = False, cents: int = 1):
        tools.keys.setdefault(ctx.call_id, set()).add(ctx.idempotency_key)
        if not tools.over and cents > 0:
            raise OSError("reset \x1b[31m") if doubt else TryAgain("provider down")
        tools.ran.append(ctx.call_id)
        return cents

    options = {"key": "{key}", "retry": RetryPolicy(attempts=1)}
    tools.write(**options, authorize=lambda principal, arguments, ctx: tools.allowed)(pay)
    tools.write(name="pay_in_turn", on_dead="hold", **options)(pay)
    tools.write(name="pay_once", on_dead="hold", dedupe=3600, **options)(pay)
    tools.write(name="pay_keyed", effect="idempotent", idempotency_window=3600, **options)(pay)
    tools.write(name="pay_forgetful", effect="idempotent", **options)(pay)
    tools.worker = await fleet.serve(tools)
    return tools


def pay(id, key="k", tool="pay", **arguments):
    return {"id": id, "tool": tool, "arguments": {"key": key, **arguments}}


async def test_a_replay_runs_each_letter_once_and_in_order(fleet, outage):
    client, admins = await fleet.client(), [await fleet.admin(), await fleet.admin()]
    calls = [pay(f"c{n:03}", cents=n + 1) for n in range(450)]
    assert {result.status for result in await client.call_many(calls)} == {"dead"}
    outage.over = True
    assert (await admins[0].replay(tool="other")).replayed == 0
    reports = await asyncio.gather(*(admin.replay(tool="pay") for admin in admins))
    assert sum(report.replayed for report in reports) == 450
    results = await client.call_many(calls)
    assert {(r.status, r.revision, r.attempts) for r in results} == {("ok", 1, 2)}
    assert outage.ran == [call["id"] for call in calls]
    assert {len(keys) for keys in outage.keys.values()} == {1}
    assert [letter async for letter in admins[0].dead_letters()] == []


async def test_the_commands_list_show_and_replay(fleet, outage):
    client = await fleet.client()
    for call in (pay("safe"), pay("doubtful", "d", doubt=True)):
        await client.call_many([call])
    exported, listed, shown, unasked, missing = await asyncio.gather(
        fleet.cli("dlq", "export", "--code", "outcome_unknown", "--since", "2h"),
        fleet.cli("dlq", "list", "--json"),
        fleet.cli("dlq", "show", "doubtful"),
        fleet.cli("dlq", "replay", "--tool", "pay"),
        fleet.cli("dlq", "show", "nobody"),
    )
    assert [(e["id"], e["applied"]) for e in listed.json] == [
        ("safe", "no"),
        ("doubtful", "unknown"),
    ]
    assert [each["arguments"] for each in exported.lines] == [{"key": "d", "doubt": True}]
    assert "Traceback" in shown.out
    assert "reset \\x1b[31m" in shown.out
    assert (unasked.code, "--yes" in unasked.err) == (1, True)
    assert (missing.code, "Traceback" in missing.err) == (1, False)
    outage.over = True
    first = await fleet.cli("dlq", "replay", "--tool", "pay", "--yes", "--json")
    assert (first.json["replayed"], first.json["skipped_unknown"]) == (1, 1)
    await fleet.read("results", 1, where=lambda result: result["status"] == "ok")
    assert outage.ran == ["safe"]
    await fleet.cli("dlq", "replay", "--tool", "pay", "--include-unknown", "--yes")
    await fleet.read("results", 2, where=lambda result: result["status"] == "ok")
    assert (await fleet.cli("dlq", "replay", "--tool", "pay", "--yes")).code == 0
    assert outage.ran == ["safe", "doubtful"]


async def ids(letters):
    return [letter.id async for letter in letters]


async def test_letters_are_filtered_and_summed_up(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    await client.call_many([pay("a", "k1"), pay("b", "k2", doubt=True)])
    (last,) = await client.call_many([pay("a", "k2") | {"principal": {"tenant": "t"}}])
    filters = {
        "code": ("outcome_unknown", ["b"]),
        "key": ("k1", ["a"]),
        "tenant": ("t", ["a"]),
        "tool": ("pay_keyed", []),
        "since": (last.finished_at - timedelta(milliseconds=1), ["a"]),
        "until": (datetime(2000, 1, 1, tzinfo=UTC), []),
    }
    for name, (value, expected) in filters.items():
        assert await ids(admin.dead_letters(**{name: value})) == expected, name
    causes = await admin.dead_letter_summary()
    assert [(c.code, c.count, c.unknown) for c in causes] == [
        ("retries_exhausted", 2, 0),
        ("outcome_unknown", 1, 1),
    ]
    assert causes[0].first_at < causes[0].last_at
    assert "provider down" in causes[0].example_message
    with pytest.raises(ToolrailError, match="Several calls"):
        await admin.dead_letter("a")
    assert (await admin.dead_letter("a", tenant="")).key == "k1"


def test_a_time_is_a_span_or_a_date():
    for span in ("2h", "120 MIN", "2 hours ago", "7200s"):
        assert round((datetime.now(UTC) - moment(span)).total_seconds() / 3600) == 2
    for date in ("2030-01-31t09:30z", "2030/01/31 10:30+01:00"):
        assert moment(date) == datetime(2030, 1, 31, 9, 30, tzinfo=UTC)
    for unclear in ("01/02/2030", "2 months", "5ms", "9" * 30 + "d"):
        with pytest.raises(Exception, match="is no time"):
            moment(unclear)


async def test_a_bulk_replay_leaves_what_is_unsafe(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    late = pay("late", "l") | {"deadline": 3600}
    twins = [pay("twin1", "t"), pay("twin2", "t")]  # both were meant: neither answers a failure
    doubtful = [pay(tool, tool, tool, doubt=True) for tool in ("pay", "pay_keyed", "pay_forgetful")]
    old = pay("old", "o", "pay_keyed", doubt=True)
    await client.call_many([late, *twins, *doubtful, old, pay("redone", "r"), pay("first", "f")])
    await client.call_many([pay("overtaken", "w"), pay("second", "f", cents=1)])
    await fleet.sql("UPDATE {schema}.calls SET deadline = now() WHERE id = 'late'")
    await fleet.sql(
        "UPDATE {schema}.calls SET first_started_at = now() - '2h'::interval WHERE id = 'old'"
    )
    outage.over = True
    await client.call_many([pay("redo", "r"), pay("later", "w", cents=9)])
    plan = await admin.replay(dry_run=True)
    assert (plan.skipped_overtaken, plan.overtaken_keys, len(outage.ran)) == (1, ["w"], 2)
    progress = []
    report = await admin.replay(rate=50, on_progress=lambda each: progress.append(each.replayed))
    for each in (plan, report):
        counts = each.replayed, each.skipped_expired, each.skipped_unknown, each.skipped_redone
        assert counts == (4, 1, 3, 2)
    assert progress[0] < progress[-1] == 4
    left = {"late", "pay", "pay_forgetful", "old", "redone", "first", "overtaken"}
    assert set(await ids(admin.dead_letters())) == left
    assert (await admin.replay(ignore_deadline=True, include_unknown=True)).replayed == 4
    assert {result.status for result in await client.call_many([late, old, *twins])} == {"ok"}
    assert set(await ids(admin.dead_letters())) == {"redone", "first", "overtaken"}


async def test_a_replay_is_authorized_anew_and_reaches_every_sender(fleet, outage):
    for token in ("first", "again"):
        await fleet.send("kit", pay("c") | {"reply": {"token": token}}, key=b"k")
        await fleet.read("results", 1, where=lambda r, token=token: r["reply"]["token"] == token)
    outage.allowed = False
    await (await fleet.admin()).replay(by="ann")
    results = await fleet.read("results", 2, where=lambda result: result["revision"] == 1)
    assert {(r["reply"]["token"], r["error"]["code"]) for r in results} == {
        ("first", "forbidden"),
        ("again", "forbidden"),
    }


async def test_one_letter_is_replayed_with_other_arguments(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    await client.call_many([pay("doubtful", doubt=True), pay("c")])
    outage.over = True
    refusals = [
        ("c", {"key": "other"}, "for the key 'other'"),
        ("c", '{"key": "k", "cents": "many"}', "Invalid arguments"),
        ("doubtful", {"key": "k"}, "can't change"),
        ("doubtful", None, "may have taken effect"),
    ]
    for id, arguments, problem in refusals:
        with pytest.raises(ToolrailError, match=problem):
            await admin.replay_one(id, arguments=arguments)
    await admin.replay_one("c", arguments='{"key": "k", "cents": 7}')
    as_first, as_edited = await client.call_many([pay("c"), pay("c", cents=7)])
    assert (as_first.output, as_first.revision, as_edited.status) == (7, 1, "rejected")


async def test_a_letter_is_resolved_or_discarded(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    calls = [pay(id, id, doubt=True) for id in ("took", "did not", "dropped")]
    await client.call_many(calls)
    await fleet.send("kit", b"garbage")
    (garbage,) = await fleet.read("dead-letters", 1, where=lambda letter: not letter["tool"])
    assert (await admin.dead_letter(garbage["id"])).record == "garbage"
    await admin.discard("dropped")
    await admin.discard(garbage["id"])
    await admin.resolve("took", applied=True, output={"charge": "ch_1"})
    await admin.resolve("did not", applied=False)
    await fleet.read("results", 2, where=lambda result: result["revision"] == 1)
    assert len(await fleet.dump("results")) == 5
    assert [(r.status, r.applied, r.revision, r.output) for r in await client.call_many(calls)] == [
        ("ok", "yes", 1, {"charge": "ch_1"}),
        ("error", "no", 1, None),
        ("dead", "unknown", 0, None),
    ]
    assert await ids(admin.dead_letters()) == outage.ran == []
    with pytest.raises(ToolrailError, match="No open dead letter"):
        await admin.resolve("took", applied=False)


@pytest.mark.parametrize("decision", ["replay", "resolve", "discard"])
async def test_a_dead_write_can_hold_its_key(fleet, outage, decision):
    client, admin = await fleet.client(), await fleet.admin()
    held, early = await client.submit_many([pay("held", tool="pay_in_turn"), pay("early", cents=0)])
    assert (await held.result()).status == "dead"
    if decision == "replay":
        await outage.worker.__aexit__(None, None, None)
        await fleet.serve(outage)
    (late,) = await client.submit_many([pay("late", cents=0)])
    await fleet.holds("(SELECT count(*) = 3 FROM {schema}.every_call)")
    await client.call_many([pay("free", "other", cents=0)])
    assert (outage.ran, (await admin.dead_letter("held")).holds_key) == (["free"], True)
    outage.over = True
    match decision:
        case "replay":
            await admin.replay()
        case "resolve":
            await admin.resolve("held", applied=False)
        case "discard":
            await admin.discard("held")
    await asyncio.gather(early.result(), late.result())
    assert outage.ran == ["free", *["held"] * (decision == "replay"), "early", "late"]


async def test_a_key_is_held_by_a_worker_that_lacks_the_tool(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    await admin.pause("pay_in_turn")
    (held,) = await client.submit_many([pay("held", tool="pay_in_turn")])
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call)")
    await outage.worker.__aexit__(None, None, None)
    await fleet.serve(bare(), deploy_wait_seconds=0.1)
    assert (await held.result()).status == "dead"
    assert (await admin.dead_letter("held")).holds_key


async def test_a_letter_that_dies_again_keeps_its_order(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    calls = [pay("old", cents=1), pay("new", cents=2)]
    await client.call_many([*calls, pay("between", cents=0)])
    await admin.replay_one("old", include_overtaken=True)
    assert (await client.call_many(calls))[0].revision == 1
    outage.over = True
    assert (await admin.replay(dry_run=True)).overtaken == 2
    await admin.replay(include_overtaken=True)
    await client.call_many(calls)
    assert outage.ran == ["between", "old", "new"]


async def test_a_redo_counts_if_it_came_early_or_has_been_pruned(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    await client.call_many([pay("slow", "s"), pay("impatient", "s"), pay("old", "o")])
    await fleet.sql(
        "UPDATE {schema}.calls SET admitted_at = admitted_at - '9 s'::interval WHERE id = 'slow'"
    )
    outage.over = True
    await client.call_many([pay("redo", "o")])
    await prune(admin._ledger, "kit", 0)
    assert not await fleet.sql("SELECT FROM {schema}.every_call WHERE id = 'redo'")
    assert (await admin.replay()).skipped_redone == 2
    assert await ids(admin.dead_letters()) == ["slow", "old"]


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_letter_is_left_once_its_twin_in_one_batch_has_applied(fleet, outage, pruned):
    client, admin = await fleet.client(), await fleet.admin()
    twins = [pay("first"), pay("second")]
    await client.call_many(twins)
    await fleet.sql("UPDATE {schema}.calls SET admitted_at = now()")
    outage.over = True
    await admin.replay_one("second")
    await client.call_many(twins[1:])
    if pruned:
        await prune(admin._ledger, "kit", 0)
    assert (await admin.replay()).skipped_redone == 1
    await admin.replay_one("first", include_overtaken=True)
    await client.call_many(twins[:1])
    assert outage.ran == ["second", "first"]


async def test_a_redo_counts_if_a_worker_without_the_tool_admitted_the_letter(fleet, outage):
    admin = await fleet.admin()
    await outage.worker.__aexit__(None, None, None)
    old = await fleet.serve(bare(), deploy_wait_seconds=0.1)
    await fleet.send("kit", pay("early"), key=b"k")
    await fleet.read("dead-letters", 1)
    await old.__aexit__(None, None, None)
    outage.over = True
    await fleet.serve(outage)
    await fleet.send("kit", pay("redo"), key=b"k")
    await until(lambda: outage.ran)
    assert (await admin.replay()).skipped_redone == 1


async def test_an_edited_letter_stands_for_its_new_arguments(fleet, outage):
    client, admin = await fleet.client(), await fleet.admin()
    await client.call_many([pay("c", tool="pay_once", cents=500)])
    outage.over = True
    await admin.replay_one("c", arguments={"key": "k", "cents": 300})
    calls = [pay(str(cents), tool="pay_once", cents=cents) for cents in (300, 500)]
    assert [result.duplicate_of for result in await client.call_many(calls)] == ["c", None]


def bare():
    tools = Toolset("kit", partitions=2)
    tools.read(name="ping")(lambda: None)
    return tools
