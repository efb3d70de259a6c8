"""The systems that are compared: what each lacks, what can be tuned, and how it is started."""

import asyncio
import contextlib
import functools
import hashlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil

from toolrail.infra.stack.files import locked
from toolrail.infra.stack.processes import kill_tree, tail
from toolrail.infra.stack.programs import _fetch, cache

from .load import MORE_WORKS, WORKS
from .pgbouncer import PgBouncer
from .redis import Redis
from .rig import THIS, Rig

HERE = Path(__file__).parent
# A change of one of these knobs takes new processes.
START_KNOBS = ("workers", "pool", "connections", "concurrency", "fetch")
PATIENCE_SECONDS = 120  # then a call is taken as lost


def environment(peer, python=sys.executable):
    """The Python of a peer's own environment, which is made on first use."""
    pins = HERE / "requirements" / f"{peer}.txt"
    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder, uv = cache() / f"{peer}-{digest}", (sys.executable, "-m", "uv", "--quiet")
    with locked(cache()):
        if not (folder / "complete").exists():
            subprocess.run([*uv, "venv", "--clear", "-p", python, folder], check=True)
            install = ("pip", "install", "--compile-bytecode", "-p", folder, "-r", pins)
            subprocess.run([*uv, *install], check=True)
            (folder / "complete").touch()
    return folder / "bin/python"


class System:
    """Takes samples. Between `async with` blocks none of its own processes is left running."""

    works = tuple(WORKS)
    ordered = ()  # the works in which a call out of order fails the run

    def __init__(self, stack):
        self.stack = stack

    async def __aenter__(self):
        self.running, self.started_with = contextlib.AsyncExitStack(), None
        return self

    async def __aexit__(self, *exception):
        await self.running.aclose()

    async def sample(self, work, knobs, seconds):
        settings = {name: knobs[name] for name in START_KNOBS if name in knobs}
        if settings != self.started_with:
            await self.running.aclose()
            self.folder = self.stack.home / f"{self.package}-{secrets.token_hex(4)}"
            self.folder.mkdir()
            self.log = self.folder / "processes.log"
            await self.start(**settings)
            self.caller = await self.spawn(self.module, talks=True)
            self.started_with = settings
        order = {"work": work, "knobs": knobs, "seconds": seconds, "ordered": work in self.ordered}
        self.caller.stdin.write(f"{json.dumps(order)}\n".encode())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 * seconds + PATIENCE_SECONDS):
                if line := await self.caller.stdout.readline():
                    return json.loads(line)
        raise RuntimeError(f"{self.title} failed at {work}:\n{tail(self.log.read_bytes())}")

    @property
    def module(self):
        return f"benchmarks.callers.{self.package}"

    def python(self):
        return environment(self.package)

    async def spawn(self, *words, talks=False):
        with self.log.open("a") as log:
            process = await asyncio.create_subprocess_exec(
                *(self.python(), "-m", *map(str, words)),
                cwd=HERE.parent,
                env=os.environ | self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if talks else log,
                stderr=log,
            )
        self.running.push_async_callback(process.wait)
        self.running.callback(kill_tree, psutil.Process(process.pid))
        return process

    async def await_log(self, text, count):
        while self.log.read_text().count(text) < count:
            if "Traceback" in self.log.read_text():
                raise RuntimeError(f"{self.title} did not start:\n{tail(self.log.read_bytes())}")
            await asyncio.sleep(0.05)

    def redis(self, *, fsync):
        server = Redis(self.folder / "redis", fsync=fsync)
        server.start()
        self.running.callback(server.kill)
        return server.address


class Toolrail(System):
    title, package, ordered = "toolrail", "toolrail", (*WORKS, *MORE_WORKS)
    target = "benchmarks.toolset:bench"

    def __init__(self, stack, checkout=THIS, setup=""):
        """The setup is `pooled` for a worker behind PgBouncer, or `paused` for another tool."""
        super().__init__(stack)
        self.checkout, self.setup = checkout, setup

    def python(self):
        return self.checkout.python

    def lacks(self, work):
        return (
            f"{'a read' if work == 'reads' else 'an idempotent write'} may run again after a crash"
        )

    def choices(self, work):
        if work == "one_key":
            return {"in_flight": [4, 16, 64, 250, 1000]}
        return {} if work == "lone" else {"in_flight": [250, 500, 1000, 2000, 4000, 8000]}

    async def start(self, workers=1):
        postgres = self.stack.running().postgres
        if self.setup == "pooled":
            pooler = PgBouncer(self.folder / "pgbouncer", postgres)
            pooler.start()
            self.running.callback(pooler.kill)
            postgres = pooler.address
        rig = await self.running.enter_async_context(Rig(self.stack, self.checkout))
        await rig.fleet(workers, target=self.target, postgres=postgres)
        if self.setup == "paused":
            assert await (await rig.command("pause", "--tool", "sleep")).wait() == 0
        self.env = {"TOOLRAIL_KAFKA": rig.addresses.kafka, "TOOLRAIL_NAMESPACE": rig.namespace}


class Beside(Toolrail):
    @functools.cached_property
    def title(self):
        asked = "import importlib.metadata as m; print(m.version('toolrail'))"
        return (
            f"toolrail {subprocess.check_output([self.python(), '-c', asked], text=True).strip()}"
        )


