"""For how long a worker's batches have kept failing, although the ledger is there."""

import time
from collections.abc import Callable

CALM_SECONDS = 5  # with no failure, after which its batches count as working again


class Failures:
    """Empty batches may succeed in between, so only work that is committed ends a run of them."""

    def __init__(self, ledger_is_there: Callable[[], bool]) -> None:
        self._ledger_is_there = ledger_is_there
        self._span: tuple[float, float] | None = None  # from the first to the last
        self.is_failing = False

    @property
    def seconds(self) -> float:
        span = self._current()
        return span[1] - span[0] if span else 0

    def failed(self) -> None:
        span, now = self._current(), time.monotonic()
        self._span = (span[0] if span else now, now) if self._ledger_is_there() else None
        self.is_failing = True

    def succeeded(self, *, with_work: bool) -> None:
        self.is_failing = False
        if with_work:
            self._span = None

    def _current(self) -> tuple[float, float] | None:
        span = self._span
        is_over = span and not self.is_failing and time.monotonic() > span[1] + CALM_SECONDS
        return None if is_over else span
