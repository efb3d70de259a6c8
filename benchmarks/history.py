"""Whether the reports and the write rate change with ten times the finished calls."""

import asyncio
import contextlib
import json
import subprocess
import time
from collections import defaultdict

from toolrail.workers.store.tallies import MIN_ROWS

from .callers.toolrail import sender
from .load import WORKS, sample
from .report import ratio, summed_up
from .rig import Rig, in_turns, warm_up

IN_FLIGHT, BATCH = 2_000, 100

ARCHIVE = "SELECT coalesce(to_regclass('{schema}.finished'), '{schema}.calls')::text"
COLUMNS = """
    SELECT array_agg(attname) FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"""
INDEXES = """
    SELECT string_agg(CASE
            WHEN indisprimary THEN format('ALTER TABLE %s DROP CONSTRAINT %I', $1::text, conname)
            ELSE 'DROP INDEX ' || indexrelid::regclass END, ';')
        || '\n' || string_agg(CASE
            WHEN indisprimary THEN format('ALTER TABLE %s ADD %s', $1, pg_get_constraintdef(c.oid))
            ELSE pg_get_indexdef(indexrelid) END, ';')
    FROM pg_index LEFT JOIN pg_constraint AS c ON conindid = indexrelid
    WHERE indrelid = $1::text::regclass"""
# What differs between the copies of a call, by its column in this release or an earlier one.
VARIED = {
    **dict.fromkeys(("position", "seq"), "n"),
    **dict.fromkeys(("call_hash", "ident"), "decode(md5(n::text), 'hex')"),
    **dict.fromkeys(("fingerprint", "action"), "hashint8extended(n, 0)"),
    **dict.fromkeys(("admitted_at", "started_at"), "at - (5 + n / 100 % 97) * interval '1 ms'"),
    "finished_at": "at",
    "answered_at": "NULL",
    "key": "convert_to('k:' || n % 5000, 'UTF8')",
}
UNTALLIED = f"""
    SELECT FROM {{schema}}.finished
    WHERE toolset = 'bench' AND finished_at > (SELECT until FROM {{schema}}.tallied)
    ORDER BY finished_at OFFSET {MIN_ROWS}"""


async def fill(rig, count):
    """Copy one real write, as if so many had finished in the last 23 hours, 100 at a time."""
    (worker,) = await rig.fleet(1)
    async with rig.client() as client:
        await client.call("timed_write", {"key": 0, "n": 0, "ms": 0})
    await rig.stop(worker)
    table = await rig.sql(ARCHIVE)
    columns = await rig.sql(COLUMNS, table)
    drop_indexes, make_indexes = (await rig.sql(INDEXES, table)).split("\n")
    await rig.script(f"""
        SET maintenance_work_mem = '512MB'; {drop_indexes};
        INSERT INTO {table} ({", ".join(columns)})
        SELECT {", ".join(VARIED.get(name, f"c.{name}") for name in columns)}
        FROM (SELECT * FROM {table} LIMIT 1) AS c, (
            SELECT n, now() - ({count} - n) / 100 * 100.0 / {count} * interval '23 h' AS at
            FROM (SELECT generate_series(1, {count}) AS n) AS numbers
        ) AS copies;
        {make_indexes};
        SELECT setval('{{schema}}.numbers', nextval('{{schema}}.numbers') + {count})""")
    await rig.sql(f"VACUUM ANALYZE {table}")
    if table.endswith(".finished"):
        (worker,) = await rig.fleet(1)
        while await rig.sql(f"SELECT EXISTS ({UNTALLIED})"):
            await asyncio.sleep(1)
        await rig.stop(worker)
        await rig.sql("VACUUM ANALYZE {schema}.tallies")
    await rig.sql("CHECKPOINT")


async def report_seconds(rig):
    process = await rig.python("benchmarks.callers.reports", stdout=subprocess.PIPE, stderr=None)
    return json.loads((await process.communicate())[0])


async def write_rate(rig, seconds):
    (worker,) = await rig.fleet(1)
    async with rig.client() as client:
        options = {"in_flight": IN_FLIGHT, "batch": BATCH}
        await sample(sender(client), WORKS["writes"], seconds=seconds / 2, **options)
        taken = await sample(sender(client), WORKS["writes"], seconds=seconds, **options)
    await rig.stop(worker)
    return taken["rate"]


async def history(stack, plan):
    """Another checkout is measured only at the smaller size."""
    await warm_up(stack)
    (ours, *others), taken = plan.checkouts, defaultdict(lambda: defaultdict(list))
    base, large = (ours, plan.finished // 10), (ours, plan.finished)
    async with contextlib.AsyncExitStack() as exits:
        rigs = {}
        for checkout, count in (*((other, base[1]) for other in others), large, base):
            rig = rigs[checkout, count] = await exits.enter_async_context(Rig(stack, checkout))
            began = time.monotonic()
            await fill(rig, count)
            print(f"{checkout.name}: {count:,} calls filled in {time.monotonic() - began:.0f} s")
        for case in in_turns(rigs, plan.rounds):
            for name, seconds in (await report_seconds(rigs[case])).items():
                taken[f"{name}, ms"][case].append(seconds * 1000)
        for case in in_turns(rigs, plan.rounds):
            taken["writes a second"][case].append(await write_rate(rigs[case], plan.seconds))
    for name, cases in taken.items():
        print(f"{name}: ten times the calls make it {ratio(cases[large], cases[base])}")
        for (checkout, count), rounds in cases.items():
            print(f"  {checkout.name}, {count:,}: {summed_up(rounds, ',.0f')}")
