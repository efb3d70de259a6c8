"""`ctx.progress`: passing on the latest report of each attempt, at a pace that spares other calls.

A tool may report from the event loop or from any thread.
"""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from ...tools.waiting import NO_WAIT, Progress
from ..core.call import OpenCall

TICK_SECONDS = 0.05
SENDS_PER_TICK = 10  # of the whole worker. Each is a notice, and a row in the next batch.
REST_SECONDS = 0.2  # after each of an attempt's sends, unless it has a checkpoint to store
# A tool in a tight loop would take all of the processor. So it must wait for turns.
REPORTS_PER_TURN, TURNS_PER_TICK = 25, 20
BREATH_SECONDS = 0.002  # after which a tool that awaits nothing else gives the event loop its turn
LOOK_SECONDS = 0.5  # between a waiting thread's looks at whether it must stop


class Pace:
    """Gives out so many turns a tick. Those of one tick wake together, and so share a batch."""

    def __init__(self, per_tick: int) -> None:
        self._per_tick, self._tick_at, self._taken = per_tick, 0.0, 0

    def wait_seconds(self, now: float) -> float:
        if now >= self._tick_at + TICK_SECONDS:
            self._tick_at, self._taken = now, 0
        elif self._taken >= self._per_tick:
            self._tick_at, self._taken = self._tick_at + TICK_SECONDS, 0
        self._taken += 1
        return max(0, self._tick_at - now)


class Relay:
    """What the attempts of one worker share."""

    def __init__(self, send: Callable[[OpenCall, Progress, bool], None]) -> None:
        """`send` tells the sender. With True it also stores the report, and `stored` follows."""
        self.send = send
        self.sends, self.turns = Pace(SENDS_PER_TICK), Pace(TURNS_PER_TICK)
        self.lock = threading.Lock()
        self.answers: dict[int, asyncio.Future[bool]] = {}  # by fencing token

    def stored(self, fencing_token: int, is_stored: bool) -> None:
        if (answer := self.answers.get(fencing_token)) and not answer.done():
            answer.set_result(is_stored)


class Reporter:
    """One attempt's."""

    def __init__(
        self,
        relay: Relay,
        call: OpenCall,
        loop: asyncio.AbstractEventLoop,
        go_on: Callable[[], None],
        on_refused: Callable[[], None],
    ) -> None:
        """`go_on` raises if the tool must stop. `on_refused` hears that it has lost its call."""
        self._relay, self._call, self._loop = relay, call, loop
        self._go_on, self._on_refused = go_on, on_refused
        self._latest: Progress | None = None
        self._waiters: list[Callable[[], object]] = []  # for the checkpoint in `_latest`
        self._has_news, self._has_checkpoint = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_closed = False
        self._count = self._waits = 0
        self._heard_at = self._breathed_at = time.monotonic()

    @property
    def heard_at(self) -> float:
        """A tool that is kept waiting here is not silent."""
        return time.monotonic() if self._waits else self._heard_at

    def report(self, progress: Progress) -> Awaitable[None]:
        self._go_on()
        now = self._heard_at = time.monotonic()
        loop = asyncio._get_running_loop()
        if progress.checkpoint is not None:
            if loop:
                stored = asyncio.Event()
                self._offer(progress, partial(loop.call_soon_threadsafe, stored.set))
                return self._wait(stored.wait)
            in_thread = threading.Event()
            self._offer(progress, in_thread.set)
            return self._block(partial(in_thread.wait, LOOK_SECONDS))
        self._offer(progress, None)
        self._count += 1
        if pause := self._count % REPORTS_PER_TURN == 0 and self._relay.turns.wait_seconds(now):
            if loop:
                return self._wait(partial(asyncio.sleep, pause))
            return self._block(lambda: time.sleep(pause) is None)  # type: ignore[func-returns-value]
        if loop and now > self._breathed_at + BREATH_SECONDS:
            return self._wait(partial(asyncio.sleep, 0))
        return NO_WAIT

    def close(self) -> None:
        with self._relay.lock:
            self._is_closed, last, waiters = True, self._latest, self._waiters
        if self._task:
            self._task.cancel()
        _wake(waiters)
        if last:
            self._relay.send(self._call, last, False)

    def _offer(self, progress: Progress, waiter: Callable[[], object] | None) -> None:
        with self._relay.lock:
            if self._is_closed:
                raise asyncio.CancelledError
            unsent = self._latest
            if unsent and unsent.checkpoint and not waiter:
                progress = progress._replace(checkpoint=unsent.checkpoint)
            self._latest = progress
            if waiter:
                self._waiters.append(waiter)
        if (
            waiter or not unsent
        ):  # in no attempt's context, where the task would count as the tool's
            self._loop.call_soon_threadsafe(self._hear, context=contextvars.Context())

    def _hear(self) -> None:
        if self._latest and not self._is_closed:
            self._task = self._task or asyncio.create_task(self._pass_on())
            self._has_news.set()
            if self._waiters:
                self._has_checkpoint.set()

    async def _pass_on(self) -> None:
        relay, token = self._relay, self._call.fencing_token
        while await self._has_news.wait():
            await asyncio.sleep(relay.sends.wait_seconds(time.monotonic()))
            self._has_news.clear()
            self._has_checkpoint.clear()
            with relay.lock:
                progress, waiters, self._latest, self._waiters = (
                    self._latest,
                    self._waiters,
                    None,
                    [],
                )
            assert progress
            relay.answers[token] = self._loop.create_future()
            try:
                relay.send(self._call, progress, True)
                if not await relay.answers[token] and waiters:
                    self._on_refused()
            finally:
                del relay.answers[token]
                _wake(waiters)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REST_SECONDS):
                    await self._has_checkpoint.wait()

    async def _wait(self, until: Callable[[], Awaitable[object]]) -> None:
        with self._waiting():
            await until()

    def _block(self, is_over: Callable[[], bool]) -> Awaitable[None]:
        with self._waiting():
            while not is_over():
                self._go_on()
        return NO_WAIT

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            self._heard_at = self._breathed_at = time.monotonic()
        self._go_on()


def _wake(waiters: list[Callable[[], object]]) -> None:
    for waiter in waiters:
        with contextlib.suppress(RuntimeError):  # a thread's own event loop has closed
            waiter()
