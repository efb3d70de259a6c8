import asyncio
import sys
from asyncio.subprocess import PIPE

from tests.support.fleet import ROOT


async def test_each_order_that_commits_is_fulfilled_and_mailed_in_order(fleet):
    process = await asyncio.create_subprocess_exec(
        sys.executable, ROOT / "examples/orders/run.py", env=fleet.env(), stdout=PIPE
    )
    assert (await process.communicate())[0].decode().splitlines() == [
        "The card of bob was declined.",
        "To ann: Your kettle is on its way.",
        "To cem: Your kettle is on its way.",
        "To dee: The kettle is sold out.",
        "Orders: shipped shipped placed",
    ]
