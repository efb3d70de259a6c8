"""Limits and breakers hold for the fleet."""

import asyncio
import itertools
import statistics
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.fleet import until
from toolrail.tools import Breaker, Context, Limit, RetryPolicy, Toolset, TryAgain
from toolrail.workers.core.limits import LATE_SECONDS


def many(tool, count, **fields):
    return [{"tool": tool, "arguments": {"n": n}} | fields for n in range(count)]


async def serve_each(fleet, count, declare):
    """Workers that know which of them runs a call: `ctx.deps` is its number."""
    numbers = itertools.count()

    async def lifespan():
        yield next(numbers)

    tools = Toolset("kit", lifespan=lifespan, partitions=8)
    declare(tools)
    await asyncio.gather(*(fleet.serve(tools) for _ in range(count)))
    await fleet.shared_by(count)
    return await fleet.client()


async def test_four_workers_and_two_tools_share_one_rate(fleet):
    starts, limit = [], Limit("provider", rate="50/s", burst=3)

    def declare(tools):
        async def act(ctx: Context, n: int):
            starts.append((time.monotonic(), ctx.deps))

        tools.read(name="look", key="{n}", limits=[limit])(act)
        tools.write(name="pay", key="p{n}", effect="transactional", limits=[limit])(act)

    client = await serve_each(fleet, 4, declare)
    results = await client.call_many(many("look", 60) + many("pay", 60))
    assert {(result.status, result.attempts) for result in results} == {("ok", 1)}
    for (i, (first, _)), (j, (last, _)) in itertools.combinations(enumerate(starts), 2):
        assert j - i + 1 <= 3 + 50 * (last - first + LATE_SECONDS) + 1
    assert len({worker for _, worker in starts}) == 4


async def test_concurrency_is_shared_and_no_worker_keeps_it(fleet, signals):
    running, most, workers = set(), [], set()

    def declare(tools):
        @tools.read(key="{n}", limits=[Limit("database", concurrency=2)])
        async def work(ctx: Context, n: int):
            running.add(n)
            most.append(len(running))
            workers.add(ctx.deps)
            if not signals["enough"].is_set():
                await asyncio.sleep(0.1)
            running.remove(n)

    client = await serve_each(fleet, 3, declare)
    pendings = await client.submit_many(many("work", 600))
    await until(lambda: len(workers) == 3)
    assert len(most) < 100  # each worker has more than that to do
    signals["enough"].set()
    assert {(await each.result()).attempts for each in pendings} == {1}
    assert max(most) == 2


async def test_a_throttled_call_is_told_and_holds_up_only_its_own_key_and_scope(fleet, tools):
    @tools.write(key="{n}", limits=[Limit("mail", rate="1/hour", per="{principal.tenant}")])
    async def mail(n: int): ...

    @tools.write(key="{n}", limits=[Limit("sms", rate="1/hour", per="{principal.id}")])
    async def text(n: int): ...

    @tools.read(key="{n}")
    async def look(n: int): ...

    await fleet.serve(tools)
    client, notices = await fleet.client(), []

    async def send(tool, n, tenant, id="u", **options):
        return await client.submit(
            tool, {"n": n}, principal={"id": id, "tenant": tenant}, **options
        )

    assert (await (await send("mail", 1, "a")).result()).status == "ok"
    await send("mail", 2, "a", "other", on_notice=notices.append)
    await send("look", 2, "a")
    free = [("mail", 3, "b"), ("look", 4, "a"), ("text", 5, "a"), ("text", 6, "a", "v")]
    for call in [*free, ("text", 7, "b")]:
        assert (await (await send(*call)).result()).status == "ok"
    await until(lambda: notices)
    assert [(n.kind, n.attempt, "mail" in n.message) for n in notices] == [("throttled", 0, True)]
    waiting = await fleet.sql(
        "SELECT key, attempts FROM {schema}.every_call WHERE state = 'waiting'"
    )
    assert [tuple(row) for row in waiting] == [(b"2", 0)] * 2


async def test_a_flooding_tenant_does_not_starve_another(fleet, tools):
    served = Counter()

    @tools.read(key="{principal.tenant}{n}", limits=[Limit("api", rate="40/s")])
    async def ask(ctx: Context, n: int):
        served[ctx.principal.tenant] += 1

    await fleet.serve(tools)
    client = await fleet.client()
    await client.submit_many(many("ask", 1000, principal={"tenant": "loud"}))
    await client.call_many(many("ask", 10, principal={"tenant": "quiet"}))
    assert served["loud"] < 500


