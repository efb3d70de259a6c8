"""What a call costs in CPU and in bytes, and whether that grows with the load."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections import defaultdict
from dataclasses import replace

import psutil

from .callers.toolrail import sender
from .history import fill
from .load import WORKS, calls, sample
from .report import ranged, spread, summed_up
from .rig import Rig, in_turns, warm_up

IN_FLIGHT, BATCH, KEYS, ROWS = 2_000, 100, 1_000, 100_000
SIZED_CALLS = 20_000
# With their further arguments. The second is that of the works, and returns 37 bytes of times.
SIZED_TOOLS = {"write": {}, "timed_write": {"ms": 0}}
IDLE_SECONDS = 10  # also how long PostgreSQL may keep a connection's counts to itself

TRANSACTIONS = "SELECT sum(xact_commit + xact_rollback)::bigint FROM pg_stat_database"
WAL_BYTES = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"
LEDGER_BYTES = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace = '{schema}'::regnamespace"""
COMPACT = """
    SELECT 'VACUUM FULL ' || string_agg(oid::regclass::text, ', ') FROM pg_class
    WHERE relkind = 'r' AND relnamespace = '{schema}'::regnamespace"""


def family_seconds(pid):
    """The CPU time of a process and of its children, living or ended."""
    root, seconds = psutil.Process(pid), 0
    for process in (root, *root.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def cpu_seconds(rig):
    return {
        "client": time.process_time(),
        "worker": family_seconds(rig.workers[-1].pid),
        "broker": family_seconds(rig.stack.kafka._last_launch().pid),
        "database": family_seconds(rig.stack.postgres._last_launch().pid),
    }


async def cost(rig, work, seconds, in_flight=IN_FLIGHT, batch=BATCH):
    """A sample's count of calls, and each part's microseconds of CPU for one of them."""
    async with rig.client() as client:
        before = cpu_seconds(rig)
        taken = await sample(
            sender(client), work, seconds=seconds, in_flight=in_flight, batch=batch
        )
        spent = {part: now - before[part] for part, now in cpu_seconds(rig).items()}
    spent["in all"] = sum(spent.values())
    return taken["calls"], {part: each * 1e6 / taken["calls"] for part, each in spent.items()}


def medians(costs):
    parts = {part: statistics.median(each[part] for each in costs) for part in costs[0]}
    return ", ".join(f"{part} {micros:.0f}" for part, micros in parts.items())


async def stored(rig):
    segments = rig.stack.kafka.data.glob(f"{rig.namespace}.*/*.log")
    return {
        "Kafka": sum(segment.stat().st_size for segment in segments),
        "the ledger": await rig.sql(LEDGER_BYTES),
        "its WAL": await rig.sql(WAL_BYTES),
    }


async def idle(rig):
    await asyncio.sleep(IDLE_SECONDS + 1)
    count, before = await rig.sql(TRANSACTIONS), cpu_seconds(rig)
    await asyncio.sleep(IDLE_SECONDS)
    shares = {part: (now - before[part]) / IDLE_SECONDS for part, now in cpu_seconds(rig).items()}
    rate = (await rig.sql(TRANSACTIONS) - count) / IDLE_SECONDS
    used = ", ".join(f"{part} {share:.1%}" for part, share in shares.items() if part != "client")
    print(f"an idle worker: {rate:.0f} transactions/s; of one core: {used}")


async def costs(stack, plan):
    await warm_up(stack)
    async with Rig(stack) as rig:
        await rig.fleet(1)
        await idle(rig)
        for name in ("reads", "writes"):
            before, sent = await stored(rig), 0
            for way, batch in (("call", 1), ("call_many", BATCH)):
                taken = [
                    await cost(rig, WORKS[name], plan.seconds / 2, batch=batch)
                    for _ in range(plan.rounds)
                ]
                sent += sum(count for count, _ in taken)
                print(f"{name} by {way}, µs of CPU each: {medians([cpu for _, cpu in taken])}")
            grown = {place: size - before[place] for place, size in (await stored(rig)).items()}
            sizes = ", ".join(f"{place} {size / sent:,.0f}" for place, size in grown.items())
            print(f"{name}, bytes each: {sizes}")


async def compacted_bytes(rig):
    await rig.sql(await rig.sql(COMPACT))
    return await rig.sql(LEDGER_BYTES)


async def sizes(stack, plan):
    """What a finished no-op write keeps in the ledger, with indexes, and writes to its WAL."""
    kept, logged = defaultdict(list), defaultdict(list)
    cases = [(tool, checkout) for tool in SIZED_TOOLS for checkout in plan.checkouts]
    for tool, checkout in in_turns(cases, plan.rounds):
        more = SIZED_TOOLS[tool]
        requests = (
            {"tool": tool, "arguments": {"key": call.key, "n": call.n, **more}}
            for call in calls(WORKS["writes"])
        )
        async with Rig(stack, checkout) as rig:
            (worker,) = await rig.fleet(1)
            empty = await compacted_bytes(rig)
            await rig.sql("CHECKPOINT")
            wal = await rig.sql(WAL_BYTES)
            async with rig.client() as client:
                for _ in range(SIZED_CALLS // IN_FLIGHT):
                    results = await client.call_many(itertools.islice(requests, IN_FLIGHT))
                    assert {result.status for result in results} == {"ok"}
            await rig.stop(worker)
            logged[tool, checkout].append((await rig.sql(WAL_BYTES) - wal) / SIZED_CALLS)
            kept[tool, checkout].append((await compacted_bytes(rig) - empty) / SIZED_CALLS)
    for (tool, checkout), rounds in kept.items():
        print(
            f"{tool}, {checkout.name}: keeps {summed_up(rounds, ',.0f', ' bytes')} after "
            f"VACUUM FULL, and writes {summed_up(logged[tool, checkout], ',.0f')} of WAL"
        )


async def growth(stack, plan):
    await warm_up(stack)
    work = replace(WORKS["writes"], keys=KEYS)
    async with Rig(stack) as small, Rig(stack) as large:
        for rig, rows in ((small, ROWS), (large, 10 * ROWS)):
            await fill(rig, rows)
            await rig.fleet(1)
        filled_at = await small.sql("SELECT now()")
        cases = {
            "the base": (small, work, IN_FLIGHT),
            "ten times the keys": (small, replace(work, keys=10 * KEYS), IN_FLIGHT),
            "ten times the backlog": (small, work, 10 * IN_FLIGHT),
            "ten times the ledger's rows": (large, work, IN_FLIGHT),
        }
        taken = {name: [] for name in cases}
        for _ in range(plan.rounds):
            for name, (rig, each, in_flight) in cases.items():
                taken[name].append((await cost(rig, each, plan.seconds / 2, in_flight))[1])
                await small.sql("DELETE FROM {schema}.finished WHERE admitted_at > $1", filled_at)
                await small.sql("VACUUM {schema}.calls, {schema}.finished")
    for name, rounds in taken.items():
        pairs = zip(rounds, taken["the base"], strict=True)
        share = spread(case["in all"] / base["in all"] for case, base in pairs)
        print(f"{name}: {ranged(share, '.0%')}; µs of CPU a write: {medians(rounds)}")
