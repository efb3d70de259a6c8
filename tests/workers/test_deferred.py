"""A deferred call keeps its keys, with no worker, until its completion or its time-out."""

import asyncio
from decimal import Decimal

import pytest

from tests.support.fleet import Fleet, until
from tests.support.payments import Payments, said
from toolrail.producers import BadToken, BlockingClient, StillPending
from toolrail.tools import Limit, TryAgain

DECLINED = {"code": "declined", "message": "The card was declined."}
UNKNOWN = "dead", "outcome_unknown", "unknown"


@pytest.fixture
async def pay(fleet):
    return await Payments(fleet).open()


async def test_it_keeps_its_key_through_a_deploy_until_it_is_completed(pay):
    notices = []
    charge = await pay.submit("c", "defer", on_notice=notices.append, run_id="r", metadata={"n": 1})
    behind = await pay.submit("behind")
    await until(lambda: [each for each in notices if each.kind == "deferred" and each.expires_at])
    await pay.stop()
    await pay.fleet.serve(pay.toolset)
    assert await pay.end("other", order="B") == ("ok", "plain", "yes")
    assert pay.ran == ["c", "other"]
    assert (await pay.waits("c"), await pay.waits("behind")) == (["deferred"], ["behind"])
    assert (await pay.admin.story("c")).applied == "unknown"

    result = await pay.client.complete(pay.tokens["c"], output={"cents": Decimal("19.90")})
    assert said(result) == said(await charge.result()) == ("ok", {"cents": "19.90"}, "yes")
    assert (result.id, result.attempts, result.run_id, result.metadata) == ("c", 1, "r", {"n": 1})
    assert (await behind.result()).status == "ok"
    assert said(await pay.client.complete(pay.tokens["c"], error=DECLINED)) == said(result)


async def test_it_takes_no_slot_and_no_permit(fleet, tools):
    @tools.write(key="{n}", limits=[Limit("one", concurrency=1)])
    async def start(ctx, n: int):
        return ctx.defer()

    await fleet.serve(tools, slots=1)
    await (await fleet.client()).submit_many(
        {"tool": "start", "arguments": {"n": n}} for n in range(20)
    )
    await fleet.holds("(SELECT count(*) = 20 FROM {schema}.calls WHERE state = 'deferred')")


async def test_an_error_means_that_it_did_not_apply_though_an_attempt_was_in_doubt(pay):
    await pay.submit("c", RuntimeError(), "defer", tool="push")
    await pay.reach("c", "deferred")
    result = await pay.client.complete(pay.tokens["c"], error=DECLINED)
    assert (said(result), result.error.source) == (("error", "declined", "no"), "tool")


@pytest.mark.parametrize("then", ["defer", "own output", RuntimeError(), TryAgain()], ids=repr)
async def test_an_early_completion_counts_and_the_key_waits_for_the_tool(pay, signals, then):
    charge = await pay.submit("c", (signals["go"], then))
    behind = await pay.submit("behind")
    await pay.started("c")
    assert said(await pay.client.complete(pay.tokens["c"], output=7)) == ("ok", 7, "yes")
    await pay.end("other", order="B")
    assert (await pay.waits("behind"), pay.ran) == (["lost_attempt"], ["c", "other"])
    signals["go"].set()
    assert (said(await charge.result()), (await behind.result()).status) == (("ok", 7, "yes"), "ok")
    assert pay.ran == ["c", "other", "behind"]


async def test_a_completion_ends_a_call_that_backs_off(pay):
    charge = await pay.submit("c", TryAgain(after=3600))
    await until(lambda: pay.ran)
    await pay.reach("c", "waiting")
    await pay.client.complete(pay.tokens["c"], output=7)
    assert (said(await charge.result()), pay.ran) == (("ok", 7, "yes"), ["c"])


@pytest.mark.parametrize("tool", ["charge", "push", "hold"])
async def test_at_its_time_out_it_is_a_letter_which_a_late_completion_resolves(pay, tool):
    for id, outcome, expected in (
        ("paid", {"output": 7}, ("ok", 7, "yes")),
        ("failed", {"error": DECLINED}, ("error", "declined", "no")),
    ):
        assert await pay.end(id, "overdue", tool=tool) == UNKNOWN
        result = await pay.client.complete(pay.tokens[id], **outcome)
        assert (said(result), result.revision) == (expected, 1)
    assert await pay.end("next", tool=tool) == ("ok", "plain", "yes")
    assert [letter async for letter in pay.admin.dead_letters()] == []


async def test_an_error_does_not_speak_for_both_runs_of_a_forced_replay(pay):
    assert await pay.end("c", "overdue", "defer") == UNKNOWN
    await pay.admin.replay(include_unknown=True)
    await pay.reach("c", "deferred")
    assert said(await pay.client.complete(pay.tokens["c"], error=DECLINED)) == UNKNOWN


