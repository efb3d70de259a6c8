"""A stack and workers of the benchmark's own, with the default settings."""

import asyncio
import contextlib
import os
import re
import secrets
import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple

import asyncpg

from toolrail.infra.stack import Stack
from toolrail.producers import Client

from .callers.toolrail import sender
from .load import WORKS, sample

# How many calls of each work the broker's JIT needs, and how many are in flight.
WARM_UPS = [("writes", 30_000, 1_000), ("lone", 6_000, 1)]


class Checkout(NamedTuple):
    """Its Python runs this folder's tools and callers on its own toolrail."""

    name: str
    python: str


THIS = Checkout("this checkout", sys.executable)


def in_turns(cases, rounds):
    """Every other round goes backwards, so that a steady drift favours no case."""
    for number in range(rounds):
        yield from reversed(cases) if number % 2 else cases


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

    def __init__(self, stack, checkout=THIS):
        self.stack = stack
        self.checkout = checkout
        self.addresses = stack.running()
        self.namespace = f"bench_{secrets.token_hex(4)}"
        self.workers = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await asyncio.gather(*map(self.stop, self.workers))
        await self.sql("DROP SCHEMA IF EXISTS {schema} CASCADE")

    def client(self):
        return Client(kafka=self.addresses.kafka, namespace=self.namespace)

    async def sql(self, query, *values):
        async with self._db() as db:
            return await db.fetchval(query.replace("{schema}", self.namespace), *values)

    async def script(self, statements):
        async with self._db() as db:
            await db.execute(statements.replace("{schema}", self.namespace))

    def _db(self):
        return asyncpg.create_pool(self.addresses.postgres, min_size=1, max_size=1)

    async def fleet(self, count, **settings):
        """Start workers, and wait until all of them have partitions."""
        workers = await asyncio.gather(*(self.worker(**settings) for _ in range(count)))
        await self.shared_by(count)
        return workers

    async def shared_by(self, count):
        owners = """SELECT count(DISTINCT id) = $1 AND count(id) = count(*)
            FROM {schema}.partitions LEFT JOIN {schema}.workers ON id = worker"""
        while not await self.sql(owners, count):
            await asyncio.sleep(0.1)

    async def stop(self, worker):
        if worker.returncode is None:
            worker.terminate()
        await worker.wait()

    async def command(self, *words, **options):
        return await self.python("toolrail.ops", *words, **options)

    async def python(self, module, *words, stdout=DEVNULL, stderr=DEVNULL, env=None, **settings):
        settings = vars(self.addresses) | {"namespace": self.namespace} | settings
        variables = {f"TOOLRAIL_{k.upper()}": str(v) for k, v in settings.items()}
        return await asyncio.create_subprocess_exec(
            *(self.checkout.python, "-m", module, *words),
            cwd=Path(__file__).parents[1],
            env=os.environ | variables | (env or {}),
            stdout=stdout,
            stderr=stderr,
        )

    async def worker(self, target="benchmarks.toolset:bench", **settings):
        return (await self._service("worker", target, **settings))[0]

    async def gateway(self, **settings):
        """Its URL."""
        _, log = await self._service("serve", "--port", "0", **settings)
        return re.search(r"http://[\d.:]+", log.partition("ready:")[2])[0]

    async def _service(self, *words, **settings):
        log = self.stack.home / f"{words[0]}-{secrets.token_hex(4)}.log"
        with log.open("w") as output:
            process = await self.command(*words, stderr=output, **settings)
        self.workers.append(process)
        while "ready:" not in log.read_text():
            if process.returncode is not None:
                raise RuntimeError(log.read_text())
            await asyncio.sleep(0.05)
        return process, log.read_text()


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
