"""A time or a duration that stands for "never" or "always" breaks nothing."""

import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.gateway.front import Front
from tests.support.fleet import until
from toolrail.tools import Breaker, Context, Limit, RetryPolicy, TryAgain

WEST, EAST = timezone(-timedelta(hours=23)), timezone(timedelta(hours=23))
LATE = [datetime.max.replace(tzinfo=zone) for zone in (UTC, WEST)]
EARLY = [datetime.min.replace(tzinfo=zone) for zone in (UTC, EAST)]


async def reach(admin, id, state):
    async def reached():
        return any(call.id == id for call in await admin.calls(state=state))

    await until(reached)


async def everything_is_shown(fleet, admin, ids):
    for id in ids:
        assert (await admin.story(id)).id == id
    assert {call.id for call in await admin.calls()} == set(ids)
    assert (await admin.status()).toolsets
    assert (await admin.backlog()).toolsets
    for words in (["status"], ["calls", "show", ids[0]], ["approvals", "list"]):
        ran = await fleet.cli(*words)
        assert ran.code == 0, ran.err


@pytest.mark.parametrize("deadline", LATE, ids=["UTC", "west"])
async def test_a_deadline_at_the_end_of_time(fleet, tools, deadline):
    @tools.write(key=None, autonomy="confirm")
    async def ask(ctx: Context, id: str):
        return ctx.deadline == deadline

    @tools.write(key=None, retry=RetryPolicy(attempts=1))
    async def fail(ctx: Context, id: str):
        if ctx.attempt == 1:
            raise TryAgain

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    asked, dead = ["approve", "deny", "cancel"], ["resolve", "discard", "one", "bulk"]
    for id in asked + dead:
        await client.submit("ask" if id in asked else "fail", {"id": id}, id=id, deadline=deadline)
        await reach(admin, id, "awaiting" if id in asked else "dead")
    await everything_is_shown(fleet, admin, asked + dead)
    assert (await admin.story("one")).deadline == LATE[0]
    assert [each.id async for each in admin.approvals()] == asked
    assert [each.id async for each in admin.dead_letters()] == dead
    assert (await admin.dead_letter("one")).attempts == 1
    http = await (await Front(fleet).open()).key("operate", "approve")
    for path in ("calls/kit/one", "calls/kit/approve/story", "dead-letters/kit/one", "approvals"):
        assert (await http.get(f"/v1/{path}")).is_success

    await admin.approve("approve")
    await admin.deny("deny")
    assert await admin.cancel("cancel") == "cancelled"
    await admin.resolve("resolve", applied=True)
    await admin.discard("discard")
    await admin.replay_one("one")
    assert (await admin.replay()).replayed == 1
    for id in asked + dead:
        await reach(admin, id, "done")
    results = [(await admin.story(id)).result for id in asked + dead]
    assert [each.error.code if each.error else each.output for each in results] == [
        *(True, "denied", "cancelled", None, "retries_exhausted", None, None)
    ]


async def test_a_deadline_or_a_filter_at_either_end_of_time(fleet, tools):
    tools.write(name="act", key=None)(lambda: None)
    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    for id, deadline in zip("ab", EARLY, strict=True):
        assert (await client.call("act", id=id, deadline=deadline)).error.code == "expired"
        assert await admin.cancel(id) == "finished"
    await everything_is_shown(fleet, admin, ["b", "a"])
    for first, last in zip(EARLY, LATE, strict=True):
        assert len(await admin.calls(since=first, until=last)) == 2
        assert await admin.calls(since=last, until=first) == []
        assert await admin.dead_letter_summary(since=first, until=last) == []
        assert (await admin.replay(since=first, until=last)).replayed == 0
        for since, count in ((first, 2), (last, 0)):
            assert sum(each.calls for each in await admin.stats(since=since)) == count
            assert sum(each.calls for each in await admin.activity(since=since)) == count


@pytest.mark.parametrize("long", [1e12, sys.float_info.max, 10**400], ids=["1e12", "float", "int"])
async def test_durations_without_end(fleet, tools, long):
    async def work(ctx: Context, busy: bool = False, fail: bool = False):
        if busy or fail:
            raise TryAgain(after=long) if busy else OSError

    declared = {
        "timeout": {"timeout": long, "effect": "transactional"},
        "dedupe": {"dedupe": long},
        "window": {"idempotency_window": long, "effect": "idempotent"},
        "approval": {"approval_timeout": long, "autonomy": "confirm"},
        "retry": {"retry": RetryPolicy(base=long, cap=long), "effect": "idempotent"},
        "after": {"limits": [Limit("shared", concurrency=1)]},
        "breaker": {"breaker": Breaker(failures=1, cooldown=long), "effect": "idempotent"},
        "rate": {"limits": [Limit("slow", rate="1/99999999999 days")]},
    }
    for name, options in declared.items():
        tools.write(name=name, key=name, **options)(work)
    tools.read(name="cache", cache=long)(work)
    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    done = ["timeout", "dedupe", "window", "rate", "cache"]
    for name in done:
        assert (await client.call(name, id=name)).status == "ok"
    assert (await client.call("dedupe", id="again")).duplicate_of == "dedupe"
    waiting = [
        ("approval", "approval", {}, "approval"),
        ("retry", "retry", {"fail": True}, "backoff"),
        ("after", "after", {"busy": True}, "backoff"),
        ("breaker", "breaker", {"fail": True}, "breaker"),
        ("limited", "rate", {}, "limit"),
    ]
    for id, tool, arguments, reason in waiting:

        async def waits(id=id, reason=reason):
            return reason in [wait.reason for wait in (await admin.story(id)).waits]

        await client.submit(tool, arguments, id=id)
        await reach(admin, id, "awaiting" if id == "approval" else "waiting")
        await until(waits)
    ids = [id for id, *_ in waiting]
    await everything_is_shown(fleet, admin, [*ids, *done, "again"])
    for id in ids:
        assert await admin.cancel(id) in ("cancelled", "requested")
