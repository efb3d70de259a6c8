"""Progress, checkpoints, heartbeats and cancels."""

import asyncio
import contextlib
import threading
import time

import pytest

from tests.support.fleet import until
from tests.support.payments import APPLIED, Payments, said
from toolrail.producers import BlockingClient
from toolrail.tools import Cancelled, Context, RetryPolicy, ToolError, TryAgain

CANCELLED = "error", "cancelled", "no"


@pytest.fixture
async def pay(fleet):
    return await Payments(fleet).open()


async def report_for_ever(ctx):
    while True:
        await ctx.progress()


async def test_progress_reaches_the_sender_and_the_story_without_secrets(fleet, tools, signals):
    @tools.read(sensitive=["card"])
    async def export(ctx: Context, card: str):
        await ctx.progress(done=3, total=10, message=f"Exporting for {card}.")
        await signals["go"].wait()

    await fleet.serve(tools)
    client, admin, notices = await fleet.client(), await fleet.admin(), []
    await client.submit("export", {"card": "4242424242"}, id="c", on_notice=notices.append)
    [notice] = await until(lambda: [each for each in notices if each.kind == "progress"])
    await fleet.holds("(SELECT report IS NOT NULL FROM {schema}.calls)")
    for shown in notice, (await admin.story("c")).progress:
        assert (shown.done, shown.total) == (3, 10)
        assert shown.message.startswith("Exporting for")
        assert "4242" not in shown.message
    assert "progress   3 of 10: Exporting" in (await fleet.cli("calls", "show", "c")).out
    signals["go"].set()


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_checkpoint_is_stored_before_it_returns_and_outlives_a_deploy(
    fleet, tools, in_thread
):
    pages, stored, query = [], [], f"SELECT checkpoint FROM {fleet.namespace}.calls"

    async def export(ctx: Context):
        for page in range(ctx.checkpoint or 0, 6):
            pages.append(page)
            await ctx.progress(page + 1, 6, checkpoint=page + 1)
            stored.append(int(await ctx.db.fetchval(query)))
            while page == 2:
                await ctx.progress()

    def export_in_thread(ctx: Context):
        for page in range(ctx.checkpoint or 0, 6):
            pages.append(page)
            ctx.progress(page + 1, 6, checkpoint=page + 1)
            stored.append(int(ctx.db.fetchval(query)))
            while page == 2:
                ctx.progress()

    tools.write(name="export", key="k", effect="idempotent")(
        export_in_thread if in_thread else export
    )
    async with fleet.new_worker(tools):
        pending = await (await fleet.client()).submit("export")
        await until(lambda: len(stored) == 3)
    await fleet.serve(tools)
    assert (await pending.result()).attempts == 2
    assert (pages, stored) == ([0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6])


async def test_a_bad_report_raises_and_leaves_the_last_checkpoint(pay):
    errors = []

    async def misreport(ctx):
        await ctx.progress(checkpoint={"page": 1})
        for bad in "x" * 70_000, object(), float("nan"):
            with pytest.raises(ValueError, match="checkpoint") as raised:
                await ctx.progress(checkpoint=bad)
            errors.append(str(raised.value))
        with pytest.raises(ValueError, match="numbers"):
            await ctx.progress(done="3")
        raise TryAgain

    async def resume(ctx):
        return ctx.checkpoint

    assert await pay.end("c", misreport, resume) == ("ok", {"page": 1}, "yes")
    assert "70,002 bytes, and the limit is 65,536" in errors[0]
    assert await pay.end("t", *[misreport] * 3, tool="book") == ("dead", "retries_exhausted", "no")


async def test_silence_for_a_heartbeat_is_a_time_out(fleet, tools):
    @tools.read(heartbeat=1, timeout=600, retry=RetryPolicy(attempts=1))
    async def export(ctx: Context, hang: bool):
        for _ in range(30):
            await ctx.progress()
            await asyncio.sleep(0.05)
        await asyncio.sleep(600 * hang)

    await fleet.serve(tools)
    calls = [{"tool": "export", "arguments": {"hang": hang}} for hang in (False, True)]
    steady, silent = await (await fleet.client()).call_many(calls)
    assert (steady.status, "no progress for 1 s" in silent.error.message) == ("ok", True)


async def test_tools_in_tight_loops_let_others_run(pay):
    for n in range(200):
        await pay.submit(f"c{n}", report_for_ever, tool="look", order=str(n))
    await until(lambda: len(pay.ran) == 200)
    assert await pay.end("other") == ("ok", "plain", "yes")


async def test_a_cancel_follows_its_call_with_no_worker_up(pay):
    await pay.stop()
    pendings = [await pay.submit(f"c{n}", order=str(n), principal={"id": "ann"}) for n in range(20)]
    for pending in pendings:
        await pending.cancel()
    delayed = await pay.submit("later", delay=3600)
    await delayed.cancel()
    await pay.fleet.serve(pay.toolset)
    assert {said(await each.result()) for each in (*pendings, delayed)} == {CANCELLED}
    assert not pay.ran
    assert "withdrawn" in [event.kind for event in (await pay.admin.story("c0")).events]
    await delayed.cancel()  # too late, and no error


