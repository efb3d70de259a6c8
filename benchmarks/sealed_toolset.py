"""One write twice: with a sensitive argument, and without."""

from toolrail.tools import Toolset

bench = Toolset("bench")


async def pay(key: int, n: int, card: str) -> int:
    return n


bench.write(name="plain", key="k:{key}", effect="idempotent")(pay)
bench.write(name="sealed", key="k:{key}", effect="idempotent", sensitive=["card"])(pay)
