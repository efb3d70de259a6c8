"""Celery with Redis as its broker, and as its result backend, which pushes results."""

import asyncio
import os
import time

from celery import Celery

from . import take_samples

app = Celery(broker=os.environ["BENCH_URL"], backend=os.environ["BENCH_URL"])
app.conf.update(
    worker_prefetch_multiplier=128,  # as its guide advises for short tasks
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)


@app.task(name="run")
def run(key, n, ms):
    began = time.monotonic_ns()
    if ms:
        time.sleep(ms / 1000)
    return n, began, time.monotonic_ns()


async def send(calls):
    """The client blocks. Senders take turns, so the one that waits has the oldest call."""
    [call] = calls
    result = run.delay(call.key, call.n, call.ms)
    await asyncio.sleep(0)
    return [result.get(interval=0.001)]


async def prepare(work, **knobs):
    return send


if __name__ == "__main__":
    asyncio.run(take_samples(prepare))
