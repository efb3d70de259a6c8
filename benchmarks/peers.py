"""toolrail beside its peers, in turns, and the search for each one's best settings."""

import json
import os
import platform
import sys

from . import chart, report
from .report import BESIDE
from .rig import warm_up
from .systems import HERE, START_KNOBS, SYSTEMS, Beside

TUNING, DOCS = HERE / "tuning.json", HERE.parent / "docs"


def chosen(plan):
    """Each system that the plan names, with those of the plan's works that it takes part in."""
    pairs = {name: [w for w in plan.works if w in SYSTEMS[name].works] for name in plan.systems}
    return [(name, works) for name, works in pairs.items() if works]


async def prepare(stack, plan):
    for name in plan.systems:
        SYSTEMS[name](stack).python()
    if any(SYSTEMS[name].package == "toolrail" for name in plan.systems):
        await warm_up(stack)


async def peers(stack, plan):
    await prepare(stack, plan)
    tuning, turns = json.loads(TUNING.read_text()), chosen(plan)
    entries, others = {work: {} for work in plan.works}, plan.checkouts[1:]
    turns += [(BESIDE, plan.works) for _ in others]
    for number in range(1, plan.rounds + 1):
        for name, works in turns:
            system = Beside(stack, *others) if name == BESIDE else SYSTEMS[name](stack)
            knobs = tuning["toolrail" if name == BESIDE else name]
            async with system:
                # Works with the same workers follow each other, to save starts.
                for work in sorted(works, key=lambda w: str([*map(knobs[w].get, START_KNOBS)])):
                    taken = await system.sample(work, knobs[work], plan.seconds)
                    about = {"title": system.title, "lacks": system.lacks(work)}
                    entry = about | {"settings": knobs[work], "samples": []}
                    entries[work].setdefault(name, entry)["samples"].append(taken)
                    print(f"round {number}: {name} {work} {taken['rate']:,.0f}/s", file=sys.stderr)
        turns.reverse()  # so that a steady drift favours nobody
    found = {
        "machine": f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}",
        "rounds": plan.rounds,
        "seconds": plan.seconds,
        **report.summary(entries),
    }
    print(report.tables(found))
    if plan.whole:
        (DOCS / "benchmark.json").write_text(json.dumps(found, indent=1) + "\n")
        (DOCS / "benchmark.svg").write_text(chart.draw(found))


async def tune(stack, plan):
    """Try each knob's values in turn, from the best settings so far, and store the new best."""
    await prepare(stack, plan)
    for name, works in chosen(plan):
        async with SYSTEMS[name](stack) as system:
            alike = system.package != "toolrail" and {"reads", "writes"} <= set(works)
            for work in works:
                tuning = json.loads(TUNING.read_text())
                if alike and work == "writes":  # a peer knows no difference
                    tuning[name][work] = tuning[name]["reads"]
                else:
                    tuning[name][work] = await search(system, work, tuning[name][work], plan)
                TUNING.write_text(json.dumps(tuning, indent=1) + "\n")


async def search(system, work, best, plan):
    for knob, values in system.choices(work).items():
        rates = {}
        for value in values:
            taken = await system.sample(work, best | {knob: value}, plan.seconds / 2)
            rates[value] = round(taken["rate"])
        best = best | {knob: max(rates, key=rates.get)}
        print(f"{system.title}, {work}: calls/s by {knob}: {rates}")
    return best
