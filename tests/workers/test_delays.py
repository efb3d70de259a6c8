"""Delays, schedules and priorities, on real servers."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.backup import back_up, restore
from tests.support.fleet import until
from tests.support.payments import Payments, said
from toolrail.producers import NotSent, ToolrailError
from toolrail.tools import Context, Toolset


@pytest.fixture
async def pay(fleet):
    return await Payments(fleet).open()


async def pass_time(pay, seconds):
    await pay.fleet.sql(pay.admin._ledger.sql.move_timers, "kit", seconds)


async def backlog(admin):
    return (await admin.backlog()).toolsets[0].calls


async def test_a_delayed_call_holds_no_key_and_joins_the_back_when_due(pay, signals):
    due = datetime.now(UTC) + timedelta(days=1)
    delayed = [await pay.submit(f"d{n}", delay=due) for n in range(5)]
    await pay.submit("now", signals["go"])
    await pay.submit("next")
    await pay.reach("next", "waiting")
    [wait] = (await pay.admin.story("d0")).waits
    assert (wait.reason, wait.until) == ("delay", due)
    await pass_time(pay, 86_400)
    await pay.reach("d4", "waiting")
    signals["go"].set()
    await delayed[-1].result()
    assert pay.ran == ["now", "next", "d0", "d1", "d2", "d3", "d4"]


async def test_it_never_starts_early_however_it_comes(pay):
    async def now(ctx):
        return datetime.now(UTC).isoformat()

    due = datetime.now(UTC) + timedelta(seconds=1.5)
    follower = await pay.submit("follower", now, delay=due, after=["first"])
    await pay.submit("first")
    pay.steps["astray"] += [now]
    astray = {"id": "astray", "tool": "charge", "arguments": {"order": "A"}}
    for partition in 0, 1:
        await pay.fleet.send("kit", astray | {"not_before": due.isoformat()}, partition=partition)
    for output in (
        (await follower.result()).output,
        (await pay.fleet.results(3))["astray"]["output"],
    ):
        assert datetime.fromisoformat(output) >= due
    assert sorted(pay.ran) == ["astray", "first", "follower"]


async def test_the_backlog_counts_only_what_is_due(pay):
    await pay.submit("delayed", delay=timedelta(hours=2))
    await pay.submit("deferred", "defer")
    await pay.reach("deferred", "deferred")
    await pay.fleet.holds("NOT EXISTS (SELECT FROM {schema}.outbox)")
    await pay.stop()
    for seconds, expected in (0, 0), (3601, 1), (3600, 2):
        await pass_time(pay, seconds)
        assert await backlog(pay.admin) == expected
    [status] = (await pay.admin.status()).toolsets
    assert (status.delayed, status.deferred, status.waiting) == (1, 1, 0)


async def test_a_restore_leaves_delayed_and_deferred_calls_waiting(pay):
    before = await pay.submit("before", delay=3600)
    deferred = await pay.submit("deferred", "defer", order="B")
    await pay.reach("deferred", "deferred")
    backup = await back_up(pay.fleet)
    after = await pay.submit("after", delay=3600)
    await pay.end("lost", order="C")
    await pay.stop()
    await restore(pay.fleet, backup)
    await pay.fleet.serve(pay.toolset)
    # The lost commits may have had another attempt of it.
    await pay.fleet.holds("(SELECT max(quiet_at) > now() + '40 s' FROM {schema}.calls)")
    await pay.client.complete(pay.tokens["deferred"], output=7)
    await pass_time(pay, 3600)
    assert [(await each.result()).status for each in (before, deferred, after)] == ["ok"] * 3
    assert pay.ran == ["deferred", "lost", "before", "after"]


async def test_a_time_that_can_not_be_meant_is_refused(pay):
    for delay in datetime(2030, 1, 1), "2030-01-01T09:00", "soon", float("nan"), 1e20, True:
        with pytest.raises(ValueError, match=r"delay|not_before"):
            await pay.submit("c", delay=delay)
    with pytest.raises(ValueError, match="priority"):
        await pay.submit("c", priority="urgent")
    assert await pay.end("c", delay=3600, deadline=60) == ("error", "expired", "no")
    await pay.fleet.send("kit", {"id": "raw", "tool": "charge", "not_before": "2030-01-01T09:00"})
    assert "timezone" in (await pay.fleet.results(2))["raw"]["error"]["message"]
    assert not pay.ran


async def test_only_a_call_with_a_new_field_has_v_2_and_needs_workers_that_read_it(pay):
    options = [{}, {"priority": "normal", "delay": 0}, {"priority": "LOW"}, {"delay": 0.01}]
    for number, each in enumerate(options):
        assert said(await (await pay.submit(str(number), **each)).result())[0] == "ok"
    assert [call["v"] for call in await pay.fleet.dump("kit.calls")] == [1, 1, 2, 2]
    waiting = await pay.submit("waiting", "defer")
    for entry in await pay.client.tools():
        entry.highest_v = 1
    for each in options[2:]:
        with pytest.raises(NotSent, match="Upgrade"):
            await pay.submit("new", **each)
    with pytest.raises(ToolrailError, match="Upgrade"):
        await waiting.cancel()


async def test_priority_chooses_among_keys_and_is_lent_along_them(fleet, signals):
    pay = await Payments(fleet).open(slots=1)
    await pay.submit("busy", signals["go"], order="busy")
    await pay.started("busy")
    await pay.submit("low", order="A", priority="low")
    await pay.submit("normal", order="B")
    await pay.submit("borrower", order="C", priority="low")
    await pay.submit("lender", order="C", priority="high")
    await pay.reach("lender", "waiting")
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.changes)")
    assert (await pay.waits("low"), await pay.waits("borrower")) == (["priority"], ["turn"])
    await pay.end("paged in", tool="look", order="D")
    signals["go"].set()
    await until(lambda: len(pay.ran) == 6)
    assert pay.ran[2:] == ["borrower", "lender", "normal", "low"]
    await fleet.sql(pay.admin._ledger.sql.prune_loans, "kit")
    assert not await fleet.sql("TABLE {schema}.loans")


def jobs(fired, cron="* * * * * *"):
    toolset = Toolset("kit", partitions=2)

    @toolset.write(key="book:{book}", authorize=lambda who, given, ctx: who.id == "cron")
    async def settle(ctx: Context, book: str):
        fired.append(datetime.fromisoformat(ctx.call_id.removeprefix("schedule:tick:")))

    if cron:
        options = {"arguments": {"book": "main"}, "principal": {"id": "cron"}}
        toolset.schedule("tick", tool="settle", cron=cron, zone="Europe/Paris", **options)
    return toolset


async def test_a_schedule_fires_once_for_each_instant_with_three_workers(fleet):
    fired = []
    for _ in range(3):
        await fleet.serve(jobs(fired))
    await until(lambda: len(fired) >= 6)
    assert fired == sorted(set(fired))
    assert len(calls := await fleet.dump("kit.calls")) == len({call["id"] for call in calls})


async def test_after_downtime_it_fires_once_and_a_fleet_at_zero_is_woken(fleet):
    fired, yearly = [], "0 3 1 1 *"
    async with fleet.new_worker(jobs(fired, yearly)):
        admin = await fleet.admin()
        assert await backlog(admin) == 0
    [(upcoming,)] = await fleet.sql("SELECT next_at FROM {schema}.schedules")
    await fleet.sql("UPDATE {schema}.schedules SET next_at = next_at - interval '5 years'")
    assert await backlog(admin) == 1
    await fleet.serve(jobs(fired, yearly))
    await until(lambda: fired)
    await fleet.holds("(SELECT last_at IS NOT NULL FROM {schema}.schedules)")
    [schedule] = await admin.schedules()
    assert fired == [schedule.last_at] == [upcoming.replace(year=upcoming.year - 1)]
    assert schedule.next_at == upcoming


async def test_a_pause_outlasts_a_deploy_and_a_schedule_goes_with_its_code(fleet):
    fired = []
    async with fleet.new_worker(jobs(fired)):
        await until(lambda: fired)
        assert (await fleet.cli("schedules", "pause", "tick")).code == 0
    async with fleet.new_worker(jobs(fired, cron=None)):
        assert (await fleet.cli("schedules", "--json")).json == []
    await fleet.serve(jobs(fired))
    before = await fleet.dump("kit.calls")
    table = (await fleet.cli("schedules")).out
    assert all(word in table for word in ("tick", "settle", "Europe/Paris", "paused"))
    assert "no schedule named" in (await fleet.cli("schedules", "pause", "tock")).err
    assert await fleet.dump("kit.calls") == before
    resumed_at = datetime.now(UTC)
    await fleet.cli("schedules", "resume", "tick")
    await until(lambda: fired[-1] > resumed_at)
    assert sum(instant < resumed_at for instant in fired) == len(before)


async def test_the_command_sends_a_delayed_call_and_shows_progress(pay, signals):
    async def report(ctx):
        await ctx.progress(1, 4, "Page\x1b[2J one")
        await signals["go"].wait()

    order = json.dumps({"order": "A"})
    sent = await pay.fleet.cli(
        "call", "charge", order, "--id", "c", "--delay", "2h", "--priority", "Low"
    )
    assert (sent.code, "is due at" in sent.err) == (0, True)
    await pay.reach("c", "delayed")
    shown = (await pay.fleet.cli("calls", "show", "c")).out
    assert all(text in shown for text in ("not before", "priority   low", "It is delayed"))
    naive = await pay.fleet.cli("call", "charge", order, "--delay", "2030-01-31T09:00")
    assert (naive.code, "zone" in naive.err) == (2, True)
    pay.steps["slow"] += [report]
    process = await pay.fleet.start("call", "charge", order, "--id", "slow")
    await process.logged("1 of 4: Page\\x1b[2J one")
    signals["go"].set()
    assert await process.wait() == 0
