"""Someone who approves, denies, cancels and replays while the faults go on."""

import asyncio
import contextlib
import time

from toolrail.producers import ToolrailError


async def operate(admin, random, load, approved):
    """`approved` gets the time at which each approval was first tried."""
    while True:
        await asyncio.sleep(0.2)
        with contextlib.suppress(ToolrailError):  # the ledger is down, or the call has moved on
            await admin.replay()
            for call in [each async for each in admin.approvals()]:
                if random.random() < 0.8:
                    approved.setdefault(call.id, time.monotonic())
                    await admin.approve(call.id, tenant="")
                else:
                    await admin.deny(call.id, tenant="")
            for call in random.choices(load.calls[max(0, load.sent - 50) : load.sent + 1], k=3):
                await admin.cancel(call["id"], tenant="")
