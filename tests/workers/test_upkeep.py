"""A worker over time: its memory, and a ledger that later releases have changed."""

import gc
import weakref

import pytest

from tests.support.fleet import until
from toolrail.producers import ToolrailError
from toolrail.tools import ToolError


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
