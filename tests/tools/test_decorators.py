"""Whatever a decorator makes of a function, its body runs to its end, or the call is not `ok`."""

import asyncio
import contextlib
import functools
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail.tools import Context, RetryPolicy, ToolError, Toolset

ONCE = RetryPolicy(attempts=1)
INSERT = "INSERT INTO {}.ran VALUES ($1)"


def plain(ctx: Context, name: str):
    ctx.db.execute(ctx.deps, name)
    return [1]


async def coroutine(ctx: Context, name: str):
    async with ctx.db.transaction():
        await ctx.db.execute(ctx.deps, name)
    return [1]


def generator(ctx: Context, name: str):
    yield 1
    ctx.db.execute(ctx.deps, name)


async def async_generator(ctx: Context, name: str):
    yield 1
    await ctx.db.execute(ctx.deps, name)


def passing(function):
    @functools.wraps(function)
    def wrapper(*values, **named):
        return function(*values, **named)

    return wrapper


def unannounced(function):
    def wrapper(ctx: Context, name: str):
        return function(ctx, name)

    return wrapper


def not_awaiting(function):
    @functools.wraps(function)
    async def wrapper(**named):
        return function(**named)

    return wrapper


def in_a_thread(function):
    @functools.wraps(function)
    async def wrapper(**named):
        return await asyncio.to_thread(function, **named)

    return wrapper


def on_its_own_loop(function):
    @functools.wraps(function)
    def wrapper(**named):
        return asyncio.run(function(**named))

    return wrapper


def as_a_task(function):
    @functools.wraps(function)
    def wrapper(**named):
        return asyncio.ensure_future(function(**named))

    return wrapper


def submitted(function):
    @functools.wraps(function)
    def wrapper(**named):
        return ThreadPoolExecutor(1).submit(function, **named)

    return wrapper


def curried(function):
    @functools.wraps(function)
    def wrapper(**named):
        return functools.partial(function, **named)

    return wrapper


def nested(function):
    @functools.wraps(function)
    def wrapper(**named):
        return {"data": [function(**named)]}

    return wrapper


class Later:
    def __init__(self, function, named):
        self.function, self.named = function, named


def deferred(function):
    @functools.wraps(function)
    def wrapper(**named):
        return Later(function, named)

    return wrapper


class Wrapping:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *values, **named):
        return self.__wrapped__(*values, **named)


BODIES = plain, coroutine, generator, async_generator
RUN = [
    *(each(body) for each in (passing, unannounced, Wrapping) for body in BODIES),
    *(functools.partial(passing(body)) for body in BODIES),
    not_awaiting(coroutine),
    not_awaiting(async_generator),
    in_a_thread(plain),
    in_a_thread(coroutine),
    on_its_own_loop(coroutine),
    passing(on_its_own_loop(coroutine)),
    as_a_task(coroutine),
    submitted(plain),
]
FAIL = [
    *(each(body) for each in (curried, deferred) for body in BODIES),
    passing(contextlib.contextmanager(generator)),
    unannounced(contextlib.asynccontextmanager(async_generator)),
    nested(coroutine),
    nested(async_generator),
    not_awaiting(plain),  # whose `ctx.db` can't block the event loop
    not_awaiting(generator),
]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("effect", ["transactional", "at_most_once"])
async def test_a_write_is_applied_only_if_its_body_ran(fleet, effect):
    async def lifespan():
        yield INSERT.format(fleet.namespace)

    tools = Toolset("kit", lifespan=lifespan, partitions=1)
    run = {f"run{number}": function for number, function in enumerate(RUN)}
    fail = {f"fail{number}": function for number, function in enumerate(FAIL)}
    for name, function in (run | fail).items():
        tools.write(name=name, key=None, effect=effect, retry=ONCE)(function)
    await fleet.serve(tools)
    await fleet.sql("CREATE TABLE {schema}.ran (name text)")
    calls = [{"tool": name, "arguments": {"name": name}} for name in run | fail]
    results = await (await fleet.client()).call_many(calls)
    expected = dict.fromkeys(run, ("ok", [1])) | dict.fromkeys(fail, ("dead", None))
    assert {each.tool: (each.status, each.output) for each in results} == expected
    assert sorted(row[0] for row in await fleet.sql("SELECT * FROM {schema}.ran")) == sorted(run)


