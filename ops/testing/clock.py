"""Moving the ledger's clock forward, for one toolset."""

import asyncio

from ...workers.for_ops import fire_due
from ..admin import Admin

POLL_SECONDS = 0.02


class Clock:
    """Timers in the ledger are moved back. The time that tools and results see stays real."""

    def __init__(self, admin: Admin, toolset: str) -> None:
        self._admin, self._toolset, self._ahead = admin, toolset, 0.0

    async def advance(self, seconds: float) -> None:
        admin, ledger = self._admin, self._admin._ledger
        await self._settle()
        self._ahead += seconds
        await admin._fetch(ledger.sql.move_timers, self._toolset, seconds)
        async with admin._kafka() as kafka:
            await fire_due(ledger, kafka, self._toolset, self._ahead)
        await self._settle()

    async def _settle(self) -> None:
        """Wait until no call runs, and none could."""
        while True:
            found = (await self._admin.backlog()).toolsets
            if any(each.name == self._toolset and each.calls == 0 for each in found):
                return
            await asyncio.sleep(POLL_SECONDS)
