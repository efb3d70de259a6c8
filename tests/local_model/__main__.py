"""Try toolrail with a small real model on this computer: `make local-model ARGS=...`."""

import argparse
import asyncio
import signal
import sys

from benchmarks.rig import fresh_stack
from toolrail.infra.errors import ToolrailError

from .scoring import score
from .server import serving
from .shop import shop_on_every_route


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.local_model", description=__doc__)
    parser.add_argument("part", nargs="?", choices=("shop", "eval"), help="default: both")
    parser.add_argument("--every", type=positive, default=1, help="score every Nth case only")
    parser.add_argument("--threads", type=positive, help="for the model; default: llama.cpp's")
    options = parser.parse_args()
    passed = True
    with serving(options.threads):
        if options.part != "eval":
            with fresh_stack() as stack:
                passed &= asyncio.run(shop_on_every_route(stack))
        if options.part != "shop":
            passed &= score(options.every)
    return 0 if passed else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers stop too
    try:
        sys.exit(main())
    except ToolrailError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