async def test_a_lazy_output_runs_within_its_attempt(fleet, tools):
    def refusing():
        yield 1
        raise ToolError("gone", "It is gone.")

    outputs = {
        "map": lambda: map(str, [1, 2]),
        "nested": lambda: {"rows": (n for n in [1, 2])},
        "raises": lambda: map(int, ["1", "x"]),
        "raises, nested": lambda: {"rows": map(int, ["1", "x"])},
        "behind an object": lambda: [object(), map(str, [1])],
        "refuses": refusing,
        "endless": itertools.count,
        "only not JSON": lambda: {"parser": refusing},
    }

    @tools.write(key=None, timeout=0.3)
    def make(kind: str):
        return outputs[kind]()

    await fleet.serve(tools)
    client = await fleet.client()
    results = {kind: await client.call("make", {"kind": kind}) for kind in outputs}
    unknown = ["raises", "raises, nested", "behind an object", "endless"]
    assert {kind: (each.applied, each.output) for kind, each in results.items()} == {
        "map": ("yes", ["1", "2"]),
        "nested": ("yes", {"rows": [1, 2]}),
        "refuses": ("no", None),
        "only not JSON": ("yes", None),
    } | dict.fromkeys(unknown, ("unknown", None))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_the_checks_before_a_tool(fleet, tools):
    def late(answer):
        async def check(principal, arguments, ctx):
            return answer

        async def wrapper(principal, arguments, ctx):
            return check(principal, arguments, ctx)

        return wrapper

    def yielding(principal, arguments, ctx):
        yield True

    def owns(principal, arguments, ctx):
        return bool(ctx.db.fetchval("SELECT false"))

    @functools.wraps(owns)
    async def owns_on_the_loop(*values):
        return owns(*values)

    options = {
        "late": {"authorize": late(True), "autonomy": late("inform"), "preview": late("Pay.")},
        "authorize": {"authorize": passing(yielding)},
        "unasked": {"authorize": owns_on_the_loop},
        "autonomy": {"autonomy": passing(yielding)},
        "preview": {"autonomy": "confirm", "preview": passing(yielding)},
    }
    for name, given in options.items():
        tools.write(name=name, key=None, retry=ONCE, **given)(lambda: None)
    await fleet.serve(tools)
    results = await (await fleet.client()).call_many([{"tool": name} for name in options])
    assert [each.error.code if each.error else each.informed for each in results] == [
        *("Pay.", "forbidden", "forbidden", "retries_exhausted", "retries_exhausted")
    ]


def by_position(function):
    @functools.wraps(function)
    def wrapper(*values):
        return function(*values)

    return wrapper


def injecting(function):
    @functools.wraps(function)
    def wrapper(ctx: Context):
        return function(ctx, "name")

    return wrapper


def yields_verdict(principal, arguments, ctx):
    yield True


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (contextlib.contextmanager(generator), {}, "instead of yielding"),
        (contextlib.asynccontextmanager(async_generator), {}, "instead of yielding"),
        (functools.partial(async_generator), {}, "instead of yielding"),
        (by_position(plain), {}, "give the wrapper **kwargs"),
        (injecting(plain), {}, "give the wrapper **kwargs"),
        (plain, {"authorize": yields_verdict}, "authorize must return"),
        (plain, {"autonomy": yields_verdict}, "autonomy must return"),
        (plain, {"preview": yields_verdict}, "preview must return"),
    ],
)
def test_what_can_never_run_is_refused_when_it_is_declared(tools, function, options, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        tools.read(name="tool", **options)(function)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_decorated_lifespan(fleet):
    async def lifespan(settings):
        yield settings

    @functools.wraps(lifespan)
    def with_settings():
        return lifespan("deps")

    async def returning():
        return "deps"

    def serve(lifespan):
        tools = Toolset("kit", lifespan=lifespan, partitions=1)
        tools.read(name="deps")(lambda ctx: ctx.deps)
        return fleet.serve(tools)

    with pytest.raises(ValueError, match="but it gave a coroutine"):
        await serve(passing(returning))
    await serve(passing(with_settings))
    assert (await (await fleet.client()).call("deps")).output == "deps"
