"""What a call costs in CPU and in bytes, and whether that grows with the load."""

import asyncio
import contextlib
import statistics
import time
from dataclasses import replace

import psutil

from .callers.toolrail import sender
from .load import WORKS, sample
from .report import ranged, spread
from .rig import Rig, warm_up

IN_FLIGHT, BATCH, KEYS, ROWS = 2_000, 100, 1_000, 100_000
IDLE_SECONDS = 10  # also how long PostgreSQL may keep a connection's counts to itself

TRANSACTIONS = "SELECT sum(xact_commit + xact_rollback)::bigint FROM pg_stat_database"
WAL_BYTES = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"
LEDGER_BYTES = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace = '{schema}'::regnamespace"""
FILL = """
    INSERT INTO {schema}.calls (
        seq, token, finished_at, partition, version, attempts, ident, toolset, state, tool, effect,
        id, key, record, result
    )
    SELECT seq, token, finished_at, partition, version, attempts, uuid_send(gen_random_uuid()),
        toolset, state, tool, effect, id, key, record, result
    FROM (SELECT * FROM {schema}.calls LIMIT 1000) AS c, generate_series(1, $1::int / 1000)"""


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
        "worker": family_seconds(rig.workers[0].pid),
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
            before, calls = await stored(rig), 0
            for way, batch in (("call", 1), ("call_many", BATCH)):
                taken = [
                    await cost(rig, WORKS[name], plan.seconds / 2, batch=batch)
                    for _ in range(plan.rounds)
                ]
                calls += sum(count for count, _ in taken)
                print(f"{name} by {way}, µs of CPU each: {medians([cpu for _, cpu in taken])}")
            grown = {place: size - before[place] for place, size in (await stored(rig)).items()}
            sizes = ", ".join(f"{place} {size / calls:,.0f}" for place, size in grown.items())
            print(f"{name}, bytes each: {sizes}")


async def growth(stack, plan):
    await warm_up(stack)
    work = replace(WORKS["writes"], keys=KEYS)
    async with Rig(stack) as small, Rig(stack) as large:
        for rig, rows in ((small, ROWS), (large, 10 * ROWS)):
            await rig.fleet(1)
            await cost(rig, work, 0.1)
            await rig.sql(FILL, rows)
            await rig.sql("VACUUM ANALYZE {schema}.calls")
        await small.sql("CHECKPOINT")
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
                await small.sql("DELETE FROM {schema}.calls WHERE admitted_at > $1", filled_at)
                await small.sql("VACUUM {schema}.calls")
    for name, rounds in taken.items():
        pairs = zip(rounds, taken["the base"], strict=True)
        share = spread(case["in all"] / base["in all"] for case, base in pairs)
        print(f"{name}: {ranged(share, '.0%')}; µs of CPU a write: {medians(rounds)}")
