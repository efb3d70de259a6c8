"""Each system's caller, and each peer's task. They run in that system's own environment."""

import asyncio
import contextlib
import json
import sys

from ..load import MORE_WORKS, WORKS, sample

# Of a sample's time. A first warm-up also lets workers start and connections open.
FIRST_WARM_UP, WARM_UP = 0.4, 0.1


def gate_for(work):
    """A peer has no order, so its caller holds a write back until the one before is answered."""
    return asyncio.Lock() if work == "one_key" else contextlib.nullcontext()


async def take_samples(prepare):
    """Answer each line of stdin with a sample. `prepare(work, **knobs)` gives a way to send."""
    warm_up = FIRST_WARM_UP
    for line in sys.stdin:
        order = json.loads(line)
        work, seconds, knobs = order["work"], order["seconds"], order["knobs"]
        options = {
            "send": await prepare(work, **knobs),
            "work": (WORKS | MORE_WORKS)[work],
            "batch": knobs.get("batch", 1),
            "ordered": order["ordered"],
        }
        await sample(**options, seconds=0.01, in_flight=1)
        options["in_flight"] = knobs.get("in_flight", 1)
        await sample(**options, seconds=seconds * warm_up)
        print(json.dumps(await sample(**options, seconds=seconds)), flush=True)
        warm_up = WARM_UP
