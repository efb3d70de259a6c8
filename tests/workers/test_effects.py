"""What a failure does to a call depends on the effect that its tool declares."""

import asyncio
import contextlib
import sys
import threading
import time

import pytest

from tests.support.fleet import until
from toolrail.tools import Context, RetryPolicy, ToolError, TryAgain

QUICK = RetryPolicy(attempts=3, base=0.01, cap=0.01)


def summary(result):
    return result.status, result.error and result.error.code, result.applied, result.attempts


async def misbehave(how):
    match how:
        case "raise":
            raise ConnectionResetError("secret: the provider hung up")
        case "hang":
            await asyncio.Event().wait()
        case "exit":
            sys.exit(3)
        case "cancel":
            raise asyncio.CancelledError
        case "subclass":
            raise ToolError.__new__(ToolError)
        case "busy":
            raise TryAgain("provider busy")
        case "refuse":
            raise ToolError("no_such_order", "No such order.", details={"hint": 1})


@pytest.mark.parametrize(
    ("effect", "after_one_fault", "after_all_faults"),
    [
        ("read", ("ok", None, None, 2), ("dead", "retries_exhausted", None, 3)),
        ("transactional", ("ok", None, "yes", 2), ("dead", "retries_exhausted", "no", 3)),
        ("idempotent", ("ok", None, "yes", 2), ("dead", "retries_exhausted", "unknown", 3)),
        ("at_most_once", *[("dead", "outcome_unknown", "unknown", 1)] * 2),
    ],
)
async def test_the_table_of_effects(fleet, tools, effect, after_one_fault, after_all_faults):
    keys = {}

    async def handler(ctx, arguments):
        keys.setdefault(ctx.call_id, set()).add(ctx.idempotency_key)
        if ctx.attempt <= arguments["times"]:
            await misbehave(arguments["how"])

    schema = {"properties": {"how": {"type": "string"}, "times": {"type": "integer"}}}
    options = {"effect": effect, "key": None, "retry": QUICK, "timeout": 0.3}
    tools.add(name="act", description="", schema=schema, handler=handler, **options)
    await fleet.serve(tools)
    client = await fleet.client()

    async def act(how, times):
        return await client.call("act", {"how": how, "times": times})

    faults = ("raise", "hang", "exit", "cancel", "subclass")
    for times, expected in ((1, after_one_fault), (9, after_all_faults)):
        results = await asyncio.gather(*(act(how, times) for how in faults))
        assert [summary(result) for result in results] == [expected] * len(faults)
    assert not any("secret" in result.model_dump_json() for result in results)
    assert {result.error.retryable for result in results} == {expected[2] != "unknown"}
    no, yes = (None, None) if effect == "read" else ("no", "yes")
    assert summary(await act("busy", 2)) == ("ok", None, yes, 3)
    assert summary(await act("busy", 9)) == ("dead", "retries_exhausted", no, 3)
    refused = await act("refuse", 9)
    assert summary(refused) == ("error", "no_such_order", no, 1)
    assert (refused.error.source, refused.error.details) == ("tool", {"hint": 1})
    assert [len(each) for each in keys.values()] == [1] * len(keys)
    assert len(set().union(*keys.values())) == len(keys)


async def test_no_later_error_hides_an_attempt_that_may_have_applied(fleet, tools):
    @tools.write(key=None, effect="idempotent", retry=RetryPolicy(base=0.01))
    async def push(ctx: Context, then: str):
        if ctx.attempt == 1:
            raise OSError
        if then == "wait":
            raise TryAgain(after=600)
        await misbehave(then)

    await fleet.serve(tools)
    client = await fleet.client()
    refused = await client.call("push", {"then": "refuse"})
    assert summary(refused) == ("dead", "outcome_unknown", "unknown", 2)
    assert "No such order" in refused.error.message
    late = await client.call("push", {"then": "wait"}, deadline=1)
    assert (late.error.code, late.applied) == ("outcome_unknown", "unknown")


