"""`make bench`. ARGS names measures (`peers` unless given, or `all`), systems and works."""

import argparse
import contextlib
import signal
import sys
from pathlib import Path

import uvloop

from toolrail.infra.stack import Stack

from .bounds import bounds, burst, memory
from .costs import costs, growth, sizes
from .database import database
from .fleet import limits, recovery, takeover
from .gateway import gateway
from .history import history
from .letters import letters
from .load import WORKS
from .own_database import own_writes, relay
from .pages import pages
from .pairs import pairs
from .peers import peers, tune
from .rates import rates
from .rig import THIS, Checkout, fresh_stack
from .scaling import scaling
from .sealing import erasure, sealed
from .systems import SYSTEMS
from .waiting import priorities, progress, waiting
from .workflows import long_workflows, workflows

COMPARED = peers, rates, sizes, takeover, memory, history
PLANNED = (
    *(*COMPARED, tune, costs, growth, gateway, database, pairs, waiting, progress),
    *(workflows, long_workflows, own_writes, relay, sealed),
)
FIXED = scaling, recovery, limits, bounds, burst, letters, pages, priorities, erasure
MEASURES = {each.__name__: each for each in PLANNED + FIXED}
ROUNDS, SECONDS = 3, 3

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
known = [*MEASURES, "all", *SYSTEMS, *WORKS]
parser.add_argument("names", nargs="*", help=", ".join(known))
parser.add_argument("--rounds", type=int, default=ROUNDS)
parser.add_argument("--seconds", type=float, default=SECONDS, help="of each sample")
parser.add_argument("--home", type=Path, help="of a running stack, to use instead of a new one")
parser.add_argument(
    "--beside",
    type=Path,
    help=f"another checkout, with its .venv, for {', '.join(each.__name__ for each in COMPARED)}",
)
parser.add_argument("--finished", type=int, default=10_000_000, help="calls in the longer history")
plan = parser.parse_args()
if unknown := set(plan.names) - set(known):
    parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
if plan.rounds < 1 or plan.seconds <= 0:
    parser.error("--rounds and --seconds must be above 0")
if plan.home and not Stack(plan.home).running():
    parser.error(f"no stack is running in {plan.home}")
if plan.finished < 1000:
    parser.error("--finished must be at least 1000")
plan.checkouts = [THIS]
if plan.beside:
    python = plan.beside.absolute() / ".venv/bin/python"
    if not python.exists():
        parser.error(f"{python} is missing. Run `make install` there.")
    plan.checkouts.append(Checkout(str(plan.beside), str(python)))

measures = [name for name in plan.names if name in MEASURES] or ["peers"]
if "all" in plan.names:
    measures = [name for name in MEASURES if name != "tune"]
plan.systems = [name for name in SYSTEMS if name in plan.names] or list(SYSTEMS)
plan.works = [name for name in WORKS if name in plan.names] or list(WORKS)
# Only a whole run replaces the figures in docs/.
plan.whole = (plan.systems, plan.works) == (list(SYSTEMS), list(WORKS))
plan.whole &= plan.rounds >= ROUNDS and plan.seconds >= SECONDS

signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # to clean up
sys.stdout.reconfigure(line_buffering=True)
with contextlib.nullcontext(Stack(plan.home)) if plan.home else fresh_stack() as stack:
    for measure in map(MEASURES.get, measures):
        uvloop.run(measure(stack, plan) if measure in PLANNED else measure(stack))
