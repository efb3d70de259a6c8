"""A workflow's steps act once, in its hold, and are undone in reverse if it fails."""

import asyncio
import contextlib

import pytest

from tests.support.backup import back_up
from tests.support.checkout import Shop
from tests.support.fleet import until
from tests.support.payments import said
from toolrail.producers import BlockingClient, NotSent, ToolrailError
from toolrail.tools import CallFailed, Context, Limit, ToolError, Toolset, TryAgain

FORWARD, BACK = ["reserve", "charge"], ["refund", "release"]
SHIPPED, GONE = ("ok", "ship done", "yes"), ToolError("gone", "It is sold out.")


@pytest.fixture
def shop(fleet):
    return Shop(fleet)


async def test_it_holds_its_key_through_a_sleep_and_a_deploy(shop):
    await shop.open()
    pending = await shop.checkout(pause=3600)
    behind = await shop.client.submit("note", {"order": "A"})
    await until(lambda: shop.did == FORWARD)
    await shop.fleet.holds("(SELECT max(due_at) < now() + '3599.9 s' FROM {schema}.calls)")
    await shop.restart()
    await shop.client.call("note", {"order": "B"})
    assert [wait.reason for wait in (await shop.admin.story("w")).waits] == ["sleep"]
    await shop.pass_time(3600)
    result = await pending.result()
    await behind.result()
    assert (said(result), result.attempts) == (SHIPPED, 1)
    assert shop.did == [*FORWARD, "note B", "ship", "note"]


@pytest.mark.parametrize(
    ("trouble", "code"), [([GONE], "gone"), ([TryAgain(), TryAgain()], "step_failed")]
)
async def test_a_failed_step_is_undone_in_reverse_and_no_replay_runs_it(shop, trouble, code):
    shop.troubles["ship"] += trouble
    await shop.open()
    assert said(await (await shop.checkout()).result()) == ("error", code, "no")
    assert (await shop.admin.replay(include_unknown=True, include_overtaken=True)).replayed == 0
    assert shop.did == FORWARD + BACK
    shown = (await shop.fleet.cli("calls", "show", "w")).out
    assert "├─ w/2  charge  done: ok" in shown
    assert "└─ w/undo-1  release  done: ok" in shown
    assert "step of    w\n" in (await shop.fleet.cli("calls", "show", "w/3")).out


@pytest.mark.parametrize(("has_applied", "then"), [(True, ["ship"]), (False, ["release"])])
async def test_it_waits_with_its_key_for_a_step_of_unknown_outcome(shop, has_applied, then):
    shop.troubles["charge"] += [ConnectionError()]
    await shop.open()
    pending, behind = await shop.checkout(), await shop.client.submit("note", {"order": "A"})
    await shop.reach("w", "deferred")
    await shop.reach("w/2", "dead")
    assert [(w.reason, w.name) for w in (await shop.admin.story("w")).waits] == [("step", "w/2")]
    with pytest.raises(ToolrailError, match="Resolve it"):
        await shop.admin.discard("w/2")
    await shop.admin.resolve("w/2", applied=has_applied)
    assert (await pending.result()).applied == ("yes" if has_applied else "no")
    await behind.result()
    assert shop.did == ["reserve", *then, "note"]


async def test_a_step_in_doubt_is_replayed_inside_the_hold(shop):
    shop.troubles["charge"] += [ConnectionError()]
    await shop.open()
    pending = await shop.checkout()
    await shop.reach("w/2", "dead")
    await shop.client.submit("note", {"order": "A"}, id="behind")
    await shop.reach("behind", "waiting")
    assert (await shop.admin.replay(include_unknown=True)).replayed == 1
    assert (said(await pending.result()), shop.did[:3]) == (SHIPPED, [*FORWARD, "ship"])


