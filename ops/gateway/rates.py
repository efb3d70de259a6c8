"""How many requests each token may make of this process."""

import asyncio
import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterator
from weakref import WeakValueDictionary

from aiolimiter import AsyncLimiter

from ...tools.limits import interval_seconds
from .problems import RETRY_SOON, Problem

MAX_OPEN_REQUESTS = 1000  # of one token. Each that follows a call asks the ledger every second.
MAX_TRACKED_TOKENS = 10_000  # the least recently used is forgotten, and starts afresh


def limiter(rate: str) -> AsyncLimiter:
    """All of a period's requests may come at once. Raises ValueError."""
    interval = interval_seconds(rate)
    burst = max(1.0, float(rate.partition("/")[0]))
    return AsyncLimiter(burst, burst * interval)


class Rates:
    def __init__(self) -> None:
        self._limiter = functools.lru_cache(MAX_TRACKED_TOKENS)(lambda who, rate: limiter(rate))
        self._open = Counter[object]()
        self._turns = WeakValueDictionary[object, asyncio.Lock]()

    def turn(self, who: object) -> asyncio.Lock:
        """For a costly request, so that one token's can't crowd out the others'."""
        return self._turns.setdefault(who, asyncio.Lock())

    @contextlib.contextmanager
    def open(self, who: object) -> Iterator[None]:
        if self._open[who] >= MAX_OPEN_REQUESTS:
            detail = f"This token has {MAX_OPEN_REQUESTS:,} requests open. Nothing was done."
            raise Problem(429, "rate_limited", detail, RETRY_SOON)
        self._open[who] += 1
        try:
            yield
        finally:
            self._open[who] -= 1
            if not self._open[who]:
                del self._open[who]

    async def wait_seconds(self, who: object, rate: str) -> int:
        """Count a request and give 0, or else say when to try again."""
        bucket = self._limiter(who, rate)
        if not bucket.has_capacity():
            return math.ceil(bucket.time_period / bucket.max_rate)
        await bucket.acquire()
        return 0
