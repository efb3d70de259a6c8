import asyncio
import sys
from asyncio.subprocess import PIPE

from tests.support.fleet import ROOT


async def test_every_order_is_charged_once_and_none_needs_a_person(fleet):
    process = await asyncio.create_subprocess_exec(
        sys.executable, ROOT / "examples/payments/checkout.py", env=fleet.env(), stdout=PIPE
    )
    *_, results, dropped, once = (await process.communicate())[0].decode().splitlines()
    assert (results, once) == ("results: {'ok': 40}", "orders charged exactly once: 40 of 40")
    assert not dropped.endswith(" 0")
    assert await fleet.dump("dead-letters") == []