async def test_an_undo_that_fails_makes_a_letter_whose_replay_tries_only_that(shop):
    shop.troubles["ship"] += [GONE]
    shop.troubles["refund"] += [ToolError("closed", "The bank is closed.")]
    await shop.open()
    result = await (await shop.checkout()).result()
    assert said(result) == ("dead", "not_undone", "yes")
    assert "w/undo-2 failed: The bank is closed." in result.error.message
    with pytest.raises(ToolrailError, match="has begun"):
        await shop.admin.replay_one("w", arguments={"order": "A", "pause": 1})
    assert (await shop.admin.replay()).replayed == 1  # its own steps have not overtaken it
    await shop.reach("w", "done")
    assert said((await shop.admin.story("w")).result) == ("error", "gone", "no")
    assert shop.did == [*FORWARD, "release", "refund"]


async def test_a_step_with_no_undo_makes_a_letter(shop):
    @shop.flow
    async def broken(ctx: Context):
        await shop.step(ctx, "reserve")
        await shop.step(ctx, "note")
        raise KeyError("secret")

    await shop.open()
    result = await shop.client.call("broken", id="w")
    assert (said(result), shop.did) == (
        ("dead", "not_undone", "yes"),
        ["reserve", "note", "release"],
    )
    assert "w/2 (note) has no undo" in result.error.message
    assert "secret" not in result.error.message
    assert "secret" in repr((await shop.admin.story("w")).events)


async def test_a_failure_may_be_caught_and_an_undo_may_need_the_output(shop):
    @shop.flow
    async def careful(ctx: Context):
        with pytest.raises(CallFailed) as failed:
            await shop.step(ctx, "ship")
        assert failed.value.result.error.code == "gone"
        undo = lambda output: {"tool": output.split()[0], "arguments": {"order": "A"}}  # noqa: E731
        await ctx.call("note", {"order": "A"}, undo=undo)
        raise ToolError("changed_mind", "No.")

    shop.troubles["ship"] += [GONE]
    await shop.open()
    assert said(await shop.client.call("careful")) == ("error", "changed_mind", "no")
    assert shop.did == ["note", "note"]


async def test_gathered_steps_run_together_and_all_end_before_any_is_undone(shop, signals):
    async def both(ctx: Context):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(shop.step(ctx, "charge", "B"))
            tasks.create_task(shop.step(ctx, "ship"))

    shop.flow(both, key=["order:A", "order:B"])
    shop.troubles["charge"] += [signals["go"]]
    shop.troubles["ship"] += [GONE]
    await shop.open()
    pending = await shop.client.submit("both", id="w")
    await shop.reach("w/2", "done")
    await shop.reach("w", "deferred")
    signals["go"].set()
    assert said(await pending.result()) == ("error", "gone", "no")
    assert shop.did == ["charge B", "refund B"]


@pytest.mark.parametrize("by_operator", [False, True])
async def test_a_cancel_ends_a_sleep_and_undoes(shop, by_operator):
    await shop.open()
    pending = await shop.checkout(pause=3600)
    await shop.reach("w/2", "done")
    await shop.reach("w", "deferred")
    await (shop.admin.cancel("w") if by_operator else pending.cancel())
    assert (said(await pending.result()), shop.did) == (
        ("error", "cancelled", "no"),
        FORWARD + BACK,
    )


async def test_a_cancel_during_a_last_step_with_no_undo_is_too_late(shop, signals):
    shop.troubles["ship"] += [signals["go"]]
    await shop.open()
    pending = await shop.checkout()
    await shop.has_begun("ship")
    await pending.cancel()
    await shop.fleet.holds("(SELECT cancelled FROM {schema}.calls WHERE tool = 'ship')")
    signals["go"].set()
    assert (said(await pending.result()), shop.did) == (SHIPPED, [*FORWARD, "ship"])