async def test_a_transactional_write_commits_with_its_result_or_not_at_all(fleet, tools):
    insert = f"INSERT INTO {fleet.namespace}.notes VALUES ($1)"

    @tools.write(key=None, effect="transactional", retry=QUICK)
    async def note(ctx: Context, how: str):
        await ctx.db.execute(insert, how)
        if how == "nest":
            with contextlib.suppress(ZeroDivisionError):
                async with ctx.db.transaction():
                    await ctx.db.execute(insert, "inner")
                    raise ZeroDivisionError
        elif how in ("COMMIT", "ROLLBACK", "SELECT 1/0"):
            with contextlib.suppress(Exception):
                await ctx.db.execute(how)
        elif how == "close":
            await ctx.db.close()
        elif ctx.attempt == 1:
            await misbehave(how)

    @tools.write(key=None, effect="transactional", retry=QUICK)
    def note_in_thread(ctx: Context):
        with ctx.db.transaction():
            ctx.db.execute(insert, "thread")
        if ctx.attempt == 1:
            raise StopIteration
        return ctx.db.fetchval("SELECT 7")

    await fleet.serve(tools)
    await fleet.sql("CREATE TABLE {schema}.notes (text text)")
    client = await fleet.client()
    expected = {
        "raise": ("ok", None, "yes", 2),
        "nest": ("ok", None, "yes", 1),
        "refuse": ("error", "no_such_order", "no", 1),
        "COMMIT": ("dead", "outcome_unknown", "unknown", 1),
        "ROLLBACK": ("dead", "outcome_unknown", "unknown", 1),
        "SELECT 1/0": ("dead", "retries_exhausted", "no", 3),
        "close": ("dead", "retries_exhausted", "no", 3),
    }
    assert {how: summary(await client.call("note", {"how": how})) for how in expected} == expected
    assert (await client.call("note_in_thread")).output == 7
    notes = await fleet.sql("SELECT text FROM {schema}.notes ORDER BY 1")
    assert [row["text"] for row in notes] == ["nest", "raise", "thread"]


async def test_other_tools_borrow_a_connection_only_while_they_use_it(fleet, tools):
    together, leaked = asyncio.Barrier(12), []

    @tools.read
    async def look(ctx: Context):
        leaked.append(ctx.db)
        number = await ctx.db.fetchval("SELECT 1")
        await together.wait()
        return number

    @tools.read
    async def scan(ctx: Context):
        async with ctx.db.transaction():
            return [row async for row in ctx.db.cursor("SELECT generate_series(1, 2) AS n")]

    @tools.read(retry=QUICK)
    async def tangle(ctx: Context):
        await asyncio.gather(scan(ctx), scan(ctx), return_exceptions=True)

    await fleet.serve(tools, connections=2)
    client = await fleet.client()
    for _ in range(3):
        await client.call("tangle")
    assert {each.output for each in await client.call_many([{"tool": "look"}] * 12)} == {1}
    scans = await client.call_many([{"tool": "scan"}] * 5)
    assert [each.output for each in scans] == [[{"n": 1}, {"n": 2}]] * 5
    with pytest.raises(Exception, match="after its attempt had ended"):
        await leaked[0].fetch("SELECT 1")


async def test_a_thread_that_outlives_its_time_out_holds_its_key(fleet, tools):
    release, ran = threading.Event(), []

    @tools.write(key="{key}", timeout=0.05)
    def charge(key: str, slow: bool):
        while slow and not release.is_set():
            time.sleep(0.01)
        ran.append((key, slow))
        return "receipt-1"

    worker = await fleet.serve(tools)
    client = await fleet.client()
    first = await client.submit("charge", {"key": "k", "slow": True}, id="first")
    second = await client.submit("charge", {"key": "k", "slow": False})
    await until(lambda: any(a.interrupted for a in worker._parts.loop.runner.running.values()))
    await client.call("charge", {"key": "other", "slow": False})
    release.set()
    await second.result()
    assert ran == [("other", False), ("k", True), ("k", False)]
    assert summary(await first.result()) == ("dead", "outcome_unknown", "unknown", 1)
    (event,) = (await (await fleet.admin()).dead_letter("first")).events
    assert "receipt-1" in event.detail


