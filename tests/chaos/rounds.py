"""One round: a load and faults from a seed, then calm, and then the checker's verdict."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass

from tests.chaos import bank, psp, toolset
from tests.chaos.checker import History, violations
from tests.chaos.faults import LONG_FAULTS, WEIGHTS, Faults
from tests.chaos.load import OPERATED_TOOLS, TOOLS, Load, pick, until_sent
from tests.chaos.operator import Operator
from tests.chaos.payer import Payer
from tests.chaos.runs import play_runs
from tests.chaos.traces import create_tables, read_additions, read_attempts


@dataclass
class Verdict:
    seed: int
    faults: list[str]
    history: History
    violations: list[str]

    def __str__(self):
        results = sorted(self.history.results, key=lambda result: result["revision"])
        final = {result["id"]: result for result in results}
        ends = Counter((r["error"] or {}).get("code", "ok") for r in final.values())
        ends["of them replayed"] = sum(result["revision"] > 0 for result in final.values())
        lines = [f"seed {self.seed}: {len(self.violations)} violations"]
        lines += [f"  faults: {' '.join(self.faults)}", f"  calls: {dict(ends.most_common())}"]
        books = self.history.books
        lines.append(f"  transfers: {len(books.moves)}, leaving {sum(books.balances.values())}")
        kinds = Counter(each.kind for entries in self.history.payments.values() for each in entries)
        lines.append(f"  at the provider: {dict(kinds)}")
        runs = self.history.runs
        failed = sum(bool(run["failed_writes"]) for run in runs)
        statuses = dict(Counter(run["status"] for run in runs))
        lines.append(f"  agent runs: {statuses}, {failed} with failed writes")
        return "\n".join(lines + [f"  {text}" for text in self.violations[:15]])


async def play(
    fleet,
    servers,
    *,
    seed,
    calls,
    faults,
    workers=3,
    operated=True,
    singly=False,
    env=None,
    quiet_seconds=45,
):
    """`faults` is a count, or their names."""
    chance = random.Random(f"faults {seed}")
    plan = [pick(chance, WEIGHTS) for _ in range(faults)] if isinstance(faults, int) else faults
    print(f"seed {seed}: {' '.join(plan)}", flush=True)
    tools = OPERATED_TOOLS if operated else TOOLS
    load = Load(fleet, random.Random(f"load {seed}"), calls, tools, singly=singly)
    pace = Pace(calls, len(plan))
    inflict = Faults(fleet, servers, chance, load, pace.burst, env)
    await asyncio.gather(*(inflict.add() for _ in range(workers)))
    await create_tables(fleet)
    await bank.open_wallets(fleet)
    admin = await fleet.admin()
    payer = Payer(await fleet.client(), fleet.folder, random.Random(f"payer {seed}"), load)
    operator = Operator(admin, random.Random(f"operator {seed}"), load)
    scripts = random.Random(f"runs {seed}")
    agents = play_runs(await fleet.client(), fleet.folder, scripts, load, quiet_seconds)
    await load.connect()  # before a fault can stop the broker
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(agents)
        sending = tasks.create_task(load.send(pace.allowed))
        paying, calling_back = map(tasks.create_task, (payer.send(), payer.call_back()))
        settling = tasks.create_task(payer.settle_steps(admin))
        if operated:
            operating = tasks.create_task(operator.work())
        for name in plan:
            pace.next_fault(is_long=name in LONG_FAULTS)
            await asyncio.sleep(chance.uniform(0.2, 0.8))
            await getattr(inflict, name)()
        pace.finish()
        await sending
        await paying
        runs = await running
        await until_sent(lambda: admin.pause_schedule("tick"))
        unanswered = await load.unanswered(quiet_seconds)
        await converge(fleet, quiet_seconds)
        calling_back.cancel()
        settling.cancel()
        if operated:
            operating.cancel()
    await converge(fleet, quiet_seconds)  # its last replay
    history = await record(fleet, inflict, unanswered, operator)
    history.runs, history.books = runs, await bank.read_books(fleet, load.in_order)
    found = violations(history)
    for id in [text.partition(":")[0] for text in found if text.endswith("with no result")][:3]:
        print((await fleet.cli("calls", "show", id)).out)
    found += [f"worker {w.pid} ended by itself" for w in inflict.workers if not w.alive]
    sent = {call["id"] for call in load.calls + load.extra + load.transfers}
    if missing := sent - {call["id"] for call in history.calls}:
        found.append(f"Kafka lost {len(missing)} acknowledged calls")
    return Verdict(seed, plan, history, found)


class Pace:
    """Spreads the calls over the faults, so that each fault meets a worker at work."""

    SECONDS_PER_FAULT, SECONDS_PER_LONG_FAULT = 4, 7
    BURST_CALLS = 400

    def __init__(self, calls, faults):
        self._calls, self._share = calls, calls / max(faults, 1)
        self._faults, self._ahead, self._since = 0, 0, time.monotonic()
        self._seconds = self.SECONDS_PER_FAULT

    def next_fault(self, *, is_long):
        self._seconds = self.SECONDS_PER_LONG_FAULT if is_long else self.SECONDS_PER_FAULT
        self._faults, self._since = self._faults + 1, time.monotonic()

    def burst(self):
        self._ahead += self.BURST_CALLS

    def finish(self):
        self._faults = self._calls

    def allowed(self):
        part = min((time.monotonic() - self._since) / self._seconds, 1)
        return (self._faults - 1 + part) * self._share + self._ahead


async def converge(fleet, seconds):
    """Wait for the calls that no client waits for. The checker says if any never ends."""
    ids = {call["id"] for call in await read_calls(fleet) if "step_of" not in call}
    left = """SELECT (SELECT count(*) FROM {schema}.outbox)
        + (SELECT count(*) FROM {schema}.resends WHERE due_at IS NOT NULL)
        + $1 - (SELECT count(*) FROM {schema}.every_call
            WHERE finished_at IS NOT NULL AND parent IS NULL)"""
    give_up_at = time.monotonic() + seconds
    while (await fleet.sql(left, len(ids)))[0][0] and time.monotonic() < give_up_at:
        await asyncio.sleep(0.1)


async def read_calls(fleet):
    records = await fleet.dump("chaos.calls")
    return [each for each in records if not each.keys() & {"cancel", "complete", "wakes"}]


async def record(fleet, inflict, unanswered, operator):
    return History(
        calls=await read_calls(fleet),
        results=await fleet.dump("results"),
        dead_letters=await fleet.dump("dead-letters"),
        unanswered=unanswered,
        attempts=read_attempts(fleet.folder),
        additions=await read_additions(fleet),
        limit=(toolset.RATE, toolset.BURST, toolset.CONCURRENCY),
        booted_at=time.time() - time.monotonic(),
        approved=operator.approved,
        insisted=operator.insisted,
        kills=inflict.kills,
        freezes=inflict.freezes,
        outages=inflict.outages,
        restores=inflict.restores,
        payments=psp.Books(fleet.folder).whole(),
    )