@pytest.mark.parametrize("decision", ["approve", "deny", "cancel"])
async def test_steps_have_its_principal_and_are_authorized_and_approved(shop, decision):
    shop.add("big", autonomy="confirm", authorize=lambda who, *_: who.roles == ["clerk"])

    @shop.flow
    async def asks(ctx: Context):
        await shop.step(ctx, "reserve")
        return await shop.step(ctx, "big")

    await shop.open()
    refused = await shop.client.call("asks", principal={"roles": []})
    assert refused.error.details["code"] == "forbidden"
    pending = await shop.client.submit(
        "asks", id="w", principal={"tenant": "t", "roles": ["clerk"]}
    )
    await shop.reach("w/2", "awaiting")
    await (pending.cancel() if decision == "cancel" else getattr(shop.admin, decision)("w/2"))
    assert (await pending.result()).applied == ("yes" if decision == "approve" else "no")
    assert shop.did[2:] == ["reserve", "big" if decision == "approve" else "release"]


async def test_once_begun_it_meets_no_deadline_check_or_limit_again(shop):
    allowed = [True]

    async def slow(ctx: Context):
        await ctx.sleep(3600)
        return await shop.step(ctx, "ship")

    shop.flow(slow, authorize=lambda *_: allowed.pop(), limits=[Limit("daily", rate="1/day")])
    await shop.open()
    pending = await shop.client.submit("slow", id="w", deadline=600)
    await shop.reach("w", "deferred")
    await shop.pass_time(3600)
    assert said(await pending.result()) == SHIPPED


async def test_those_that_wait_take_no_slot(shop):
    shop.troubles["charge"] += ["defer"] * 5
    await shop.open(slots=1)
    for order in "ABCDE":
        await shop.checkout(order, order=order)
    await shop.fleet.holds("(SELECT count(*) = 10 FROM {schema}.calls WHERE state = 'deferred')")
    await shop.client.complete(shop.tokens["charge"])
    await until(lambda: any(each.startswith("ship") for each in shop.did))


async def test_with_no_key_it_may_call_anything_and_nested_holds_are_kept(shop, fleet):
    other = Toolset("other", partitions=2)
    shop.add("mail", other)

    async def all_orders(ctx: Context):
        orders = [ctx.call("checkout", {"order": order}) for order in "AAB"]
        return [*await asyncio.gather(*orders), await shop.step(ctx, "mail")]

    @shop.flow
    async def twice(ctx: Context):
        await asyncio.gather(*(ctx.call("checkout", {"order": "A"}) for _ in range(2)))

    shop.flow(all_orders, key=None)
    await shop.open()
    await asyncio.gather(fleet.serve(other), fleet.serve(shop.toolset))
    assert (await shop.client.call("all_orders", id="w")).output[2:] == ["ship done", "mail done"]
    assert (await shop.client.call("twice")).status == "ok"
    once = [*FORWARD, "ship"]
    assert [each for each in shop.did if " " not in each] == [*once * 2, "mail", *once * 2]
    assert [len(step.steps) for step in (await shop.admin.story("w")).steps] == [3, 3, 3, 0]


@pytest.mark.parametrize(
    ("tool", "arguments", "complaint"),
    [
        ("ship", {"order": 7}, "order: got 7"),
        ("shipp", {}, "unknown_tool"),
        ("ship", {"order": "B"}, "needs the key order:B"),
        ("ship", {"order": object()}, "ValueError"),
        ("ship", {"order": "x" * 600_000}, "ValueError"),
        ("bad", {}, "nest more than 10 deep"),
    ],
    ids=["arguments", "tool", "key", "not JSON", "too large", "recursion"],
)
async def test_a_bad_step_ends_it_with_a_clear_error_after_undoing(
    shop, tool, arguments, complaint
):
    @shop.flow
    async def bad(ctx: Context):
        await shop.step(ctx, "reserve")
        await ctx.call(tool, arguments)

    await shop.open()
    result = await shop.client.call("bad")
    assert (result.status, result.applied) == ("error", "no")
    assert complaint in result.error.message
    times = 10 if tool == "bad" else 1
    assert shop.did == ["reserve"] * times + ["release"] * times


