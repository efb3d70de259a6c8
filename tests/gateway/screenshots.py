"""Pictures of every page, empty and full, light and dark, wide and narrow.

Arguments: FOLDER SECONDS_OF_TRAFFIC
"""

import asyncio
import itertools
import logging
import math
import random
import sys
import time
import uuid
from pathlib import Path

from benchmarks.rig import fresh_stack
from tests.gateway.browser import browsing, log_in
from tests.gateway.front import Front
from tests.support.fleet import Fleet

PAGES = {
    "overview": "/?window=5m",
    "calls": "/calls",
    "search": "/search?q=a-104",
    "cancel": "/calls/cancel?state=waiting",
    "approvals": "/approvals",
    "letters": "/dead-letters",
    "replay": "/dead-letters/replay",
    "tools": "/tools",
    "tool": "/tools?name=refund",
    "lane": "/lane?toolset=till&key=order:A-104",
    "run": "/run?tenant=acme&id=support-7",
    "dead": "/call?toolset=till&tenant=acme&id=support-7:3.1",
    "waiting": "/call?toolset=till&tenant=acme&id=support-8:2.1",
}


async def traffic(front, seconds):
    """Waves of refunds, an outage of their provider, and calls that wait."""
    client, began, chance = await front.fleet.client(), time.monotonic(), random.Random(1)
    ann = {"id": "ann", "tenant": "acme"}
    while (part := (time.monotonic() - began) / seconds) < 1:
        orders = [
            str(uuid.UUID(int=chance.getrandbits(128)))
            for _ in range(int(9 + 5 * math.sin(9 * part)))
        ]
        front.till.down = set(orders[:3] if 0.6 < part < 0.68 else ())
        for order in orders:
            cents = chance.choice([0, *[500, 1250, 1999, 3400] * 15])
            who = {"principal": ann, "run_id": f"support-{chance.randrange(10, 99_999)}"}
            await client.submit("echo", {"value": order}, **who)
            await client.submit("refund", {"order": order, "cents": cents}, **who)
        await asyncio.sleep(0.5)
    for id, tool, arguments in (
        ("support-7:1.1", "echo", {}),
        ("support-7:2.1", "refund", {"order": "A-104", "cents": 1250, "card": "4242"}),
        ("support-7:3.1", "refund", {"order": "A-104", "cents": -1}),
        ("support-7:4.1", "refund", {"order": "A-101", "cents": 6900}),
        ("support-7:4.2", "refund", {"order": "A-102", "cents": 125_000}),
        ("support-8:1.1", "hold", {"order": "A-104"}),
        ("support-8:2.1", "refund", {"order": "A-104", "cents": 500}),
    ):
        await client.submit(tool, arguments, id=id, run_id=id.partition(":")[0], principal=ann)
        await asyncio.sleep(0.1)


async def shoot(front, token, folder, state):
    for scheme, width in itertools.product(("light", "dark"), (1280, 390)):
        size, look = {"width": width, "height": 860}, f"{scheme}-{width}"
        async with browsing(front.url, color_scheme=scheme, viewport=size) as page:
            await page.goto("/")
            await page.screenshot(path=folder / f"login-{look}.png")
            await log_in(page, token)
            for name, path in PAGES.items():
                await page.goto(path)
                await page.screenshot(path=folder / f"{name}-{state}-{look}.png")


async def main(stack, folder, seconds):
    async with Fleet(stack.running(), folder) as fleet:
        fleet.namespace = "example"
        front = await Front(fleet).open()
        token = (await front.key("approve", "operate", principal="ops")).token
        await shoot(front, token, folder, "empty")
        for _ in range(2):
            await fleet.serve(front.till.toolset)
        await fleet.sql("UPDATE {schema}.workers SET host = 'worker'")  # not this computer's name
        await traffic(front, seconds)
        await shoot(front, token, folder, "full")


if __name__ == "__main__":
    logging.disable()
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    with fresh_stack() as stack:
        asyncio.run(main(stack, Path(sys.argv[1]), float(sys.argv[2])))
