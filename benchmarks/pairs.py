"""Calls with two keys, beside calls with one."""

import json
import sys
from collections import defaultdict

from .peers import TUNING
from .report import ratio, summed_up
from .rig import in_turns, warm_up
from .systems import Toolrail

# Each work, the one that it is held against, and their figure.
COMPARED = [("pairs", "writes", "rate"), ("lone_pair", "lone", "p50_ms")]


class WithPairs(Toolrail):
    target = "benchmarks.pair_toolset:bench"


async def pairs(stack, plan):
    await warm_up(stack)
    knobs, taken = json.loads(TUNING.read_text())["toolrail"], defaultdict(list)
    for workers in 1, 2:
        async with WithPairs(stack) as system:
            for ours, plain, figure in COMPARED:
                for work in in_turns([plain, ours], plan.rounds):
                    settings = knobs[plain] | {"workers": workers}
                    value = (await system.sample(work, settings, plan.seconds))[figure]
                    taken[workers, work].append(value)
                    print(f"{workers} workers: {work} {value:,.1f}", file=sys.stderr)
    for workers in 1, 2:
        for ours, plain, figure in COMPARED:
            form = (",.0f", "/s") if figure == "rate" else (".1f", " ms")
            one, two = taken[workers, plain], taken[workers, ours]
            print(
                f"{workers} workers: {ours} {summed_up(two, *form)}; "
                f"{plain} {summed_up(one, *form)}; ratio {ratio(two, one)}"
            )
