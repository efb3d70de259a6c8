"""Real faults: signals to processes, restarts of servers, and broken connections."""

import asyncio
import contextlib
import signal
import time
from collections import Counter

from tests.chaos.checker import Restore
from tests.chaos.traces import NOTE_UNDONE, read_attempts
from tests.support.backup import back_up, restore
from tests.support.fleet import until
from tests.support.proxy import Proxy

LEASE_SECONDS = 2
MAX_WORKERS = 4
RESTORE_PATIENCE_SECONDS = 3
# How often each is chosen.
WEIGHTS = {
    "kill": 4,
    "freeze": 4,
    "add": 2,
    "drain": 2,
    "cut": 2,
    "stall": 2,
    "cut_off": 2,
    "lose_commit": 2,
    "stall_in_batch": 2,
    "restart_postgres": 1,
    "restart_kafka": 1,
    "restore_stopped": 1,
    "restore_running": 1,
    "restore_cut_off": 1,
}
LONG_FAULTS = ("cut_off", "restore_stopped", "restore_running", "restore_cut_off")


class Faults:
    """Each method is one fault, and undoes it as far as an operator would."""

    def __init__(self, fleet, servers, random, load, burst, env=None):
        self._fleet = fleet
        self._servers = servers
        self._random = random
        self._load = load
        self._burst = burst
        self._env = env
        self.workers = {}  # each with its own proxy to the ledger
        self.kills = {}
        self.freezes = []
        self.outages = []  # in which a worker may have lost its lease
        self.restores = []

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
        await self._kill(self._victim())
        if len(self.workers) < 2:
            await self.add()

    async def drain(self):
        if len(self.workers) < 2:
            await self.add()
        await self._stop(self._victim())

    async def freeze(self):
        worker, began = self._victim(), time.monotonic()
        with self._outage(worker):
            worker.signal(signal.SIGSTOP)
            await self._a_while()
            worker.signal(signal.SIGCONT)
        self.freezes.append((worker.pid, began, time.monotonic()))

    async def cut(self):
        with self._unreachable(_refuse, self._victim()):
            await self._a_while()

    async def stall(self):
        with self._unreachable(Proxy.stall, self._victim()):
            await self._a_while()

    async def cut_off(self):
        """A worker loses the database for leases on end, while calls wait for its long writes."""
        if len(self.workers) < 2:
            await self.add()
        way, leases = self._random.choice([_refuse, Proxy.stall]), self._random.choice([2.5, 3.5])
        with self._unreachable(way, await self._start_long_writes()):
            await asyncio.sleep(leases * LEASE_SECONDS)

    async def lose_commit(self):
        """Several times, a commit is lost, or happens unheard, or arrives late."""
        proxy = self.workers[worker := self._victim()]
        for action in self._random.choices(["drop", "drop_reply", "drop_reply", "strand"], k=5):
            mark = self._random.choice([b'"arguments"', b'"finished_at"'])
            marks = self._random.choice([[mark, b"COMMIT"], [mark]])  # a batch commits by itself
            with self._outage(worker):
                await _briefly(proxy.trap(*marks, action=action))
                await asyncio.sleep(0.3)
                proxy.resume()

    async def stall_in_batch(self):
        """Workers hang just after inserting calls, while a newcomer takes their partitions."""
        proxies = list(self.workers.values())
        await self.add(ready=False)
        *_, newcomer = self.workers
        await until((self._fleet.folder / f"history-{newcomer.pid}.jsonl").exists)
        traps = [
            proxy.trap(b'"arguments"', action="hold_reply", min_bytes=4000) for proxy in proxies
        ]
        with self._outage(*self.workers):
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
        with self._outage(*self.workers):
            await self._restart(postgres, [postgres.stop, postgres.kill])

    async def restart_kafka(self):
        await self._restart(*await self._servers.broker(self._fleet))

    async def restore_stopped(self):
        """The workers are stopped or killed, and new ones find a ledger of some seconds ago."""
        end = self._random.choice([self._stop, self._kill])
        dumped_at, backup = await self._back_up()
        await asyncio.gather(*map(end, list(self.workers)))
        await self._restore(dumped_at, backup)
        await asyncio.gather(self.add(), self.add())

    async def restore_running(self):
        """The ledger goes back under workers that run on, and that may have been shut out."""
        shut_out = self._random.choice([[], list(self.workers)])
        dumped_at, backup = await self._back_up()
        await self._start_long_writes()
        with self._outage(*self.workers), self._unreachable(_refuse, *shut_out):
            await self._restore(dumped_at, backup)

    async def restore_cut_off(self):
        """As after a failover: one worker, with long writes, finds the ledger after the others."""
        if len(self.workers) < 2:
            await self.add()
        dumped_at, backup = await self._back_up()
        with self._unreachable(_refuse, await self._start_long_writes()):
            with self._outage(*self.workers):
                await self._restore(dumped_at, backup)
            await asyncio.sleep(2.5 * LEASE_SECONDS)

    async def _back_up(self):
        """Return once the backup is out of date."""
        dumped_at, backup = time.monotonic(), await back_up(self._fleet)
        await asyncio.sleep(self._random.uniform(1.5, 3))
        return dumped_at, backup

    async def _restore(self, dumped_at, backup):
        note = NOTE_UNDONE.format(schema=self._fleet.namespace, restore=len(self.restores))
        began = time.monotonic()
        restoring = asyncio.create_task(restore(self._fleet, backup + note.encode()))
        await asyncio.wait([restoring], timeout=RESTORE_PATIENCE_SECONDS)
        while not restoring.done():  # it keeps losing deadlocks to the workers
            for proxy in self.workers.values():
                proxy.cut()
            await asyncio.wait([restoring], timeout=0.5)
        await restoring
        self.restores.append(Restore(dumped_at, began, time.monotonic()))

    async def _start_long_writes(self):
        """Give the worker that runs most of them."""
        ids, running = await self._load.send_long_writes(), Counter()
        give_up_at = time.monotonic() + 2 * LEASE_SECONDS  # a partition may be between owners
        while running.total() < len(ids) / 2 and time.monotonic() < give_up_at:
            await asyncio.sleep(0.2)
            attempts = await asyncio.to_thread(read_attempts, self._fleet.folder)
            running = Counter(each.pid for each in attempts if each.id in ids)
        return max(self.workers, key=lambda worker: running[worker.pid])

    async def _kill(self, worker):
        del self.workers[worker]
        await worker.kill()
        self.kills[worker.pid] = time.monotonic()

    async def _stop(self, worker):
        del self.workers[worker]
        assert await worker.stop() == 0, worker.log

    @contextlib.contextmanager
    def _outage(self, *workers):
        began = time.monotonic()
        yield
        self.outages += [(each.pid, began, time.monotonic() + LEASE_SECONDS) for each in workers]

    @contextlib.contextmanager
    def _unreachable(self, way, *workers):
        with self._outage(*workers):
            for worker in workers:
                way(self.workers[worker])
            yield
            for worker in workers:
                self.workers[worker].resume()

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


def _refuse(proxy):
    proxy.refusing = True
    proxy.cut()


async def _briefly(event):
    """A worker may have no partition with calls just now."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), 1)
