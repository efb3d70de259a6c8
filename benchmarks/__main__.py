"""`make bench`. ARGS names the measures to take: `speed` unless given, or `all`."""

import sys

import uvloop

from .bounds import bounds
from .fleet import limits, recovery
from .letters import letters
from .rig import fresh_stack
from .speed import large_ledger, speed

MEASURES = {
    each.__name__: each for each in (speed, large_ledger, recovery, limits, bounds, letters)
}

names = list(MEASURES) if sys.argv[1:] == ["all"] else sys.argv[1:] or ["speed"]
if not MEASURES.keys() >= set(names):
    sys.exit(f"The measures are: {', '.join(MEASURES)}.")
sys.stdout.reconfigure(line_buffering=True)
with fresh_stack() as stack:
    for name in names:
        uvloop.run(MEASURES[name](stack))
