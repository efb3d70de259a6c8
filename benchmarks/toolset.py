"""Tools that cost nothing, so that what is measured is toolrail."""

from toolrail.tools import Toolset

bench = Toolset("bench")


@bench.read(key="k:{key}")
async def read(key: int, n: int) -> int:
    return n


@bench.write(key="k:{key}", effect="idempotent")
async def write(key: int, n: int) -> int:
    return n
