"""Autonomy, and cancelling."""

import asyncio
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import Field

from tests.support.fleet import until
from toolrail.producers import ToolrailError
from toolrail.tools import Context, RetryPolicy, ToolError, TryAgain, progressive

ANN = {"id": "ann"}


@pytest.fixture
def ran(tools):
    ran = []

    async def refund(ctx: Context, cents: int):
        ran.append(ctx.call_id)
        if cents == 13 and ctx.attempt == 1:
            raise TryAgain

    def by_amount(principal, arguments, ctx):
        return ["auto", "inform", "confirm", "escalate", "sure"][min(arguments["cents"] // 10, 4)]

    async def preview(principal, arguments, ctx):
        if arguments["cents"] == 29:
            raise ToolError("too_large", "Only 28 are left.")
        return f"Refund {arguments['cents']} cents, after {len(ran)} others"

    def authorize(principal, arguments, ctx):
        return principal.id != "eve"

    once = {"key": "k", "retry": RetryPolicy(attempts=1)}
    tools.write(autonomy=by_amount, preview=preview, authorize=authorize, **once)(refund)
    tools.write(name="hurry", autonomy="confirm", approval_timeout=0.2, **once)(refund)
    tools.write(name="earn", effect="transactional", autonomy=progressive(after=2), **once)(refund)
    tools.write(name="always", autonomy="confirm", **once)(refund)
    return ran


class Desk:
    """A client and an operator."""

    def __init__(self, client, admin):
        self.client, self.admin, self.notices = client, admin, []

    async def send(self, id, cents, tool="refund", principal=ANN):
        return await self.client.submit(
            tool, {"cents": cents}, id=id, principal=principal, on_notice=self.notices.append
        )

    async def run(self, *call, **options):
        return await (await self.send(*call, **options)).result()

    async def ask(self, id, *call, **options):
        """Send a call, and wait until it awaits approval."""
        before = len(self.notices)
        pending = await self.send(id, *call, **options)
        await until(
            lambda: (id, "awaiting_approval") in [(n.id, n.kind) for n in self.notices[before:]]
        )
        return pending


@pytest.fixture
async def desk(fleet, tools, ran):
    worker = await fleet.serve(tools)
    desk = Desk(await fleet.client(), await fleet.admin())
    desk.worker = worker
    return desk


async def test_a_call_awaits_approval_out_of_its_lane_and_through_a_restart(
    fleet, tools, desk, ran
):
    assert (await desk.run("small", 1)).status == (await desk.run("told", 10)).status == "ok"
    first = await desk.ask("large", 20)
    await desk.run("behind", 1)
    await desk.worker.__aexit__(None, None, None)
    await fleet.serve(tools)
    resent = await desk.ask("large", 20)
    told = [(n.id, n.kind, n.preview) for n in desk.notices if n.kind != "started"]
    assert sorted(told) == [
        *[("large", "awaiting_approval", "Refund 20 cents, after 2 others")] * 2,
        ("told", "informed", "Refund 10 cents, after 1 others"),
    ]
    (waiting,) = [each async for each in desk.admin.approvals()]
    assert (waiting.id, waiting.arguments, waiting.principal.id) == ("large", {"cents": 20}, "ann")
    assert waiting.expires_at == desk.notices[-1].expires_at
    assert (await desk.run("large", 21)).status == "rejected"
    outcomes = await asyncio.gather(
        *(desk.admin.approve("large", by="ann") for _ in range(3)), return_exceptions=True
    )
    assert outcomes.count(None) == 1
    assert [(await each.result()).attempts for each in (first, resent)] == [1, 1]
    assert ran == ["small", "told", "behind", "large"]
    await desk.ask("the same again", 20)


async def test_nothing_runs_without_the_right_yes(desk, ran):
    escalated, denied = await desk.ask("escalated", 30), await desk.ask("denied", 20)
    with pytest.raises(ToolrailError, match="other than its caller"):
        await desk.admin.approve("escalated", by="ann")
    await desk.admin.deny("denied", reason="Ask for the receipt first.")
    result = await denied.result()
    assert (result.error.code, result.applied, result.attempts) == ("denied", "no", 0)
    assert "Ask for the receipt first." in result.error.message
    codes = {
        "forbidden": await desk.run("eve", 20, principal={"id": "eve"}),
        "too_large": await desk.run("previewed", 29),
        "retries_exhausted": await desk.run("no autonomy", 40),
        "expired": await desk.run("undecided", 1, "hurry"),
    }
    assert {(r.error.code, r.applied) for r in codes.values()} == {(code, "no") for code in codes}
    with pytest.raises(ToolrailError, match="No call that awaits"):
        await desk.admin.approve("undecided")
    assert not ran
    assert "eve" not in {notice.id for notice in desk.notices}
    await desk.admin.approve("escalated", by="bob")
    assert (await escalated.result()).status == "ok"


async def test_an_approval_outlasts_a_replay_but_not_an_edit(fleet, desk, ran):
    for id in ("plain", "edited"):
        pending = await desk.ask(id, 13, "always")
        await desk.admin.approve(id)
        assert (await pending.result()).status == "dead"
    await desk.admin.replay_one("plain", include_overtaken=True)  # the other is its equal
    assert (await desk.run("plain", 13, "always")).status == "ok"
    await desk.admin.replay_one("edited", arguments={"cents": 14})
    pending = await desk.ask("edited", 13, "always")
    assert desk.notices[-1].preview == 'always {"cents": 14}'
    await desk.admin.approve("edited")
    assert ((await pending.result()).status, ran.count("edited")) == ("ok", 2)


async def test_trust_is_earned_by_one_principal_and_lost_by_a_denial(desk):
    pendings = [await desk.ask(id, 1, "earn") for id in "abc"]
    for id, pending in zip("ab", pendings, strict=False):
        await desk.admin.approve(id)
        await pending.result()
    assert (await desk.run("trusted", 1, "earn")).status == "ok"
    await until(lambda: ("trusted", "informed") in [(n.id, n.kind) for n in desk.notices])
    await desk.ask("namesake", 1, "earn", principal=ANN | {"tenant": "t"})
    await desk.admin.deny("c")
    await desk.ask("doubted", 1, "earn")


async def test_cancelling_tells_the_truth(fleet, tools, ran, signals):
    @tools.read(key="{key}")
    async def look(key: str):
        ran.append(key)
        await signals["never"].wait()

    @tools.write(key="{key}", effect="idempotent", retry=RetryPolicy(base=0))
    async def push(key: str, then: str = "return"):
        ran.append(key)
        await signals["go"].wait()
        if then != "return":
            raise TryAgain if then == "busy" else OSError

    await fleet.serve(tools)
    desk = Desk(await fleet.client(), await fleet.admin())
    client, cancel = desk.client, desk.admin.cancel
    pendings = {"read": await client.submit("look", {"key": "read"}, id="read")}
    for then in ("return", "busy", "raise"):
        pendings[then] = await client.submit("push", {"key": then, "then": then}, id=then)
    pendings["queued"] = await client.submit("push", {"key": "return", "then": "busy"}, id="queued")
    last = await client.submit("push", {"key": "return"})
    pendings["awaiting"] = await desk.ask("awaiting", 1, "always")
    await until(lambda: len(ran) == 4)
    assert [await cancel(id) for id in pendings] == [*["requested"] * 4, *["cancelled"] * 2]
    await pendings["read"].result()
    signals["go"].set()
    results = {id: await pending.result() for id, pending in pendings.items()}
    assert {id: (r.error and r.error.code, r.applied) for id, r in results.items()} == {
        "read": ("cancelled", None),
        "return": (None, "yes"),
        "busy": ("cancelled", "no"),
        "raise": ("outcome_unknown", "unknown"),
        "queued": ("cancelled", "no"),
        "awaiting": ("cancelled", "no"),
    }
    assert ((await last.result()).status, len(ran)) == ("ok", 5)
    report = await desk.admin.replay(include_unknown=True)
    assert (report.replayed, report.skipped_cancelled) == (0, 1)
    assert (await pendings["read"].result()).attempts == 1
    assert await cancel("return") == "finished"
    with pytest.raises(ToolrailError, match="no worker has admitted it yet"):
        await cancel("nobody")


async def test_a_call_that_is_cancelled_during_its_preview_awaits_nobody(fleet, tools, signals):
    async def preview(principal, arguments, ctx):
        signals["previewing"].set()
        await signals["go"].wait()
        return "Pay."

    tools.write(name="pay", key=None, autonomy="confirm", preview=preview)(lambda: None)
    await fleet.serve(tools)
    pending = await (await fleet.client()).submit("pay", id="c")
    await signals["previewing"].wait()
    assert await (await fleet.admin()).cancel("c") == "requested"
    signals["go"].set()
    assert (await pending.result(wait=30)).error.code == "cancelled"


async def test_a_default_that_is_new_each_time_voids_no_approval(fleet, tools):
    @tools.write(key="k", autonomy="confirm", dedupe=3600)
    def pay(cents: int, receipt: Annotated[UUID, Field(default_factory=uuid4)]):
        return cents

    await fleet.serve(tools)
    desk = Desk(await fleet.client(), await fleet.admin())
    pending = await desk.ask("c", 5, "pay")
    await desk.admin.approve("c")
    assert (await pending.result(wait=30)).output == 5
    assert (await desk.run("again", 5, "pay")).duplicate_of == "c"
