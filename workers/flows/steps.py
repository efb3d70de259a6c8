"""Sending steps and waiting for them: a moment in memory, and then in the ledger."""

import asyncio
import contextlib
import math
from collections.abc import Collection, Sequence

from ...contracts.messages import Result
from ..core.outcomes import Suspended
from .journal import Journal
from .ports import Leave, Outgoing, Past, Port

# Most steps end sooner. So a workflow is seldom run again, and then only after a long wait.
LINGER_SECONDS = 0.25
# A wake is never lost while Kafka loses nothing. This bounds the harm if it does.
LOOK_AGAIN_SECONDS = 3600


class Steps:
    def __init__(self, port: Port, journal: Journal, past: Past, seconds: float) -> None:
        """After `seconds` the attempt gives way to another, so that no workflow times out."""
        self.port, self.journal, self.past = port, journal, past
        self.results: dict[str, Result] = dict(past.results)
        self.is_cancelled = past.is_cancelled
        self.news = asyncio.Event()
        self.leave_at = port.now() + seconds
        self._sent = set(past.digests)
        # Those whose rows must be read.
        self._woken = set(past.digests) - set(past.results) - set(past.open)
        self._is_leaving = False

    def wake(self, name: str) -> bool:
        """Say whether this attempt will look at that step. If not, the ledger must be told."""
        if not self._is_leaving:
            self._woken.add(name)
            self.news.set()
        return not self._is_leaving

    def cancel(self) -> None:
        if not self.is_cancelled:
            self.is_cancelled = True
            self.news.set()

    def unsent(self, calls: Sequence[Outgoing]) -> list[Outgoing]:
        return [each for each in calls if each.name not in self._sent]

    async def send(self, calls: Sequence[Outgoing]) -> None:
        """Those that the ledger lacks. They must be in the saved journal."""
        if calls := self.unsent(calls):
            self._sent.update(each.name for each in calls)
            await self.port.send(calls)

    async def read(self, names: Collection[str]) -> None:
        if unread := [each for each in names if each not in self.results]:
            self._woken.difference_update(unread)
            self.results.update(await self.port.read(unread))

    async def finish(self, names: Collection[str]) -> None:
        """Wait for all of them."""
        while left := [each for each in names if each not in self.results]:
            self.news.clear()
            await self.wait(left)

    async def wait(self, names: Collection[str], until: float = math.inf) -> None:
        """Until there is news, or one of these steps may have ended, or the time has come."""
        if woken := self._woken.intersection(names):
            return await self.read(woken)
        if self.port.now() > self.leave_at:
            self._suspend(0)
        if (left := until - self.port.now()) <= LINGER_SECONDS:
            return await self.pause(left)
        if names:
            await self.pause(LINGER_SECONDS)
            if not self.news.is_set():
                await self.read(names)
        if not (self.news.is_set() or any(each in self.results for each in names)):
            self._suspend(min(until - self.port.now(), LOOK_AGAIN_SECONDS))
        return None

    async def pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.news.wait()

    def _suspend(self, seconds: float) -> None:
        self._is_leaving = True
        raise Leave(Suspended(max(0, seconds)))
