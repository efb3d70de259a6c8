"""Someone who approves, denies, cancels and replays while the faults go on."""

import asyncio
import contextlib
import time

from toolrail.producers import ToolrailError

INSIST_SHARE = 0.5  # of the times that a replay names a key whose letters are overtaken


class Operator:
    def __init__(self, admin, random, load):
        self._admin, self._random, self._load = admin, random, load
        self.approved = {}  # when each approval was first tried, by id
        self.insisted = []  # each replay that included overtaken letters: key, start and end

    async def work(self):
        while True:
            await asyncio.sleep(0.2)
            with contextlib.suppress(ToolrailError):  # the ledger is down, or the call has moved on
                for key in (await self._admin.replay()).overtaken_keys:
                    if self._random.random() < INSIST_SHARE:
                        await self._insist(key)
                await self._decide()
                await self._cancel()

    async def _insist(self, key):
        began = time.monotonic()
        try:
            await self._admin.replay(key=key, include_overtaken=True)
        finally:
            self.insisted.append((key, began, time.monotonic()))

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
