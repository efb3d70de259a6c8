"""A round with relays and a second PostgreSQL. Each is killed, frozen and cut off."""

import asyncio
import contextlib
import json
import random
import signal
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import asyncpg
import psutil

from tests.support.fleet import until
from tests.support.own import Own
from toolrail.infra.stack.postgres import Postgres

FAULTS = [
    (way, whom) for way in ("kill", "freeze", "cut") for whom in ("relay", "database", "worker")
]
ACCOUNTS_EACH, SENDERS = 6, 3
OUTAGES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


@dataclass
class OwnVerdict:
    seed: int
    faults: list[str]
    ends: Counter
    violations: list[str]

    def __str__(self):
        lines = [f"seed {self.seed}, own database: {len(self.violations)} violations"]
        lines += [f"  faults: {', '.join(self.faults)}", f"  calls: {dict(self.ends)}"]
        return "\n".join(lines + [f"  {text}" for text in self.violations[:15]])


class Round:
    def __init__(self, fleet, own, server, seed, env):
        self._fleet, self._own, self._server, self._env = fleet, own, server, env or {}
        self._random = random.Random(seed)
        self._processes = {"relay": {}, "worker": {}}  # each with its proxy to the database
        self.is_calm, self.enqueued = False, 0

    async def add(self, kind):
        proxy = await self._fleet.proxy(self._own.url)
        if kind == "relay":
            process = await self._own.relay(url=proxy.url, env=self._env)
        else:
            env = self._env | {"OWN": proxy.url, "ATTEMPTS": "2"}
            target = "tests.own_database.toolset:served"
            process = await self._fleet.worker(target, env=env, lease_seconds=2)
        self._processes[kind][process] = proxy

    async def send(self, sender):
        """Its accounts are its own, so their order is that of its transactions."""
        chance = random.Random(self._random.random())
        while not self.is_calm:
            await asyncio.sleep(0.02)
            with contextlib.suppress(*OUTAGES):
                async with self._own.pool.acquire() as db:
                    await db.execute("BEGIN")
                    for _ in range(chance.randint(1, 3)):
                        await self._enqueue(db, sender, chance)
                    await asyncio.sleep(chance.choice([0, 0, 0, 0.05]))
                    await db.execute("ROLLBACK" if chance.random() < 0.2 else "COMMIT")

    async def _enqueue(self, db, sender, chance):
        self.enqueued += 1
        id, numbers = (
            f"c{self.enqueued}",
            chance.sample(range(ACCOUNTS_EACH), chance.choice([1, 1, 2])),
        )
        accounts = [f"{sender}-{number}" for number in numbers]
        tool, arguments = "pay", {"then": "refuse" * (chance.random() < 0.1)}
        if len(accounts) == 2:
            tool, arguments = "move", {"to": accounts[1]}
        await db.execute("INSERT INTO meant (id, accounts) VALUES ($1, $2)", id, accounts)
        await self._own.enqueue(id, tool, db=db, account=accounts[0], **arguments)

    async def inflict(self, way, whom):
        seconds = self._random.choice([1, 4, 6])
        if whom == "database":
            return await self._strike_database(way, seconds)
        process = self._victim(whom)
        proxy = self._processes[whom][process]
        if way == "kill":
            del self._processes[whom][process]
            await process.kill()
            await self.add(whom)
        elif way == "freeze":
            process.signal(signal.SIGSTOP)
            await asyncio.sleep(seconds)
            process.signal(signal.SIGCONT)
        else:  # several commits are lost, unheard or late, and then the network stalls
            for action in self._random.choices(["drop", "drop_reply", "strand"], k=6):
                marks = [b"lease", b"COMMIT"] if whom == "relay" else [b"CLOSE", b"COMMIT;"]
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(proxy.trap(*marks, action=action).wait(), 0.5)
                await asyncio.sleep(0.1)
                proxy.resume()
            proxy.stall()
            await asyncio.sleep(seconds)
            proxy.resume()

    def _victim(self, kind):
        """The relay that sends, as far as the logs say."""
        processes = list(self._processes[kind])
        self._random.shuffle(processes)
        return max(processes, key=lambda p: p.log.rfind("now sends") > p.log.rfind("taken over"))

    async def _strike_database(self, way, seconds):
        proxies = [proxy for each in self._processes.values() for proxy in each.values()]
        if way == "kill":
            await asyncio.to_thread(self._server.kill)
            await asyncio.to_thread(self._server.start)
        elif way == "freeze":
            first = self._server._process()
            first.suspend()
            family = [first, *first.children()]
            try:
                _signal_all(family, signal.SIGSTOP)
                await asyncio.sleep(seconds)
            finally:
                _signal_all(family, signal.SIGCONT)
        else:
            for proxy in proxies:
                proxy.refusing = True
                proxy.cut()
            await asyncio.sleep(seconds)
            for proxy in proxies:
                proxy.resume()

    @property
    def deaths(self):
        processes = (process for each in self._processes.values() for process in each)
        return [f"process {each.pid} ended by itself" for each in processes if not each.alive]


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


