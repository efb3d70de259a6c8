"""Taskiq on Redis streams, with uvloop, hiredis and orjson."""

import asyncio
import contextlib
import os

import uvloop
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker
from taskiq_redis.exceptions import ResultIsMissingError

from ..load import tool
from . import gate_for, take_samples

URL, CONNECTIONS = os.environ["BENCH_URL"], int(os.environ["BENCH_CONNECTIONS"])

results = RedisAsyncResultBackend(
    URL, max_connection_pool_size=CONNECTIONS, serializer=ORJSONSerializer()
)
broker = (
    RedisStreamBroker(URL, max_connection_pool_size=CONNECTIONS, consumer_id="0", xread_count=500)
    .with_serializer(ORJSONSerializer())
    .with_result_backend(results)
)


@broker.task(task_name="run")
async def run(key, n, ms):
    return await tool(n, ms)


async def prepare(work, poll_ms, **knobs):
    gate = gate_for(work)

    async def send(calls):
        [call] = calls
        async with gate:
            task = await run.kiq(call.key, call.n, call.ms)
            # Results can only be polled. `wait_result` would take at least two more round trips.
            while True:
                await asyncio.sleep(poll_ms / 1000)
                with contextlib.suppress(ResultIsMissingError):
                    return [(await results.get_result(task.task_id)).return_value]

    return send


async def main():
    await broker.startup()
    await take_samples(prepare)


if __name__ == "__main__":
    uvloop.run(main())
