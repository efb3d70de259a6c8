"""The user's own database: the relay's rate and delay, and a transactional write there."""

import asyncio
import contextlib
import statistics
import time
from collections import defaultdict
from urllib.parse import urlsplit

import asyncpg

from toolrail.producers.asyncpg import enqueue

from .callers.toolrail import sender
from .load import WORKS, sample
from .report import ratio, summed_up
from .rig import Rig, in_turns, warm_up

BACKLOG, LONE_CALLS, IN_FLIGHT = 20_000, 200, 1000
TABLE = "CREATE TABLE IF NOT EXISTS bench_written (key integer, n integer)"
FILL = """SELECT count({schema}.enqueue(json_build_object('id', gen_random_uuid(), 'tool', 'write',
    'arguments', json_build_object('key', n % 5000, 'n', n))::text))
FROM generate_series(1, $1) AS n"""


@contextlib.asynccontextmanager
async def second_database(rig):
    url = urlsplit(rig.addresses.postgres)._replace(path=f"/{rig.namespace}").geturl()
    await rig.script(f"CREATE DATABASE {rig.namespace}")
    db = await asyncpg.connect(url)
    try:
        yield url, db
    finally:
        await db.close()
        await asyncio.gather(*map(rig.stop, rig.workers))
        await rig.script(f"DROP DATABASE {rig.namespace} WITH (FORCE)")


async def own_writes(stack, plan):
    await warm_up(stack)
    taken = defaultdict(list)
    for where in in_turns(["its own", "the ledger's"], plan.rounds):
        async with Rig(stack) as rig, second_database(rig) as (url, db):
            await asyncio.gather(db.execute(TABLE), rig.script(TABLE))
            env = {"BENCH_DATABASE": url * (where == "its own")}
            await rig.worker("benchmarks.own_toolset:bench", env=env)
            async with rig.client() as client:
                for seconds in 1, plan.seconds:
                    found = await sample(
                        sender(client), WORKS["writes"], seconds=seconds, in_flight=IN_FLIGHT
                    )
            taken[where].append(found["rate"])
    for where, rates in taken.items():
        print(f"transactional writes to {where} database: {summed_up(rates, ',.0f', '/s')}")
    print(f"its own to the ledger's: {ratio(*taken.values())}")


async def relay(stack, plan):
    await warm_up(stack)
    taken = defaultdict(list)
    for _ in range(plan.rounds):
        async with Rig(stack) as rig, second_database(rig) as (url, db):
            await rig.stop(await rig.worker())
            await (await rig.command("migrate", database=url)).wait()
            for name, value in (await _rates(rig, url, db) | await _delays(rig, db)).items():
                taken[name].append(value)
    for name in "relay", "worker":
        print(f"a backlog through one {name}: {summed_up(taken[name], ',.0f', '/s')}")
    print(f"relay to worker: {ratio(taken['relay'], taken['worker'])}")
    added = [slow - quick for slow, quick in zip(taken["enqueued"], taken["sent"], strict=True)]
    print(f"until a lone call's tool starts: sent {summed_up(taken['sent'], '.1f', ' ms')}")
    print(f"from its commit, the relay adds {summed_up(added, '.1f', ' ms')}")


async def _rates(rig, url, db):
    """Each has the machine to itself, from when it has begun until it has done the rest."""

    async def rate(count_left):
        while (first := await count_left()) == BACKLOG:
            await asyncio.sleep(0.02)
        began = time.monotonic()
        while await count_left():
            await asyncio.sleep(0.05)
        return first / (time.monotonic() - began)

    await db.execute(FILL.replace("{schema}", rig.namespace), BACKLOG)
    rig.workers.append(await rig.command("relay", database=url))
    unsent = f"SELECT count(*) FROM {rig.namespace}.enqueued WHERE state = 'new'"
    rates = {"relay": await rate(lambda: db.fetchval(unsent))}
    async with rig._db() as ledger:
        starting = asyncio.create_task(rig.worker())
        unfinished = f"SELECT {BACKLOG} - count(*) FROM {rig.namespace}.finished"
        rates["worker"] = await rate(lambda: ledger.fetchval(unfinished))
    await starting
    return rates


async def _delays(rig, db):
    """A resend of an enqueued call's id gives its output, which says when its tool began."""
    delays = defaultdict(list)
    async with rig.client() as client:
        for way in in_turns(["sent", "enqueued"], LONE_CALLS):
            arguments, id = {"key": 0, "n": 0, "ms": 0}, None
            if way == "enqueued":
                id = await enqueue(db, "timed_write", arguments, namespace=rig.namespace)
            began = time.monotonic_ns()
            await asyncio.sleep(0.05 if id else 0)  # or the resend could be the first send
            result = await client.call("timed_write", arguments, id=id)
            delays[way].append((result.output[1] - began) / 1e6)
    return {way: statistics.median(each) for way, each in delays.items()}
