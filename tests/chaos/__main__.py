"""`make chaos`: long seeded rounds, one on three brokers, and the mutants."""

import argparse
import contextlib
import io
import json
import logging
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import uvloop

from benchmarks.rig import fresh_stack
from tests.chaos.mutants import MUTANTS, NO_QUESTION
from tests.chaos.own_database import FAULTS, play_own
from tests.chaos.rounds import play
from tests.chaos.servers import OneBroker, ThreeBrokers
from tests.support.fleet import Fleet

PARTS = ("seeds", "cluster", "own", "mutants")
OWN_SEEDS = 3
MUTANT_SEEDS = 3  # a fault meets the missing safeguard by chance


async def one_round(servers, mutant=None, **options):
    """A round that fails keeps its folder, with the workers' logs and histories."""
    folder = Path(tempfile.mkdtemp(prefix="toolrail-chaos-"))
    env = mutant and mutant.install(folder / "mutant")
    with contextlib.redirect_stdout(io.StringIO()):
        async with Fleet(servers.addresses, folder) as fleet:
            verdict = await play(fleet, servers, env=env, **options)
    print(verdict, flush=True)
    if verdict.violations and not mutant:
        (folder / "history.json").write_text(json.dumps(asdict(verdict.history)))
        print(f"  see {folder}, and rerun that part with --first {verdict.seed} --seeds 1")
    else:
        shutil.rmtree(folder)
    return verdict


async def own_round(stack, seed, mutant=None):
    print(f"playing {'a mutant, which must fail,' if mutant else 'relays'} on a second database")
    with tempfile.TemporaryDirectory(prefix="toolrail-chaos-") as name:
        env = mutant and mutant.install(Path(name) / "mutant")
        faults = [("cut", "worker")] * 3 if mutant else FAULTS * 2
        with contextlib.redirect_stdout(io.StringIO()):
            async with Fleet(stack.running(), Path(name)) as fleet:
                verdict = await play_own(fleet, seed=seed, faults=faults, env=env)
    print(verdict, flush=True)
    return verdict


@contextlib.contextmanager
def brokers(stack, count):
    if count == 1:
        yield OneBroker(stack)
        return
    servers = ThreeBrokers(stack)
    servers.cluster.start()
    try:
        yield servers
    finally:
        servers.cluster.stop()


async def main(stack, options):
    verdicts, survivors = [], []
    size = {"calls": options.calls, "faults": options.faults}
    if "seeds" in options.parts:
        with brokers(stack, options.brokers) as servers:
            for seed in range(options.first, options.first + options.seeds):
                print(f"playing seed {seed}", flush=True)
                singly = {"singly": True, "calls": options.calls // 4} if seed % 4 == 0 else {}
                verdicts.append(await one_round(servers, seed=seed, **size | singly))
    if "cluster" in options.parts:
        print("playing on three brokers, with the leader killed", flush=True)
        size["faults"] = ["restart_kafka", "kill", "restart_kafka", "freeze", "restart_kafka"]
        with brokers(stack, 3) as servers:
            verdicts.append(await one_round(servers, seed=options.first, **size))
    own = []
    if "own" in options.parts:
        for seed in range(options.first, options.first + min(options.seeds, OWN_SEEDS)):
            own.append(await own_round(stack, seed))
        if not (await own_round(stack, options.first, NO_QUESTION)).violations:
            survivors.append("a doubtful commit is not asked about")
    for name, mutant in MUTANTS.items() if "mutants" in options.parts else ():
        print(f"playing a mutant, which must fail: {name}", flush=True)
        brief = {"calls": min(options.calls, 6000), "faults": mutant.faults, "quiet_seconds": 10}
        for seed in range(options.first, options.first + MUTANT_SEEDS):
            if (await one_round(OneBroker(stack), mutant, seed=seed, **brief)).violations:
                break
        else:
            survivors.append(name)
    failed = [verdict.seed for verdict in verdicts + own if verdict.violations]
    calls = sum(len({call["id"] for call in each.history.calls}) for each in verdicts)
    faults = sum(len(each.faults) for each in verdicts)
    calls += sum(each.ends.total() for each in own)
    faults += sum(len(each.faults) for each in own)
    print(
        f"{len(verdicts + own)} rounds, {calls:,} calls, {faults} faults. Failed seeds: {failed}."
    )
    print(f"Mutants that were not caught: {survivors}.")
    return bool(failed or survivors)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
parser.add_argument("--first", type=int, default=1, help="the first seed")
parser.add_argument("--seeds", type=int, default=17)
parser.add_argument(
    "--calls",
    type=int,
    default=10_000,
    help="in each round. Every fourth seed sends a quarter, one by one.",
)
parser.add_argument("--brokers", type=int, choices=(1, 3), default=1, help="for the seeds")
parser.add_argument("--faults", type=int, default=10, help="in each round")
arguments = parser.parse_args()
if unknown := set(arguments.parts).difference(PARTS):
    parser.error(f"there is no part named {unknown.pop()}")
logging.disable()  # the load's own clients would report every outage
with fresh_stack() as stack:
    sys.exit(uvloop.run(main(stack, arguments)))
