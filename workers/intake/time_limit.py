"""Bounding the time that a tool's validators may take, since they run on the event loop.

Only a signal interrupts a regular expression, which lets no other thread run. Python handles
signals in the main thread alone, so a worker in another thread has no such bound.
"""

import signal
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

VALIDATION_SECONDS = 2  # less than the silence after which a worker loses its partitions
TICK_SECONDS = 0.25

T = TypeVar("T")


class TooSlow(BaseException):
    """Not an Exception, so that a validator's own `except` lets it pass."""


class TimeLimit:
    """Within its block, `run` is bounded. It counts ticks, so that a frozen process is not late."""

    def __enter__(self) -> Self:
        self._ticks: int | None = None
        self._is_set = threading.current_thread() is threading.main_thread()
        if self._is_set:
            self._handler = signal.signal(signal.SIGALRM, self._tick)
            self._timer = signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
            self._set_at = time.monotonic()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_set:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._handler or signal.SIG_DFL)
            left, interval = self._timer
            if left:  # the program's own alarm
                left = max(left - (time.monotonic() - self._set_at), 0.001)
                signal.setitimer(signal.ITIMER_REAL, left, interval)

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Raises TooSlow, whatever the function has made of being interrupted."""
        self._ticks = 0
        try:
            return function(*arguments)
        finally:
            ticks, self._ticks = self._ticks, None
            if ticks * TICK_SECONDS >= VALIDATION_SECONDS:
                raise TooSlow

    def _tick(self, *signal_and_frame: object) -> None:
        if self._ticks is not None:
            self._ticks += 1
            if self._ticks * TICK_SECONDS >= VALIDATION_SECONDS:
                raise TooSlow
