"""How many requests each token may make of this process."""

import functools
import math

from aiolimiter import AsyncLimiter

from ...tools.limits import interval_seconds

MAX_TRACKED_TOKENS = 10_000  # the least recently used is forgotten, and starts afresh


def limiter(rate: str) -> AsyncLimiter:
    """All of a period's requests may come at once. Raises ValueError."""
    interval = interval_seconds(rate)
    burst = max(1.0, float(rate.partition("/")[0]))
    return AsyncLimiter(burst, burst * interval)


class Rates:
    def __init__(self) -> None:
        self._limiter = functools.lru_cache(MAX_TRACKED_TOKENS)(lambda who, rate: limiter(rate))

    async def wait_seconds(self, who: object, rate: str) -> int:
        """Count a request and give 0, or else say when to try again."""
        bucket = self._limiter(who, rate)
        if not bucket.has_capacity():
            return math.ceil(bucket.time_period / bucket.max_rate)
        await bucket.acquire()
        return 0