async def play_own(fleet, *, seed, faults=FAULTS, env=None):
    server = Postgres(fleet.folder / "second")
    await asyncio.to_thread(server.start)
    try:
        async with Own(fleet, server.address) as own:
            return await _play(fleet, own, server, seed, faults, env)
    finally:
        await asyncio.to_thread(server.kill)


async def _play(fleet, own, server, seed, faults, env):
    await own.sql("CREATE TABLE meant (number serial, id text, accounts text[])")
    round = Round(fleet, own, server, seed, env)
    await asyncio.gather(*(round.add(kind) for kind in ("worker", "relay") * 2))
    plan = random.Random(seed).sample(faults, len(faults))
    async with asyncio.TaskGroup() as tasks:
        for sender in range(SENDERS):
            tasks.create_task(round.send(sender))
        for fault in plan:
            await asyncio.sleep(1.5)
            await round.inflict(*fault)
        round.is_calm = True
    await _settle(fleet, own)
    meant = await own.sql("SELECT id, accounts FROM meant ORDER BY number")
    paid = await own.sql("SELECT id, account FROM paid ORDER BY number")
    results = {result["id"]: result for result in await fleet.dump("results")}
    sent = {call["id"] for call in await fleet.dump("money.calls")}
    ends = Counter((result["error"] or {}).get("code", "ok") for result in results.values())
    ends["rolled back"] = round.enqueued - len(meant)
    found = [*violations(meant, sent, results, paid), *round.deaths]
    return OwnVerdict(seed, [" ".join(fault) for fault in plan], ends, found)


async def _settle(fleet, own):
    """Until every call is answered, or none has been for long."""
    last = None, 0

    async def is_over():
        nonlocal last
        with contextlib.suppress(*OUTAGES):  # the pool may have connections from before a kill
            [(left,)] = await own.sql("SELECT count(*) FROM {schema}.enqueued")
            last = last if left == last[0] else (left, time.monotonic())
            return not left or time.monotonic() > last[1] + 45

    await until(is_over, seconds=600)


def violations(meant, sent, results, paid):
    for id in sorted(sent - {id for id, _ in meant}):
        yield f"{id}: sent, though it was rolled back"
    expected, found = defaultdict(list), defaultdict(list)
    for id, accounts in meant:
        result = results.get(id)
        if not result:
            yield f"{id}: lost, with no result"
        elif result["applied"] == "yes":
            for account in accounts:
                expected[account].append(id)
        elif result["applied"] != "no" or result["error"]["code"] not in (
            "no",
            "retries_exhausted",
        ):
            yield f"{id}: ended as {json.dumps(result['error'])}"
    for id, account in paid:
        found[account].append(id)
    for account in sorted({*expected, *found}):
        should, has = Counter(expected[account]), Counter(found[account])
        for id in (should - has) + (has - should):
            yield f"{id}: applied {has[id]} times, and its result says {should[id]}"
        if should == has and expected[account] != found[account]:
            yield f"account {account}: its calls were reordered"
