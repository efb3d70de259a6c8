"""Trying again for as long as a server is away."""

import asyncio
import logging

import tenacity

log = logging.getLogger("toolrail")


def retrying(
    *errors: type[BaseException], what: str, base: float = 0.05, cap: float = 1.0
) -> tenacity.AsyncRetrying:
    """Use as `async for attempt in retrying(...): with attempt: ...`. It never gives up.

    Each wait is random, so that a fleet does not come back all at once. Its limit starts at `base`
    seconds, and doubles up to `cap`.
    """

    def is_passing(error: BaseException) -> bool:
        return isinstance(error, errors) and not isinstance(error, asyncio.CancelledError)

    def warn_once(state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            log.warning("can't %s, and will try again: %r", what, state.outcome.exception())

    return tenacity.AsyncRetrying(
        sleep=asyncio.sleep,
        retry=tenacity.retry_if_exception(is_passing),
        wait=tenacity.wait_random_exponential(multiplier=base, max=cap),
        before_sleep=warn_once,
    )