async def test_only_its_own_principal_can_cancel_a_call(pay, signals):
    await pay.submit("first", signals["go"], principal={"id": "ann", "tenant": "acme"})
    second = await pay.submit("second", principal={"id": "ann", "tenant": "acme"})
    for who in ({"id": "bob", "tenant": "acme"}, {"id": "ann"}, {"tenant": "acme"}, None):
        cancel = {"v": 2, "id": "second", "tool": "charge", "principal": who, "cancel": True}
        await pay.fleet.send("kit", cancel, key=b"A")
    await pay.submit("last")
    await pay.reach("last", "waiting")
    signals["go"].set()
    assert (await second.result()).status == "ok"


async def undo(ctx):
    with contextlib.suppress(Cancelled):
        await report_for_ever(ctx)
    raise ToolError("undone", "It was cancelled, and has been undone.")


async def in_a_group(ctx):
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(report_for_ever(ctx))


@pytest.mark.parametrize(
    ("tool", "step", "findings", "expected"),
    [
        ("look", report_for_ever, [], ("error", "cancelled", None)),
        ("look", undo, [], ("error", "undone", None)),
        ("book", report_for_ever, [], CANCELLED),
        ("charge", report_for_ever, [], ("error", "cancelled", "unknown")),
        ("push", in_a_group, [], ("error", "cancelled", "unknown")),
        ("charge", undo, [], ("error", "undone", "no")),
        ("asking", report_for_ever, [], CANCELLED),
        ("asking", report_for_ever, [APPLIED], ("ok", "found", "yes")),
        ("asking", report_for_ever, [TryAgain()] * 3, ("error", "cancelled", "unknown")),
    ],
)
async def test_a_running_tool_hears_of_its_cancel_as_it_reports(
    pay, tool, step, findings, expected
):
    pay.toolset.tools["asking"].timeout = 60  # for the attempt. The core keeps the short one.
    pending = await pay.submit("c", step, tool=tool, findings=findings)
    await pay.started("c")
    await pending.cancel()
    assert (said(await pending.result()), pay.ran) == (expected, ["c"])
    assert [letter async for letter in pay.admin.dead_letters()] == []


async def test_a_thread_hears_of_a_blocking_clients_cancel(fleet, tools):
    running = threading.Event()

    @tools.write(key="k")
    def export(ctx: Context):
        while True:
            running.set()
            ctx.progress()
            time.sleep(0.01)

    def cancel():
        with BlockingClient(kafka=fleet.kafka, namespace=fleet.namespace) as client:
            pending = client.submit("export")
            assert running.wait(60)
            pending.cancel()
            return pending.result(wait=60)

    await fleet.serve(tools)
    assert said(await asyncio.to_thread(cancel)) == ("error", "cancelled", "unknown")


async def test_a_deferred_call_that_is_cancelled_keeps_its_key_and_tells_the_truth(pay):
    charge = await pay.submit("c", "defer")
    await pay.reach("c", "deferred")
    await charge.cancel()
    await pay.submit("behind")
    await pay.reach("behind", "waiting")
    assert (await pay.waits("c"), pay.ran) == (["cancel", "deferred"], ["c"])
    assert said(await pay.client.complete(pay.tokens["c"], output=7)) == ("ok", 7, "yes")


async def test_an_operator_cancels_in_bulk(pay, signals):
    running = await pay.submit("running", signals["go"], run_id="r")
    calls = [{"tool": "charge", "arguments": {"order": "A"}, "run_id": "r"}] * 1200
    waiting = await pay.client.submit_many([*calls, calls[0] | {"delay": 3600}])
    kept = await pay.submit("kept")
    await pay.reach("kept", "waiting")
    for words in (), ("c", "--tool", "charge"), ("--state", "queued"):
        refusal = await pay.fleet.cli("calls", "cancel", *words)
        assert (refusal.code, refusal.err[:6]) == (1, "error:")
    counts = {"cancelled": 1201, "requested": 1}
    for words in ["--dry-run"], []:
        assert (
            await pay.fleet.cli("calls", "cancel", "--run-id", "r", "--json", *words)
        ).json == counts
    signals["go"].set()
    assert {said(await each.result()) for each in waiting} == {CANCELLED}
    assert [(await each.result()).status for each in (running, kept)] == ["ok", "ok"]
    assert pay.ran == ["running", "kept"]


async def test_a_context_of_a_unit_test_takes_reports():
    ctx = Context(checkpoint=2)
    await ctx.progress(1, 2, checkpoint=3)
    assert (ctx.checkpoint, ctx.defer(timeout=5).timeout) == (2, 5)


async def test_a_cancel_that_waits_in_kafka_comes_before_the_calls_time(pay):
    delayed = await pay.submit("c", delay=3600)
    await pay.reach("c", "delayed")
    await pay.stop()
    await pay.client.submit_many([{"tool": "look", "arguments": {"order": "A"}}] * 3000)
    await delayed.cancel()
    await pay.fleet.sql(pay.admin._ledger.sql.move_timers, "kit", 3600)
    await pay.fleet.serve(pay.toolset)
    assert said(await delayed.result()) == CANCELLED


async def test_a_write_that_has_stored_a_checkpoint_is_not_said_to_have_done_nothing(pay):
    async def begin(ctx):
        await ctx.progress(checkpoint=5)

    assert await pay.end("resumed", (begin, TryAgain(after=0))) == ("ok", "plain", "yes")
    export = await pay.submit("c", (begin, TryAgain(after=3600)))
    await pay.fleet.holds("(SELECT failures = 1 FROM {schema}.calls)")
    await export.cancel()
    assert (await export.result()).applied == "unknown"
