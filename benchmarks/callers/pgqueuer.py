"""PgQueuer with asyncpg and uvloop. A job has no output, so its caller hears only of success."""

import json
import os
import sys
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager
from pgqueuer.core.completion import CompletionWatcher

from ..load import tool
from . import gate_for, take_samples

URL = os.environ["BENCH_URL"]


async def serve(batch):
    queries = Queries(AsyncpgPoolDriver(await asyncpg.create_pool(URL, min_size=4, max_size=4)))
    if not await queries.has_table("pgqueuer"):
        await queries.install()
    manager = QueueManager(queries)

    @manager.entrypoint("run")
    async def run(job):
        await tool(*json.loads(job.payload))

    print("ready:", flush=True)
    await manager.run(batch_size=batch)


async def call():
    queries = Queries(AsyncpgPoolDriver(await asyncpg.create_pool(URL)))
    listener = AsyncpgDriver(await asyncpg.connect(URL))

    async def prepare(work, poll_ms, **knobs):
        watcher.debounce = timedelta(milliseconds=poll_ms)
        gate = gate_for(work)

        async def send(calls):
            [call] = calls
            async with gate:
                [id] = await queries.enqueue("run", json.dumps([call.n, call.ms]).encode())
                return [(call.n, 0, 0) if await watcher.wait_for(id) == "successful" else None]

        return send

    async with CompletionWatcher(listener, queries=Queries(listener)) as watcher:
        await take_samples(prepare)


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])) if sys.argv[1:] else call())
