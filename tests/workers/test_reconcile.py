"""A write in doubt keeps its keys while its provider is asked."""

import asyncio

import pytest

from tests.support.fleet import until
from tests.support.payments import APPLIED, TIMEOUT, Payments, said
from toolrail.tools import Applied, NotApplied, ToolError, Toolset, TryAgain

DROPPED = ConnectionResetError()
FOUND = "ok", "found", "yes"


@pytest.fixture
async def pay(fleet):
    return await Payments(fleet).open()


async def test_applied_ends_it_as_ok_with_the_key_held_meanwhile(pay, signals):
    findings = [TryAgain("Pending.", after=0.01), (signals["go"], APPLIED)]
    pay.toolset.tools["asking"].timeout = 60
    charge = await pay.submit("c", DROPPED, tool="asking", findings=findings)
    behind = await pay.submit("behind")
    await until(lambda: len(pay.asked) == 2)
    await pay.end("other", order="B")
    assert (await pay.waits("c"), pay.ran) == (["reconcile"], ["c", "other"])
    signals["go"].set()
    result = await charge.result()
    assert (said(result), result.attempts, result.revision) == (FOUND, 1, 0)
    assert (await behind.result()).status == "ok"
    kinds = [event.kind for event in (await pay.admin.story("c")).events]
    assert kinds == ["admitted", "failed", "reconciling", "reconciled", "finished"]


async def test_not_applied_counts_only_a_whole_time_out_later_and_then_it_runs_again(pay):
    failed_at = []

    async def fail(ctx):
        failed_at.append(asyncio.get_running_loop().time())
        raise DROPPED

    result = await (await pay.submit("c", fail, tool="asking")).result()
    assert (said(result), result.attempts) == (("ok", "plain", "yes"), 2)
    assert pay.asked[-1][:2] == ("c", "A")
    assert pay.asked[-1][2] >= failed_at[0] + TIMEOUT


async def test_a_request_that_lands_after_the_first_no_is_not_repeated(pay):
    pay.toolset.tools["asking"].timeout = 60
    await pay.stop()
    await pay.fleet.serve(pay.toolset)
    charge = await pay.submit("c", DROPPED, tool="asking", findings=[NotApplied(), APPLIED])
    await pay.fleet.holds("(SELECT ready_at > now() + '50 s' FROM {schema}.calls)")
    await pay.fleet.sql(pay.admin._ledger.sql.move_timers, "kit", 60)
    assert (said(await charge.result()), pay.ran) == (FOUND, ["c"])


@pytest.mark.parametrize(
    ("tool", "steps", "finding", "expected"),
    [
        ("asking", ["overdue"], APPLIED, FOUND),
        ("asking", ["overdue"], NotApplied(), ("ok", "plain", "yes")),
        ("asking", [asyncio.Event()], APPLIED, FOUND),
        ("asking", [DROPPED] * 3, NotApplied(), ("dead", "retries_exhausted", "no")),
        ("asking_push", [DROPPED] * 3, APPLIED, FOUND),
        ("asking_push", [DROPPED] * 3, NotApplied(), ("dead", "retries_exhausted", "no")),
        ("asking_push", [DROPPED, ToolError("no", "No.")], APPLIED, FOUND),
        ("asking_push", [DROPPED, ToolError("no", "No.")], NotApplied(), ("error", "no", "no")),
    ],
)
async def test_it_is_asked_wherever_a_write_would_end_in_doubt(pay, tool, steps, finding, expected):
    assert await pay.end("c", *steps, tool=tool, findings=[finding]) == expected


@pytest.mark.parametrize("finding", [TryAgain(), KeyError(), ToolError("no", "No."), None, True])
async def test_with_no_answer_it_is_a_dead_letter(pay, finding):
    ending = await pay.end("c", DROPPED, tool="asking", findings=[finding] * 5)
    assert ending == ("dead", "outcome_unknown", "unknown")
    assert (len(pay.asked), pay.ran) == (3, ["c"])


async def test_it_is_not_asked_about_a_write_that_is_not_in_doubt(pay):
    assert await pay.end("c", TryAgain(), ToolError("no", ""), tool="asking") == (
        "error",
        "no",
        "no",
    )
    assert await pay.end("d", DROPPED, tool="asking_push") == ("ok", "plain", "yes")
    assert not pay.asked


async def test_a_webhook_ends_it_while_the_provider_says_pending(pay):
    charge = await pay.submit("c", DROPPED, tool="asking", findings=[TryAgain(after=3600)])
    await until(lambda: pay.asked)
    await pay.client.complete(pay.tokens["c"], output=7)
    assert (said(await charge.result()), (await charge.result()).attempts) == (("ok", 7, "yes"), 1)


async def test_a_cancel_waits_for_the_answer_and_survives_a_deploy(pay):
    charge = await pay.submit("c", DROPPED, tool="asking", findings=[TryAgain(after=3600)])
    await pay.fleet.holds("(SELECT ready_at > now() + '50 s' FROM {schema}.calls)")
    assert await pay.admin.cancel("c") == "requested"
    await pay.stop()
    await pay.fleet.sql(pay.admin._ledger.sql.move_timers, "kit", 3600)
    await pay.fleet.serve(pay.toolset)
    assert (said(await charge.result()), pay.ran) == (("error", "cancelled", "no"), ["c"])


async def test_a_plain_function_is_asked_with_the_attempts_idempotency_key(fleet, tools):
    keys = []

    @tools.write(key=None, reconcile=lambda ctx, arguments: Applied(ctx.idempotency_key in keys))
    def charge(ctx):
        keys.append(ctx.idempotency_key)
        raise DROPPED

    await fleet.serve(tools)
    assert (await (await fleet.client()).call("charge")).output is True


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"reconcile": lambda ctx: None}, "two arguments"),
        ({"reconcile": lambda ctx, given: None, "effect": "transactional"}, "never in doubt"),
        ({"heartbeat": 0}, "more than 0"),
    ],
)
def test_a_mistake_in_the_options_is_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        Toolset("kit").write(key=None, name="charge", **options)(lambda ctx: None)


@pytest.mark.parametrize(
    ("finding", "expected"), [(APPLIED, FOUND), (NotApplied(), ("error", "declined", "no"))]
)
async def test_an_error_that_may_be_an_earlier_attempts_is_checked(pay, finding, expected):
    charge = await pay.submit("c", "overdue", "defer", tool="asking")
    await pay.fleet.holds("(SELECT state = 'deferred' AND attempts = 2 FROM {schema}.calls)")
    pay.findings["c"] += [finding] * 2
    await pay.client.complete(pay.tokens["c"], error={"code": "declined", "message": "No."})
    assert (said(await charge.result()), pay.ran) == (expected, ["c", "c"])
