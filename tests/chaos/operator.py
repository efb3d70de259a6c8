"""Someone who approves, denies, cancels and replays while the faults go on."""

import asyncio
import contextlib
import time

from toolrail.producers import ToolrailError

INSIST_SHARE = 0.07  # of the replays, which is one in about three seconds


class Operator:
    def __init__(self, admin, random, load):
        self._admin, self._random, self._load = admin, random, load
        self.approved = {}  # when each approval was first tried, by id
        self.insisted = []  # the start and the end of each replay that included overtaken letters

    async def work(self):
        while True:
            await asyncio.sleep(0.2)
            with contextlib.suppress(ToolrailError):  # the ledger is down, or the call has moved on
                await self._admin.replay()
                if self._random.random() < INSIST_SHARE:
                    await self._insist()
                await self._decide()
                await self._cancel()

    async def _insist(self):
        began = time.monotonic()
        try:
            await self._admin.replay(include_overtaken=True)
        finally:
            self.insisted.append((began, time.monotonic()))

    async def _decide(self):
        for call in [each async for each in self._admin.approvals()]:
            if self._random.random() < 0.8:
                self.approved.setdefault(call.id, time.monotonic())
                await self._admin.approve(call.id, tenant="")
            else:
                await self._admin.deny(call.id, tenant="")

    async def _cancel(self):
        sent = self._load.sent
        for call in self._random.choices(self._load.calls[max(0, sent - 50) : sent + 1], k=3):
            await self._admin.cancel(call["id"], tenant="")
