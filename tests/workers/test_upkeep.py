"""A worker over time: its start, its memory, its chores, and the ledger of a later release."""

import gc
import weakref

import pytest

from tests.support.fleet import until
from toolrail.producers import Client, ToolrailError
from toolrail.tools import Context, ToolError, Toolset


async def test_a_failed_thread_leaves_nothing_for_the_collector(fleet, tools):
    class Large:
        pass

    kept = weakref.WeakSet()

    @tools.read
    def fail() -> None:
        kept.add(large := Large())
        raise ToolError("no", type(large).__name__)

    await fleet.serve(tools)
    client = await fleet.client()
    gc.disable()
    try:
        assert (await client.call("fail")).error.message == "Large"
        await until(lambda: not kept, seconds=10)
    finally:
        gc.enable()


async def test_a_later_ledger_is_used_unless_it_shuts_this_release_out(fleet, tools):
    tools.read(name="ping", description="Ping.")(lambda: None)
    await fleet.serve(tools)
    await fleet.sql("INSERT INTO {schema}.migrations (number) VALUES (9999)")
    await fleet.serve(tools)
    await fleet.sql("UPDATE {schema}.migrations SET oldest_reader = 9998 WHERE number = 9999")
    for start in (lambda: fleet.serve(tools), fleet.admin):
        with pytest.raises(ToolrailError, match="needs a later toolrail"):
            await start()
    assert "needs a later toolrail" in (await fleet.cli("doctor")).out


async def test_a_lifespan_may_open_a_client_in_a_new_namespace(fleet):
    async def lifespan():
        async with Client(kafka=fleet.kafka, namespace=fleet.namespace) as client:
            yield client

    tools = Toolset("kit", lifespan=lifespan, partitions=1)
    tools.read(name="ping", description="Ping.")(lambda: "pong")

    @tools.read
    async def relay(ctx: Context):
        return (await ctx.deps.call("ping")).output

    await fleet.serve(tools)
    assert (await (await fleet.client()).call("relay")).output == "pong"


async def test_a_chore_that_fails_is_logged(fleet, tools, caplog):
    tools.read(name="ping", description="Ping.")(lambda: None)
    await fleet.serve(tools, retention_seconds=0.1, id_memory_seconds=0.2)
    await fleet.sql("ALTER TABLE {schema}.buckets RENAME TO gone")
    errors = await until(lambda: [r for r in caplog.records if r.levelname == "ERROR"])
    assert "can't prune the ledger" in errors[0].getMessage()