@pytest.mark.parametrize("name", ["provider", "other", "kit"])
async def test_try_again_after_shuts_the_limit_for_minutes_or_until_a_resume(fleet, tools, name):
    limit, notices = Limit("provider", rate="1000/s"), []

    @tools.write(key=None, limits=[limit])
    async def refused():
        raise TryAgain("429", after=86_400)

    @tools.write(key=None, limits=[limit])
    async def other(): ...

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    await client.submit("refused", id="refused", on_notice=notices.append)
    await until(lambda: notices)
    pending = await client.submit("other", on_notice=notices.append)
    await until(lambda: len(notices) == 2)
    assert [(n.tool, n.kind) for n in notices] == [("refused", "retrying"), ("other", "throttled")]
    (shut,), now = (await admin.status()).limits, datetime.now(UTC)
    assert now < shut.shut_until < now + timedelta(minutes=5)
    await admin.resume(name)
    assert (await pending.result()).status == "ok"
    assert (await admin.status()).limits[0].shut_until is None
    assert (await admin.story("refused")).waits[0].until > now + timedelta(hours=23)


@pytest.mark.parametrize("burst", [1, 5])
async def test_only_attempts_that_run_spend_a_limit(fleet, tools, burst):
    def authorize(principal, arguments, ctx):
        return arguments["n"] >= 20

    @tools.write(key="k", authorize=authorize, limits=[Limit("l", rate="1/hour", burst=burst)])
    async def pay(n: int): ...

    await fleet.serve(tools)
    client, notices = await fleet.client(), []
    results = await client.call_many(many("pay", 20 + burst))
    assert [result.status for result in results] == ["error"] * 20 + ["ok"] * burst
    await client.submit("pay", {"n": 99}, on_notice=notices.append)
    assert (await until(lambda: notices))[0].kind == "throttled"


async def test_a_limit_that_is_not_reached_takes_no_batch_of_its_own(fleet, tools):
    @tools.write(key="k", limits=[Limit("l", rate="10000/s", concurrency=50)])
    async def step(n: int):
        batches.append(worker._parts.core._number)

    batches, worker = [], await fleet.serve(tools)
    await (await fleet.client()).call_many(many("step", 60))
    assert statistics.median(b - a for a, b in itertools.pairwise(batches)) == 1


@pytest.mark.parametrize(("error", "attempts"), [(OSError, 5), (TryAgain, 14)])
async def test_calls_that_always_fail_end_behind_a_breaker(fleet, tools, error, attempts):
    retry, breaker = RetryPolicy(attempts=5, base=0.2, cap=0.2), Breaker(failures=2, cooldown=0.05)

    @tools.write(key="{n}", effect="idempotent", retry=retry, breaker=breaker)
    async def send(n: int):
        raise error

    await fleet.serve(tools)
    results = await (await fleet.client()).call_many(many("send", 2))
    assert [(each.error.code, each.attempts) for each in results] == [
        ("retries_exhausted", attempts)
    ] * 2


async def test_a_breaker_holds_back_the_backlog_and_probes(fleet, signals):
    tried = []

    def declare(tools):
        retry, breaker = (
            RetryPolicy(attempts=50, base=0.5, cap=0.5),
            Breaker(failures=2, cooldown=0.1),
        )

        @tools.write(key="{n}", retry=retry, breaker=breaker)
        async def send(n: int):
            tried.append(n)
            if not signals["mended"].is_set():
                raise TryAgain("down")

    client = await serve_each(fleet, 2, declare)
    first = await client.submit_many(many("send", 2))
    await until(lambda: len(tried) > 4)
    rest = await client.submit_many(many("send", 200))
    before = len(tried)
    await until(lambda: len(tried) >= before + 3)
    assert len(tried) < before + 50
    signals["mended"].set()
    assert {(await each.result()).status for each in first + rest} == {"ok"}


async def test_a_probe_that_defers_closes_the_breaker(fleet, tools):
    @tools.write(key="{n}", breaker=Breaker(failures=1, cooldown=0.05))
    async def send(ctx: Context, n: int):
        if ctx.attempt == 1:
            raise TryAgain("down")
        return ctx.defer()

    await fleet.serve(tools)
    await (await fleet.client()).submit("send", {"n": 1})
    await fleet.holds("(SELECT state = 'deferred' FROM {schema}.calls)")
    assert not await fleet.sql("SELECT FROM {schema}.buckets WHERE failures > 0")