async def test_a_deferred_read_lets_reads_pass_and_is_retried_at_its_time_out(pay):
    await pay.submit("slow", "overdue", "defer", tool="look")
    await until(lambda: pay.ran.count("slow") == 2)
    await pay.reach("slow", "deferred")
    assert await pay.end("quick", tool="look") == ("ok", "plain", None)
    write = await pay.submit("write")
    await pay.reach("write", "waiting")
    await pay.end("other", order="B")
    assert "write" not in pay.ran
    assert said(await pay.client.complete(pay.tokens["slow"], output=7)) == ("ok", 7, None)
    assert (await write.result()).status == "ok"


async def test_a_transactional_tool_can_not_defer(pay):
    assert await pay.end("c", *["defer"] * 3, tool="book") == ("dead", "retries_exhausted", "no")
    assert "can't be deferred" in (await pay.admin.story("c")).events[1].detail


async def test_a_resend_hears_that_it_is_deferred_and_then_its_result(pay):
    await pay.submit("c", "defer")
    await pay.reach("c", "deferred")
    notices = []
    again = await pay.submit("c", on_notice=notices.append)
    await until(lambda: notices)
    assert (notices[0].kind, notices[0].key, notices[0].tool) == ("deferred", "A", "charge")
    await pay.client.complete(pay.tokens["c"], output=7)
    assert (await again.result()).output == 7


async def test_a_completion_that_is_sent_with_no_worker_up_is_not_lost(pay):
    charge = await pay.submit("c", "defer")
    await pay.reach("c", "deferred")
    await pay.stop()
    client = BlockingClient(kafka=pay.fleet.kafka, namespace=pay.fleet.namespace)
    with client, pytest.raises(StillPending):
        await asyncio.to_thread(client.complete, pay.tokens["c"], output=7, wait=0)
    await pay.fleet.serve(pay.toolset)
    assert (await charge.result()).output == 7


async def test_a_bad_token_or_outcome_changes_nothing(pay, stack, tmp_path):
    async with Fleet(stack.running(), tmp_path) as elsewhere:
        foreign = await Payments(elsewhere).open()
        await foreign.end("c")
    await pay.submit("c", "defer")
    await pay.reach("c", "deferred")
    token = pay.tokens["c"]
    flipped = [
        token[:n] + "01"[token[n] == "0"] + token[n + 1 :] for n in (0, 4, 10, len(token) - 1)
    ]
    for bad in ("", None, "c", token[:-1], token.upper(), foreign.tokens["c"], *flipped):
        with pytest.raises(BadToken, match="Nothing was changed"):
            await pay.client.complete(bad, output=7)
    for outcome in (
        {"output": 7, "error": DECLINED},
        {"error": {"message": "No code."}},
        {"error": "declined"},
        {"output": object()},
        {"output": "x" * 600_000},
    ):
        with pytest.raises(ValueError, match=r"error|output"):
            await pay.client.complete(token, **outcome)
    assert await pay.waits("c") == ["deferred"]
    assert (await pay.client.complete(f" {token}\n", output=7)).output == 7


async def test_any_kafka_client_can_complete_and_a_misspelling_is_no_success(pay):
    charge = await pay.submit("c", "defer")
    await pay.reach("c", "deferred")
    token = pay.tokens["c"]
    await pay.fleet.send("kit", {"id": "x", "tool": "-", "complete": {"token": token, "eror": {}}})
    assert (await pay.fleet.results(1))["x"]["error"]["code"] == "malformed"
    record = b'{"id":"y","tool":"-","complete":{"token":"%b","output":0.10000000000000000001}}'
    await pay.fleet.send("kit", record % token.encode())
    await charge.result()
    [(stored,)] = await pay.fleet.sql("SELECT result FROM {schema}.every_call WHERE id = 'c'")
    assert stored.endswith(b'"output":0.10000000000000000001}')


async def test_a_completion_that_waits_in_kafka_comes_before_the_time_out(pay):
    charge = await pay.submit("c", "defer")
    await pay.reach("c", "deferred")
    await pay.stop()
    with pytest.raises(StillPending):
        await pay.client.complete(pay.tokens["c"], output=7, wait=0)
    await pay.fleet.sql(pay.admin._ledger.sql.move_timers, "kit", 3600)
    await pay.fleet.serve(pay.toolset)
    assert said(await charge.result()) == ("ok", 7, "yes")


async def test_a_webhook_that_settles_nothing_leaves_a_held_key_held(pay):
    await pay.end("c", "overdue", "defer", tool="hold")
    await pay.submit("behind")
    await pay.admin.replay(include_unknown=True)
    await pay.reach("c", "deferred")
    for revision in 1, 2:
        await pay.client.complete(pay.tokens["c"], error=DECLINED)
        await pay.fleet.holds("(SELECT max(revision) = $1 FROM {schema}.every_call)", revision)
    assert (await pay.admin.story("c")).state == "held"
    assert pay.ran == ["c", "c"]


async def test_a_token_in_an_error_or_a_report_is_masked(pay):
    async def leak(ctx):
        await ctx.progress(message=f"Calling {ctx.completion_token}")
        raise TryAgain(f"503 for /charge?callback={ctx.completion_token}&x=1")

    notices = []
    charge = await pay.submit("c", leak, leak, leak, on_notice=notices.append)
    shown = repr((await charge.result(), notices, await pay.admin.story("c")))
    assert "[redacted]&x=1" in shown
    assert pay.tokens["c"][-32:] not in shown