async def test_no_attempt_starts_after_the_deadline(fleet, tools, signals):
    ran = []

    @tools.write(key="k")
    async def put(n: int):
        ran.append(n)
        await signals["go"].wait()

    await fleet.serve(tools)
    client = await fleet.client()
    assert summary(await client.call("put", {"n": 0}, deadline=-1)) == ("error", "expired", "no", 0)
    first = await client.submit("put", {"n": 1}, deadline="9999-12-31T23:59:59-12:00")
    behind = await client.call("put", {"n": 2}, deadline=0.3)
    assert summary(behind) == ("error", "expired", "no", 0)
    signals["go"].set()
    assert (await first.result()).status == (await client.call("put", {"n": 3})).status == "ok"
    assert ran == [1, 3]


async def test_output_that_cannot_be_sent_never_reruns_a_write(fleet, tools):
    deep = []
    for _ in range(100):
        deep = [deep]
    outputs = {"big": "x" * 5_000_000, "object": object(), "half": "\ud800", "deep": deep}
    ran = []

    @tools.write(key=None, effect="idempotent")
    async def make(kind: str):
        ran.append(kind)
        return outputs.get(kind, "\0")

    await fleet.serve(tools)
    client = await fleet.client()
    for kind in outputs:
        result = await client.call("make", {"kind": kind}, id=kind)
        assert summary(result) == ("ok", None, "yes", 1)
        assert (result.output, result.output_omitted) == (None, True)
    assert (await client.call("make", {"kind": "nul"})).output == "\0"
    assert ran == [*outputs, "nul"]
    [(stored,)] = await fleet.sql("SELECT output FROM {schema}.every_call WHERE output IS NOT NULL")
    assert stored == b'"' + outputs["big"].encode() + b'"'


async def test_authorization_fails_closed_before_each_attempt(fleet, tools):
    ran = []

    def authorize(principal, arguments, ctx):
        verdicts = {"yes": True, "no": False, "truthy": "denied", "once": ctx.attempt == 1}
        return verdicts[principal.id]

    @tools.write(key="{principal.id}", authorize=authorize, retry=QUICK)
    async def act(ctx: Context):
        ran.append(ctx.principal.id)
        if ctx.principal.id == "once":
            raise TryAgain

    await fleet.serve(tools)
    client = await fleet.client()
    for id in ("no", "truthy", "raises", None):
        assert summary(await client.call("act", principal={"id": id})) == (
            *("error", "forbidden"),
            *("no", 0),
        )
    assert (await client.call("act", principal={"id": "once"})).error.code == "forbidden"
    assert (await client.call("act", principal={"id": "yes"})).status == "ok"
    assert ran == ["once", "yes"]


@pytest.mark.parametrize(("window", "attempts"), [(None, 1), (7 * 86_400, 2)])
async def test_a_retry_is_not_made_once_its_key_may_be_forgotten(fleet, tools, window, attempts):
    @tools.write(key=None, effect="idempotent", idempotency_window=window)
    async def push(ctx: Context):
        if ctx.attempt == 1:
            await admin.pause("push")
            raise OSError

    async with fleet.new_worker(tools):
        admin = await fleet.admin()
        pending = await (await fleet.client()).submit("push")
        await fleet.holds("EXISTS (SELECT FROM {schema}.calls WHERE failures = 1)")
    await fleet.sql("UPDATE {schema}.calls SET first_started_at = now() - '2 days'::interval")
    await admin.resume("push")
    await fleet.serve(tools)
    result = await pending.result()
    assert (result.applied, result.attempts) == ("yes" if window else "unknown", attempts)


async def test_the_idempotency_window_starts_with_the_first_attempt(fleet, tools):
    @tools.write(
        key=None, effect="idempotent", idempotency_window=3600, autonomy="confirm", retry=QUICK
    )
    async def push(ctx: Context):
        if ctx.attempt == 1:
            raise TimeoutError

    await fleet.serve(tools)
    pending = await (await fleet.client()).submit("push", id="p")
    await fleet.holds("EXISTS (SELECT FROM {schema}.calls WHERE state = 'awaiting')")
    await fleet.sql(
        """UPDATE {schema}.calls SET admitted_at = admitted_at - '2 days'::interval,
        first_started_at = first_started_at - '2 days'::interval"""
    )
    await (await fleet.admin()).approve("p")
    assert summary(await pending.result()) == ("ok", None, "yes", 2)
