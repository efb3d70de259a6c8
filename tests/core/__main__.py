"""Play seeds of the simulation: python -m tests.core --seeds 1000, or --first 17 --trace."""

import argparse
import sys
import traceback

from .simulation.world import World


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.core", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="how many to play")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    options = parser.parse_args()
    failures = 0
    for seed in range(options.first, options.first + options.seeds):
        try:
            World(seed, trace=print if options.trace else None).play()
        except Exception as error:
            failures += 1
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {error!r} in {where.name}", flush=True)
            if options.trace:
                raise
    print(f"{failures} of {options.seeds} seeds failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
