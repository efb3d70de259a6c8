"""ArdiQ on Redis streams, with uvloop."""

import asyncio
import os
import sys

import uvloop
from ardiq import Ardiq

from ..load import tool
from . import gate_for, take_samples

app = Ardiq(os.environ["BENCH_URL"], concurrency=int(os.environ["BENCH_CONCURRENCY"]))


@app.task(name="run")
async def run(key, n, ms):
    return await tool(n, ms)


async def prepare(work, poll_ms, **knobs):
    """A `poll_ms` of None waits to be told of the result."""
    gate = gate_for(work)

    async def send(calls):
        [call] = calls
        async with gate:
            job, result = await run.enqueue(call.key, call.n, call.ms), None
            if poll_ms is None:
                result = await job.result(timeout=60)
            while result is None:
                await asyncio.sleep(poll_ms / 1000)
                result = await job.result()
            return [result.value]

    return send


if __name__ == "__main__":
    uvloop.run(app.run() if sys.argv[1:] == ["worker"] else take_samples(prepare))
