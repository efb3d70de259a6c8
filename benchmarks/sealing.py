"""What a seal costs, and how long an erasure takes among many calls."""

import asyncio
import itertools
import time
from collections import defaultdict

from .bounds import watched
from .report import ratio, summed_up
from .rig import Rig, in_turns, warm_up

IN_FLIGHT, KEYS = 1000, 5000
STORED_CALLS, PRINCIPALS = 1_000_000, 1000
FILL = f"""INSERT INTO {{schema}}.finished (
    position, admitted_at, finished_at, version, revision, attempts, may_have_applied,
    by_fingerprint, call_hash, toolset, tool, effect, applied, uuid, principal, key,
    arguments, output
)
SELECT -n, now(), now(), 1, 0, 1, true, false, uuid_send(gen_random_uuid()), 'bench', 'write',
    'idempotent', 'yes', gen_random_uuid(), ('u-' || n % {PRINCIPALS})::bytea,
    ('old:' || n % {KEYS})::bytea, '{{"key":1,"n":1}}', '1'
FROM generate_series(1, {STORED_CALLS}) AS n; ANALYZE {{schema}}.finished"""


async def sealed(stack, plan):
    await warm_up(stack)
    taken = defaultdict(list)
    async with Rig(stack) as rig:
        await rig.worker("benchmarks.sealed_toolset:bench")
        async with rig.client() as client:
            await _rate(client, "sealed", 1)
            for tool in in_turns(["sealed", "plain"], plan.rounds):
                taken[tool].append(await _rate(client, tool, plan.seconds))
    for tool, rates in taken.items():
        print(f"{tool} writes: {summed_up(rates, ',.0f', '/s')}")
    print(f"sealed to plain: {ratio(taken['sealed'], taken['plain'])}")


async def _rate(client, tool, seconds):
    numbers, began = itertools.count(), time.monotonic()

    async def send():
        while time.monotonic() < began + seconds:
            n = next(numbers)
            result = await client.call(tool, {"key": n % KEYS, "n": n, "card": f"4111{n:012}"})
            assert result.output == n

    await asyncio.gather(*(send() for _ in range(IN_FLIGHT)))
    return next(numbers) / (time.monotonic() - began)


async def erasure(stack):
    async with Rig(stack) as rig:
        worker = await rig.worker()
        await rig.script(FILL)
        about = f"erasing {STORED_CALLS // PRINCIPALS:,} of {STORED_CALLS:,} calls"
        async with rig.client() as client, watched(client, worker, about):
            began = time.monotonic()
            process = await rig.command("erase", "--principal", "u-7", "--yes")
            assert await process.wait() == 0
            print(f"  the command took {time.monotonic() - began:.1f} s")
        erased = await rig.sql("SELECT count(*) FROM {schema}.finished WHERE is_erased")
        assert erased == STORED_CALLS // PRINCIPALS
