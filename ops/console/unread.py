"""Kafka's count of unread calls, for pages, which must not wait for Kafka."""

import asyncio
import math
import time

from ..admin.session import Unread
from ..admin.status import KAFKA_SECONDS, FleetStatus
from ..gateway.lookups import GatewayAdmin

FRESH_SECONDS = 2
STALE_SECONDS = 20  # after which a count is not shown
WAIT_SECONDS = 0.15


class UnreadCounts:
    def __init__(self, admin: GatewayAdmin) -> None:
        self._admin = admin
        self._counts: Unread = {}, None
        self._counted_at = -math.inf
        self._counting: asyncio.Task[None] | None = None

    async def status(self) -> FleetStatus:
        """A toolset's `unread` is None, with no `kafka_error`, until Kafka has been heard."""
        return await self._admin._status(self._recent)

    async def _recent(self, toolsets: list[str]) -> Unread:
        if time.monotonic() - self._counted_at > FRESH_SECONDS:
            if not self._counting or self._counting.done():
                self._counting = asyncio.create_task(self._count(toolsets))
            await asyncio.wait([self._counting], timeout=WAIT_SECONDS)
        return self._counts if time.monotonic() - self._counted_at < STALE_SECONDS else ({}, None)

    async def _count(self, toolsets: list[str]) -> None:
        self._counts = await self._admin._unread(toolsets, KAFKA_SECONDS)
        self._counted_at = time.monotonic()
