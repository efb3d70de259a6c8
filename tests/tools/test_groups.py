"""A tool's errors mean the same inside a TaskGroup, as far as they speak for its other tasks."""

import asyncio

import anyio

from toolrail.tools import Context, RetryPolicy, ToolError, TryAgain

QUICK = RetryPolicy(attempts=2, base=0)


async def step(what):
    match what:
        case list():
            async with asyncio.TaskGroup() as group:
                for each in what:
                    group.create_task(step(each))
        case "anyio":
            async with anyio.create_task_group() as group:
                group.start_soon(step, "gone")
        case "gone" | "locked":
            raise ToolError(what, f"It is {what}.", details=[what], retryable=what == "locked")
        case "busy":
            raise TryAgain("It is busy.")
        case "tomorrow":
            raise TryAgain("Not today.", after=86_400)
        case "fault":
            raise KeyError("secret")
        case "offline":
            raise ConnectionResetError
        case "hang":
            await asyncio.Event().wait()


async def serve(fleet, tools, effect, **options):
    async def handler(ctx, arguments):
        await step(arguments["steps"])

    declared = {"name": "act", "description": "", "schema": {"properties": {"steps": {}}}}
    tools.add(**declared, handler=handler, effect=effect, key=None, retry=QUICK, **options)
    await fleet.serve(tools)
    client = await fleet.client()

    async def act(steps):
        result = act.last = await client.call("act", {"steps": steps})
        return result.error.code, result.applied, result.attempts

    act.client = client
    return act


async def test_in_a_read(fleet, tools):
    act = await serve(fleet, tools, "read")
    for steps in (["gone"], "anyio", [[["gone"], "hang"], "ok"], ["busy", "gone"], ["gone"] * 3):
        assert await act(steps) == ("gone", None, 1)
        assert (act.last.error.message, act.last.error.details) == ("It is gone.", ["gone"])
    assert await act(["locked", "gone"]) == ("locked", None, 1)
    assert (act.last.error.message, act.last.error.retryable) == (
        *("It is locked.\nIt is gone.", False),
    )
    assert await act(["busy", ["busy"]]) == ("retries_exhausted", None, 2)
    assert "It is busy." in act.last.error.message
    assert await act(["gone", "fault"]) == ("retries_exhausted", None, 2)
    assert "KeyError" in act.last.error.message
    assert "secret" not in act.last.error.message
    late = await act.client.call("act", {"steps": ["busy", "tomorrow"]}, deadline=2)
    assert (late.error.code, late.attempts) == ("expired", 1)


async def test_in_a_transactional_write_everything_is_rolled_back(fleet, tools):
    act = await serve(fleet, tools, "transactional")
    assert await act(["ok", "hang", "gone"]) == ("gone", "no", 1)


async def test_in_an_at_most_once_write_other_tasks_may_have_acted(fleet, tools):
    act = await serve(fleet, tools, "at_most_once")
    for steps in (["gone"], [["gone"], ["busy"]]):
        assert await act(steps) == ("gone", "no", 1)
    assert await act(["busy"]) == ("retries_exhausted", "no", 2)
    for steps in (["hang", "busy"], ["gone", "fault"], ["hang", "gone"], ["ok", "gone"]):
        assert await act(steps) == ("outcome_unknown", "unknown", 1)
    assert "It is gone." in act.last.error.message


async def test_in_an_idempotent_write_only_a_final_no_ends_the_retries(fleet, tools):
    act = await serve(fleet, tools, "idempotent")
    assert await act(["hang", "gone"]) == ("outcome_unknown", "unknown", 1)
    assert await act(["hang", "busy"]) == ("retries_exhausted", "unknown", 2)


async def test_a_group_from_another_event_loop_hides_its_other_tasks(fleet, tools):
    @tools.write(key=None)
    def act():
        asyncio.run(step(["ok", "gone"]))

    await fleet.serve(tools)
    assert (await (await fleet.client()).call("act")).applied == "unknown"


async def test_in_authorize(fleet, tools):
    async def authorize(principal, arguments, ctx: Context):
        await step(arguments["steps"])

    act = await serve(fleet, tools, "at_most_once", authorize=authorize)
    for steps in (["hang", "busy"], ["offline", ["offline"]]):
        assert await act(steps) == ("retries_exhausted", "no", 2)
    for steps in (["gone"], ["offline", "fault"]):
        assert await act(steps) == ("forbidden", "no", 0)