async def test_too_many_steps_end_it_whatever_it_catches(shop):
    @shop.flow
    async def endless(ctx: Context):
        await shop.step(ctx, "reserve")
        while True:
            await asyncio.gather(*(ctx.sleep(0) for _ in range(300)), return_exceptions=True)

    await shop.open()
    assert said(await shop.client.call("endless")) == ("error", "too_many_steps", "no")
    assert shop.did == ["reserve", "release"]


async def test_a_step_that_differs_stops_it_until_the_code_is_put_back(shop):
    tools = ["reserve", "charge"]

    @shop.flow
    async def changing(ctx: Context):
        for tool in tools:
            await shop.step(ctx, tool)
        await ctx.sleep(3600)

    await shop.open()
    pending = await shop.client.submit("changing", id="w")
    await shop.reach("w/2", "done")
    await shop.fleet.holds("(SELECT max(due_at) < now() + '3599.9 s' FROM {schema}.calls)")
    tools[1] = "ship"
    await shop.pass_time(3600)
    result = await pending.result()
    assert said(result) == ("dead", "diverged", "yes")
    assert "step 2 is now a call of ship" in result.error.message
    tools[1] = "charge"
    await shop.admin.replay()
    await shop.reach("w", "done")
    assert ((await shop.admin.story("w")).applied, shop.did) == ("yes", FORWARD)


async def test_a_step_whose_id_is_taken_fails(shop):
    await shop.open()
    await shop.client.call("note", {"order": "B"}, id="w/2")
    result = await (await shop.checkout()).result()
    assert (result.error.details["code"], shop.did[1:]) == ("id_conflict", ["reserve", "release"])


async def test_its_own_steps_are_no_change_since_it_and_a_duplicate_is_not_undone(shop):
    shop.add("bill", dedupe=600)

    async def once(ctx: Context):
        await shop.step(ctx, "reserve")

    @shop.flow
    async def bills(ctx: Context):
        await ctx.call("bill", {"order": "A"}, undo={"tool": "refund", "arguments": {"order": "A"}})
        raise GONE

    shop.flow(once, dedupe=600)
    await shop.open()
    await shop.client.call("once", id="first")
    assert (await shop.client.call("once")).duplicate_of == "first"
    await shop.client.call("bill", {"order": "A"})
    assert said(await shop.client.call("bills")) == ("error", "gone", "no")
    assert shop.did == ["reserve", "bill"]


async def test_after_a_restore_it_goes_on_from_the_steps_that_kafka_knows(shop, fleet):
    shop.troubles["charge"] += ["defer"]
    await shop.open()
    backup = await back_up(fleet)
    pending = await shop.checkout()
    await shop.reach("w/2", "deferred")
    await shop.go_back(backup)
    await shop.client.complete(shop.tokens["charge"])
    assert (said(await pending.result()), shop.did) == (SHIPPED, [*FORWARD, "ship"])


async def test_a_sleep_that_a_restore_has_lost_is_not_slept_again(shop, fleet):
    shop.troubles["ship"] += ["defer"]
    await shop.open()
    backup = await back_up(fleet)
    pending = await shop.checkout(pause=3600)
    await shop.reach("w/2", "done")
    await fleet.holds("(SELECT max(due_at) < now() + '3599.9 s' FROM {schema}.calls)")
    await shop.pass_time(3600)
    await shop.reach("w/4", "deferred")
    await shop.go_back(backup)
    await shop.client.complete(shop.tokens["ship"], output="ship done")
    assert (said(await pending.result()), shop.did) == (SHIPPED, [*FORWARD, "ship"])


