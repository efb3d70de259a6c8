import asyncio

import pytest

from toolrail.infra.retrying import retrying


async def test_it_warns_once_and_waits_at_random_up_to_its_cap(caplog):
    tries, waits = retrying(OSError, what="reach it", base=1, cap=4), []

    async def note(seconds):
        waits.append(seconds)

    tries.sleep = note
    async for attempt in tries:
        with attempt:
            if len(waits) < 2000:  # 2**2000 has no float
                raise OSError(len(waits))
    assert caplog.messages == ["can't reach it, and will try again: OSError(0)"]
    assert waits[0] <= 1
    assert min(waits[2:]) < 1 < 3 < max(waits) <= 4


@pytest.mark.parametrize(
    ("retried", "raised"), [(OSError, ValueError), (BaseException, asyncio.CancelledError)]
)
async def test_another_error_or_a_cancellation_ends_it(retried, raised):
    async def run():
        async for attempt in retrying(retried, what="reach it"):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise raised

    with pytest.raises(raised):
        await run()
