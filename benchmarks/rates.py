"""toolrail's rates beside another checkout's, and what a pooler or a pause costs."""

import json
import sys
from collections import defaultdict

from . import pgbouncer
from .peers import TUNING
from .report import ratio, summed_up
from .rig import in_turns, warm_up
from .systems import Toolrail


async def rates(stack, plan):
    await warm_up(stack)
    knobs, taken = json.loads(TUNING.read_text())["toolrail"], defaultdict(list)
    setups = {"": plan.works}
    if "writes" in plan.works:
        setups["paused"] = ["writes"]
        if pgbouncer.PROGRAM:
            setups["pooled"] = ["writes"]
        else:
            print("pgbouncer is not installed, so writes behind it are left out")
    turns = [(setup, checkout) for setup in setups for checkout in plan.checkouts]
    for setup, checkout in in_turns(turns, plan.rounds):
        async with Toolrail(stack, checkout, setup) as system:
            for work in setups[setup]:
                rate = (await system.sample(work, knobs[work], plan.seconds))["rate"]
                taken[work, setup, checkout].append(rate)
                print(f"{checkout.name}: {work} {setup} {rate:,.0f}/s", file=sys.stderr)
    ours = plan.checkouts[0]
    for (work, setup, checkout), rounds in taken.items():
        words = [summed_up(rounds, ",.0f", "/s")]
        if setup:
            words.append(f"to plain writes {ratio(rounds, taken[work, '', checkout])}")
        if checkout != ours:
            words.append(f"this checkout to it {ratio(taken[work, setup, ours], rounds)}")
        print(f"{f'{work} {setup}'.strip()}, {checkout.name}: {'; '.join(words)}")
