"""The work, the loop that sends it, and the checks. Every system's caller runs this same code.

The peers' environments import it, so it needs the standard library alone.
"""

import asyncio
import itertools
import random
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Work:
    title: str
    keys: int = 5_000
    reads: float = 0
    ms: int = 0
    pairs: float = 0  # the share of calls with a second key
    is_flow: bool = False  # each call is a workflow of three such steps


WORKS = {
    "reads": Work("No-op reads, many in flight", reads=1),
    "writes": Work("No-op writes, many in flight"),
    "lone": Work("One write at a time"),
    "mixed": Work("200 keys, 80% reads, 20 ms tools", keys=200, reads=0.8, ms=20),
    "one_key": Work("No-op writes on one key", keys=1),
}
# Not every system can run these.
MORE_WORKS = {
    "flows": Work("Workflows of three no-op writes", is_flow=True),
    "pairs": Work("No-op writes, 30% of them on two keys", pairs=0.3),
    "lone_pair": Work("One write on two keys at a time", pairs=1),
}


class Call(NamedTuple):
    n: int
    key: int
    write: bool
    ms: int
    other: int | None = None  # a second key
    is_flow: bool = False


async def tool(n, ms):
    """What every system runs. The clock is the machine's, so all processes' times compare."""
    began = time.monotonic_ns()
    if ms:
        await asyncio.sleep(ms / 1000)
    return n, began, time.monotonic_ns()


def calls(work):
    """The same endless sequence for every system."""
    draw = random.Random(0).random
    for n in itertools.count():
        other = int(draw() * work.keys) if work.pairs and draw() < work.pairs else None
        yield Call(n, int(draw() * work.keys), draw() >= work.reads, work.ms, other, work.is_flow)


def out_of_order(answered):
    """How many calls began before an earlier one on their keys had ended, unless both are reads."""
    all_ended, writes_ended, count = defaultdict(int), defaultdict(int), 0
    for call, (_, began, ended) in sorted(answered):
        keys = {call.key, call.other} - {None}
        count += any(began < (all_ended if call.write else writes_ended)[key] for key in keys)
        for key in keys:
            all_ended[key] = max(all_ended[key], ended)
            if call.write:
                writes_ended[key] = max(writes_ended[key], ended)
    return count


async def sample(send, work, *, seconds, in_flight, batch=1, ordered=True):
    """Keep calls in flight for `seconds`, then wait for the rest. The clock covers all of it.

    `send` takes a list of `batch` calls, and returns their outputs.
    """
    source, answered, waits = calls(work), [], []

    async def keep_sending():
        while (sent := time.perf_counter()) < began + seconds:
            some = list(itertools.islice(source, batch))
            answered.extend(zip(some, await send(some), strict=True))
            waits.append(time.perf_counter() - sent)

    began = time.perf_counter()
    await asyncio.gather(*(keep_sending() for _ in range(max(1, in_flight // batch))))
    elapsed = time.perf_counter() - began
    for call, output in answered:
        if not output or output[0] != call.n:
            raise AssertionError(f"{call} was answered with {output!r}")
    if (early := out_of_order(answered)) and ordered:
        raise AssertionError(f"{early} of {len(answered)} calls ran out of order")
    return {
        "calls": len(answered),
        "rate": len(answered) / elapsed,
        "p50_ms": statistics.median(waits) * 1000,
        "p99_ms": sorted(waits)[len(waits) * 99 // 100] * 1000,
        "out_of_order": early,
    }