class ToolrailMany(Toolrail):
    title, works = "toolrail, call_many", ("reads", "writes")

    def choices(self, work):
        return super().choices(work) | {"batch": [50, 100, 250]}


class Taskiq(System):
    title, package, ordered = "Taskiq", "taskiq", ("lone", "one_key")

    def lacks(self, work):
        order = "order only within one caller" if work == "one_key" else "no order"
        return f"{order}; an id sent twice runs twice"

    def choices(self, work):
        if work in ("lone", "one_key"):
            return {"poll_ms": [0, 1, 2], "workers": [1, 2]}
        return {
            "in_flight": [50, 100, 200, 500, 1000, 2000],
            "poll_ms": [10, 25, 50, 100, 200],
            "workers": [1, 2, 3],
            "connections": [16, 64, 256],
        }

    async def start(self, workers, connections):
        self.env = {"BENCH_URL": self.redis(fsync=True), "BENCH_CONNECTIONS": str(connections)}
        await self.spawn(
            *("taskiq", "worker", f"{self.module}:broker", "--workers", workers, "--no-parse"),
            *("--max-async-tasks", 1000, "--max-prefetch", 1000, "--log-level", "WARNING"),
        )


class Ardiq(Taskiq):
    title, package = "ArdiQ", "ardiq"

    def python(self):
        """It needs a later Python than toolrail does."""
        return environment(self.package, _fetch("python-3.12", "python 3.12.*") / "python")

    def choices(self, work):
        if work in ("lone", "one_key"):
            return {"poll_ms": [None, 0, 1]}
        return {
            "poll_ms": [10, 25, 100],  # hundreds that wait to be told time out in its client
            "in_flight": [100, 500, 2000],
            "concurrency": [100, 500, 2000],
            "workers": [1, 2],
        }

    async def start(self, workers, concurrency):
        self.env = {"BENCH_URL": self.redis(fsync=True), "BENCH_CONCURRENCY": str(concurrency)}
        for _ in range(workers):
            await self.spawn(self.module, "worker")


class Pgqueuer(Taskiq):
    title, package, ordered = "PgQueuer", "pgqueuer", ()

    def lacks(self, work):
        return f"no output; {super().lacks(work)}"

    def choices(self, work):
        if work in ("lone", "one_key"):
            return {"poll_ms": [0, 1, 2]}
        return {
            "in_flight": [100, 500, 2000],
            "poll_ms": [5, 25, 100],
            "fetch": [10, 50, 250],
            "workers": [1, 2],
        }

    async def start(self, workers, fetch):
        rig = await self.running.enter_async_context(Rig(self.stack))
        await rig.sql("CREATE SCHEMA {schema}")
        self.env = {"BENCH_URL": rig.addresses.postgres, "PGQUEUER_SCHEMA": rig.namespace}
        for n in range(workers):  # one by one, since the first makes the tables
            await self.spawn(self.module, fetch)
            await self.await_log("ready:", n + 1)


class Celery(System):
    title, package, works = "Celery", "celery", ("reads", "writes", "lone", "mixed")

    def lacks(self, work):
        return "no order; an id sent twice runs twice; a crash loses calls"

    def choices(self, work):
        pools = ["threads:64", "gevent:200", "prefork:16" if work == "mixed" else "prefork:2"]
        knobs = {"pool": pools if work == "mixed" else ["solo:1", *pools], "workers": [1, 2]}
        return knobs if work == "lone" else knobs | {"in_flight": [8, 32, 128, 512]}

    async def start(self, workers, pool):
        self.env = {"BENCH_URL": self.redis(fsync=False)}
        kind, size = pool.split(":")
        for n in range(workers):
            await self.spawn(
                *("celery", "-A", self.module, "worker", "-P", kind, "-c", size, "-n", f"w{n}"),
                *("--without-gossip", "--without-mingle", "--without-heartbeat", "-l", "WARNING"),
            )
        await self.await_log("[queues]", workers)


class Dbos(System):
    title, package, ordered = "DBOS", "dbos", ("lone", "mixed", "one_key")

    def lacks(self, work):
        order = {"mixed": "a key's reads run one by one; ", "one_key": ""}.get(work, "no order; ")
        return f"{order}a call may run again after a crash"

    def choices(self, work):
        if work == "lone":
            return {"poll_ms": [1, 2, 5, 10], "queue_poll_ms": [1, 2, 5, 10]}
        return {
            "in_flight": [2, 4, 16] if work == "one_key" else [32, 64, 128, 256],
            "poll_ms": [10, 50, 100, 200],
            "queue_poll_ms": [1, 5, 20, 50],
            "workers": [1, 2],
        }

    async def start(self, workers):
        rig = await self.running.enter_async_context(Rig(self.stack))
        self.env = {"BENCH_URL": rig.addresses.postgres, "BENCH_SCHEMA": rig.namespace}
        for n in range(workers):  # one by one, since the first makes the tables
            await self.spawn(self.module, "worker")
            await self.await_log("ready:", n + 1)


SYSTEMS = {
    "call_many": ToolrailMany,
    "toolrail": Toolrail,
    "taskiq": Taskiq,
    "ardiq": Ardiq,
    "pgqueuer": Pgqueuer,
    "celery": Celery,
    "dbos": Dbos,
}
