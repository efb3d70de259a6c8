"""A stack and workers of the benchmark's own, with the default settings."""

import asyncio
import contextlib
import os
import secrets
import sys
import tempfile
from pathlib import Path

import asyncpg

from toolrail.infra.stack import Stack
from toolrail.producers import Client

from .callers.toolrail import sender
from .load import WORKS, sample

# How many calls of each work the broker's JIT needs, and how many are in flight.
WARM_UPS = [("writes", 30_000, 1_000), ("lone", 6_000, 1)]


@contextlib.contextmanager
def fresh_stack():
    with tempfile.TemporaryDirectory(prefix="toolrail-bench-") as home:
        stack = Stack(Path(home))
        try:
            stack.up()
            yield stack
        finally:
            stack.down()


class Rig:
    """One namespace."""

    def __init__(self, stack):
        self.stack = stack
        self.addresses = stack.running()
        self.namespace = f"bench_{secrets.token_hex(4)}"
        self.workers = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for worker in self.workers:
            if worker.returncode is None:
                worker.terminate()
        await asyncio.gather(*(worker.wait() for worker in self.workers))
        await self.sql("DROP SCHEMA IF EXISTS {schema} CASCADE")

    def client(self):
        return Client(kafka=self.addresses.kafka, namespace=self.namespace)

    async def sql(self, query, *values):
        db = await asyncpg.connect(self.addresses.postgres)
        try:
            return await db.fetchval(query.replace("{schema}", self.namespace), *values)
        finally:
            await db.close()

    async def fleet(self, count, **settings):
        """Start workers, and wait until all of them have partitions."""
        workers = await asyncio.gather(*(self.worker(**settings) for _ in range(count)))
        while await self.sql("SELECT count(DISTINCT worker) FROM {schema}.partitions") < count:
            await asyncio.sleep(0.1)
        return workers

    async def command(self, *words, stderr=asyncio.subprocess.DEVNULL, **settings):
        settings |= vars(self.addresses) | {"namespace": self.namespace}
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "toolrail.ops", *words),
            cwd=Path(__file__).parents[1],
            env=os.environ | {f"TOOLRAIL_{k.upper()}": str(v) for k, v in settings.items()},
            stdout=asyncio.subprocess.DEVNULL,
            stderr=stderr,
        )

    async def worker(self, target="benchmarks.toolset:bench", **settings):
        log = self.stack.home / f"worker-{secrets.token_hex(4)}.log"
        with log.open("w") as output:
            worker = await self.command("worker", target, stderr=output, **settings)
        self.workers.append(worker)
        while "ready:" not in log.read_text():
            if worker.returncode is not None:
                raise RuntimeError(log.read_text())
            await asyncio.sleep(0.05)
        return worker


async def warm_up(stack):
    """Bring the broker up to speed, once in its life."""
    done = stack.home / f"warm-{stack.kafka._last_launch().tag}"
    if done.exists():
        return
    async with Rig(stack) as rig:
        await rig.fleet(1)
        async with rig.client() as client:
            for work, left, in_flight in WARM_UPS:
                while left > 0:
                    taken = await sample(
                        sender(client), WORKS[work], seconds=1, in_flight=in_flight
                    )
                    left -= taken["calls"]
    done.touch()
