"""Real faults: signals to processes, restarts of servers, and broken connections."""

import asyncio
import contextlib
import signal
import time

from tests.support.fleet import until

LEASE_SECONDS = 2
MAX_WORKERS = 4
# How often each is chosen.
WEIGHTS = {
    "kill": 4,
    "freeze": 4,
    "add": 2,
    "drain": 2,
    "cut": 2,
    "stall": 2,
    "lose_commit": 2,
    "stall_in_turn": 2,
    "restart_postgres": 1,
    "restart_kafka": 1,
}


class Faults:
    """Each method is one fault, and undoes it as far as an operator would."""

    def __init__(self, fleet, servers, random, burst, env=None):
        self._fleet = fleet
        self._servers = servers
        self._random = random
        self._burst = burst
        self._env = env
        self.workers = {}  # each with its own proxy to the ledger
        self.kills = {}
        self.freezes = []

    async def add(self, ready=True):
        if len(self.workers) >= MAX_WORKERS:
            await self.drain()
        proxy = await self._fleet.proxy()
        worker = await self._fleet.worker(
            "tests.chaos.toolset:chaos",
            ready=ready,
            env=self._env,
            postgres=proxy.url,
            lease_seconds=LEASE_SECONDS,
            home=self._fleet.folder,
        )
        self.workers[worker] = proxy

    async def kill(self):
        worker = self._victim()
        del self.workers[worker]
        await worker.kill()
        self.kills[worker.pid] = time.monotonic()
        if len(self.workers) < 2:
            await self.add()

    async def drain(self):
        if len(self.workers) < 2:
            await self.add()
        worker = self._victim()
        del self.workers[worker]
        assert await worker.stop() == 0, worker.log

    async def freeze(self):
        worker, began = self._victim(), time.monotonic()
        worker.signal(signal.SIGSTOP)
        await self._a_while()
        worker.signal(signal.SIGCONT)
        self.freezes.append((worker.pid, began, time.monotonic()))

    async def cut(self):
        proxy = self.workers[self._victim()]
        proxy.refusing = True
        proxy.cut()
        await self._a_while()
        proxy.resume()

    async def stall(self):
        proxy = self.workers[self._victim()]
        proxy.stall()
        await self._a_while()
        proxy.resume()

    async def lose_commit(self):
        """Several times, a commit is lost, or happens unheard, or arrives late."""
        proxy = self.workers[self._victim()]
        for action in self._random.choices(["drop", "drop_reply", "drop_reply", "strand"], k=5):
            mark = self._random.choice([b'"arguments"', b'"finished_at"'])
            marks = self._random.choice([[mark, b"COMMIT"], [mark]])  # some statements commit alone
            await _briefly(proxy.trap(*marks, action=action))
            await asyncio.sleep(0.3)
            proxy.resume()

    async def stall_in_turn(self):
        """Workers hang just after inserting calls, while a newcomer takes their partitions."""
        proxies = list(self.workers.values())
        await self.add(ready=False)
        *_, newcomer = self.workers
        await until((self._fleet.folder / f"history-{newcomer.pid}.jsonl").exists)
        traps = [
            proxy.trap(b'"arguments"', action="hold_reply", min_bytes=4000) for proxy in proxies
        ]
        self._burst()
        await asyncio.gather(*map(_briefly, traps))
        with contextlib.suppress(TimeoutError):  # it ought to wait for them
            await until(lambda: "ready:" in newcomer.log, seconds=2.5)
        await asyncio.sleep(0.5)
        for proxy in proxies:
            proxy.resume()
        await newcomer.logged("ready:")

    async def restart_postgres(self):
        postgres = self._servers.postgres
        await self._restart(postgres, [postgres.stop, postgres.kill])

    async def restart_kafka(self):
        await self._restart(*await self._servers.broker(self._fleet))

    async def _restart(self, server, ways):
        await asyncio.to_thread(self._random.choice(ways))
        try:
            await self._a_while()
        finally:
            await asyncio.to_thread(server.start)

    def _victim(self):
        return self._random.choice(list(self.workers))

    async def _a_while(self):
        """Sometimes less than a lease, and mostly more."""
        await asyncio.sleep(self._random.choice([0.3, 1.5, 2, 2]) * LEASE_SECONDS)


async def _briefly(event):
    """A worker may have no partition with calls just now."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), 1)
