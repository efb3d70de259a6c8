"""DBOS: a client enqueues, and workers run a workflow that is the tool or has three steps."""

import asyncio
import contextlib
import os
import sys
from collections import defaultdict

import uvloop
from dbos import DBOS, DBOSClient

from ..load import tool
from . import take_samples

DATABASE = {
    "system_database_url": os.environ["BENCH_URL"],
    "dbos_system_schema": os.environ["BENCH_SCHEMA"],
}
QUEUE = "calls"


@DBOS.workflow(name="run")
async def run(key, n, ms):
    return await tool(n, ms)


step = DBOS.step(name="step")(tool)


@DBOS.workflow(name="flow")
async def flow(key, n, ms):
    outputs = [await step(n, ms) for _ in range(3)]
    return n, outputs[0][1], outputs[-1][2]


async def serve():
    config = {"name": "bench", "log_level": "WARNING", "executor_id": str(os.getpid())}
    DBOS(config=config | DATABASE)
    DBOS.launch()
    await DBOS.register_queue_async(QUEUE, polling_interval_sec=0.05)
    print("ready:", flush=True)
    await asyncio.Event().wait()


async def call():
    client = DBOSClient(**DATABASE, system_database_pool_size=20, application_name="bench")

    async def prepare(work, poll_ms, queue_poll_ms, **knobs):
        keyed = work in ("mixed", "one_key")  # elsewhere its plain queue, which is faster
        await client.register_queue_async(
            QUEUE,
            partition_concurrency=1 if keyed else None,
            polling_interval_sec=queue_poll_ms / 1000,
            on_conflict="always_update",
        )
        # A key's calls are enqueued one by one, to give them an order. None waits for a result.
        turns = defaultdict(asyncio.Lock if keyed else contextlib.nullcontext)

        async def send(calls):
            [call] = calls
            options = {"queue_name": QUEUE, "workflow_name": "flow" if call.is_flow else "run"}
            if keyed:
                options["queue_partition_key"] = str(call.key)
            async with turns[call.key]:
                handle = await client.enqueue_async(options, call.key, call.n, call.ms)
            return [await handle.get_result(polling_interval_sec=poll_ms / 1000)]

        return send

    await take_samples(prepare)


if __name__ == "__main__":
    uvloop.run(serve() if sys.argv[1:] == ["worker"] else call())