async def test_after_a_restore_it_is_held_if_another_toolset_may_have_steps(shop, fleet):
    other = Toolset("other", partitions=1)
    shop.add("mail", other)
    shop.troubles["charge"] += ["defer"]
    await fleet.serve(other)
    await shop.open()
    backup = await back_up(fleet)
    pending = await shop.checkout()
    await shop.reach("w/2", "deferred")
    await shop.go_back(backup)
    assert said(await pending.result()) == ("dead", "outcome_unknown", "unknown")
    await shop.reach("w", "held")
    with pytest.raises(ToolrailError, match="w/2 is still open"):
        await shop.admin.resolve("w", applied=False)
    await shop.client.complete(shop.tokens["charge"])
    await shop.admin.replay_one("w", include_unknown=True)
    await shop.reach("w", "done")
    assert shop.did == [*FORWARD, "ship"]


async def test_an_undo_has_the_values_that_it_had_at_its_step(shop):
    async def loops(ctx: Context):
        shared = {}
        for order in "AB":
            shared["order"] = order
            await ctx.call("reserve", shared, undo={"tool": "release", "arguments": shared})
            await ctx.call("charge", shared, undo=lambda _: {"tool": "refund", "arguments": shared})
        raise GONE

    shop.flow(loops, key=["order:A", "order:B"])
    await shop.open()
    assert (await shop.client.call("loops")).applied == "no"
    assert shop.did[4:] == ["refund B", "release B", *BACK]


@pytest.mark.parametrize(
    ("output", "expected"),
    [("x" * 700_000, ("ok", 700_000, "yes")), (object(), ("error", "output_omitted", "no"))],
    ids=["large", "not JSON"],
)
async def test_it_gets_a_step_s_whole_output_or_an_error(shop, output, expected):
    shop.toolset.read(name="export", key=None)(lambda: output)

    @shop.flow
    async def measures(ctx: Context):
        return len(await ctx.call("export"))

    await shop.open()
    assert said(await shop.client.call("measures")) == expected


async def test_it_waits_for_an_inner_workflow_that_is_not_undone(shop):
    @shop.flow
    async def outer(ctx: Context):
        with contextlib.suppress(CallFailed):
            await ctx.call("checkout", {"order": "A"})
        await shop.step(ctx, "note")

    shop.troubles["ship"] += [GONE]
    shop.troubles["refund"] += [GONE]
    await shop.open()
    pending = await shop.client.submit("outer", id="w")
    await shop.reach("w/1", "dead")
    await shop.admin.replay()
    assert (await pending.result()).status == "ok"
    assert shop.did == [*FORWARD, "release", "refund", "note"]


async def test_steps_are_kept_while_it_is_open(shop, fleet):
    await shop.open()
    await (await shop.checkout("done", order="B")).result()
    await shop.checkout(pause=3600)
    await shop.reach("w/2", "done")
    assert len(await fleet.sql(shop.admin._ledger.sql.lock_oldest, "kit", -60, 100)) == 4


async def test_a_client_inside_a_tool_waits_for_none_of_its_keys(shop, fleet):
    own, refusals = {"order": "A"}, []

    @shop.toolset.write(key="order:A")
    async def nested():
        later = await shop.client.submit("note", own)
        for wait in shop.client.call("charge", own), later.result():
            with pytest.raises(ToolrailError, match=r"toolset\.workflow") as refusal:
                await wait
            refusals.append(refusal.type)
        return (await shop.client.call("note", {"order": "B"})).output

    @shop.toolset.write(key="order:A")
    def blocking():
        client = BlockingClient(kafka=fleet.kafka, namespace=fleet.namespace)
        with client, pytest.raises(NotSent, match="holds the key order:A"):
            client.call("charge", own)

    await shop.open()
    assert (await shop.client.call("nested")).output == "note done"
    assert (await shop.client.call("blocking")).status == "ok"
    assert (refusals, shop.did) == ([NotSent, ToolrailError], ["note B", "note"])


def test_mistakes_in_a_declaration_are_named():
    tools = Toolset("kit")
    with pytest.raises(ValueError, match="key=None"):
        tools.workflow()
    with pytest.raises(ValueError, match="async def"):
        tools.workflow(key=None, name="plain")(lambda ctx: None)
    with pytest.raises(TypeError, match=r"toolset\.workflow"):
        asyncio.run(Context().call("ship"))
