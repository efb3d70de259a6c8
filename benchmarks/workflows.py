"""Workflows: their rate beside DBOS's, and what many that wait or many steps cost."""

import json
import sys
import time
from collections import defaultdict

import psutil

from .peers import TUNING
from .report import ratio, summed_up
from .rig import Rig, in_turns, warm_up
from .systems import Dbos, Toolrail
from .waiting import admit, until_in_state

SLEEPERS, LENGTHS = 100_000, (100, 1000)
IN_FLIGHT = 500  # a workflow's slots


class WithWorkflows(Toolrail):
    target = "benchmarks.flow_toolset:bench"


async def workflows(stack, plan):
    await warm_up(stack)
    taken, tuned = defaultdict(list), json.loads(TUNING.read_text())["dbos"]["writes"]
    knobs = {WithWorkflows: {"in_flight": IN_FLIGHT}, Dbos: tuned}
    for kind in in_turns(list(knobs), plan.rounds):
        async with kind(stack) as system:
            rate = (await system.sample("flows", knobs[kind], plan.seconds))["rate"]
        taken[kind].append(rate)
        print(f"{kind.title}: {rate:,.0f}/s", file=sys.stderr)
    for kind, rates in taken.items():
        print(f"three-step workflows, {kind.title}: {summed_up(rates, ',.0f', '/s')}")
    print(f"toolrail to DBOS: {ratio(*taken.values())}")


async def long_workflows(stack, plan):
    taken = defaultdict(list)
    async with Rig(stack) as rig:
        worker = psutil.Process((await rig.worker(WithWorkflows.target)).pid)
        async with rig.client() as client:
            for steps in in_turns(LENGTHS, plan.rounds):
                began, arguments = time.monotonic(), {"key": 0, "n": 0, "ms": 0, "steps": steps}
                assert (await client.call("flow", arguments)).status == "ok"
                taken[steps].append(time.monotonic() - began)
        for steps, seconds in taken.items():
            print(f"{steps:,} steps: {summed_up(seconds, '.1f', ' s')}")
        print(f"ten times the steps take {ratio(*reversed(taken.values()))} times as long")
        await admit(rig, SLEEPERS, lambda n: {"tool": "sleeper", "arguments": {"key": n}})
        await until_in_state(rig, "deferred", SLEEPERS)
        print(
            f"with {SLEEPERS:,} that wait, the worker has {worker.memory_info().rss / 1e6:.0f} MB"
        )
