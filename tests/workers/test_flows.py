"""Seeded workflows in the real flows/, with no servers. An attempt may be lost at any step."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from random import Random

import pytest

from toolrail.contracts.messages import Error, Result
from toolrail.tools import CallFailed
from toolrail.workers.core.outcomes import Interrupted, Refused, Returned, Stuck, Undone
from toolrail.workers.flows import function, steps
from toolrail.workers.flows.flow import Flow
from toolrail.workers.flows.journal import Journal
from toolrail.workers.flows.ports import Leave, Outgoing, Past

NO = Error(code="no", message="No.", source="tool")


class World:
    """The ledger, Kafka and the steps' tools. It is also each attempt's port."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.loss = self.random.choice([0, 0.1, 0.3])
        self.journal, self.time, self.is_cancelled = "{}", 0.0, False
        self.unread, self.calls, self.results, self.did = [], {}, {}, []
        self.flow, self.is_woken = None, False

    def now(self):
        return self.time

    def prepare(self, name, tool, arguments, version):
        return Outgoing(name, tool, version, arguments, f"{tool} {arguments['what']}")

    async def save(self, journal):
        await self._risk()
        self.journal = journal.model_dump_json()
        await self._risk()

    async def send(self, calls, *, cancel=False):
        for call in () if cancel else calls:
            self.unread.append(call)
            await self._risk()

    async def read(self, names):
        await self._risk()
        return {name: self.results[name] for name in names if name in self.results}

    async def _risk(self):
        for _ in range(self.random.choice([0, 1, 5])):
            await asyncio.sleep(0)
        if self.random.random() < 0.4:
            self.move()
        if self.random.random() < self.loss:
            raise Leave(Interrupted("Lost."))

    def move(self):
        """Admit a call, or end one. Say whether there was any."""
        running = [call for name, call in self.calls.items() if name not in self.results]
        if self.random.random() < 0.01:
            self.is_cancelled = self.is_woken = True
            self.flow.steps.cancel()
        if self.unread and (not running or self.random.random() < 0.5):
            call = self.unread.pop(0)
            assert self.calls.setdefault(call.name, call) == call, "one id has two calls"
        elif running:
            call = self.random.choice(running)
            fails = self.random.random() < (0.03 if call.tool == "undo" else 0.12)
            self.did += [] if fails else [(call.tool, call.arguments["what"])]
            said = {"status": "error", "applied": "no", "error": NO} if fails else {}
            fields = {"id": call.name, "toolset": "kit", "tool": call.tool, "finished_at": 0}
            self.results[call.name] = Result(**fields | {"status": "ok", "applied": "yes"} | said)
            self.is_woken |= not self.flow.steps.wake(call.name)
        else:
            return False
        return True

    async def play(self, program):
        for _ in range(2000):
            digests = dict.fromkeys(self.calls)
            small = {n: r for n, r in self.results.items() if self.random.random() < 0.8}
            past = Past(digests, self.calls.keys() - self.results.keys(), small, self.is_cancelled)
            journal, self.is_woken = Journal.model_validate_json(self.journal), False
            self.flow = Flow(steps.Steps(self, journal, past, 15), 0)
            outcome = await self.flow.run(lambda: run(self.flow.function, program))
            if isinstance(outcome, Returned | Undone | Stuck):
                left = {*self.calls, *(call.name for call in self.unread)} - self.results.keys()
                assert not left, "a step outlives its workflow"
                return outcome
            while not (isinstance(outcome, Interrupted) or self.is_woken or self.move()):
                assert outcome.seconds < steps.LOOK_AGAIN_SECONDS, "a wake is lost"
                self.time, self.is_woken = self.time + outcome.seconds, True
        raise AssertionError("it never ends")


def draw(random, names, depth=0):
    kinds = ["call"] * (1 + 3 * depth)
    kinds += ["sleep", "each", "each", "gather", "group", "first", "try", "locked"]
    kind = random.choice(kinds if depth else ["each", "gather"]) if depth < 3 else "call"
    if kind in ("call", "sleep", "locked"):
        return kind, next(names)
    return kind, [draw(random, names, depth + 1) for _ in range(random.randint(1, 3))]


async def run(ctx, program):
    ctx.locks = defaultdict(asyncio.Lock)
    try:
        await perform(ctx, *program)
    except* CallFailed:
        program = None
    return Returned(b"null") if program else Refused(NO)


async def perform(ctx, kind, what):
    if kind == "call":
        await ctx.call("do", {"what": what}, {"tool": "undo", "arguments": {"what": what}}, None)
    elif kind == "locked":
        async with ctx.locks[what % 2]:
            await perform(ctx, "call", what)
    elif kind == "sleep":
        await ctx.sleep(10)
    elif kind == "gather":
        await asyncio.gather(*(perform(ctx, *each) for each in what))
    elif kind == "group":
        async with asyncio.TaskGroup() as tasks:
            for each in what:
                tasks.create_task(perform(ctx, *each))
    elif kind == "first":  # what it does next depends on which has ended first
        tasks = [asyncio.create_task(perform(ctx, "try", [each])) for each in what]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await perform(ctx, "call", f"{what} after {min(map(tasks.index, done))}")
    else:
        with contextlib.suppress(*((CallFailed, ExceptionGroup) if kind == "try" else ())):
            for each in what:
                await perform(ctx, *each)


async def play_all(seeds):
    ends = Counter()
    for seed in seeds:
        world = World(seed)
        outcome = await world.play(draw(world.random, iter(range(1000))))
        done, undone = ([what for tool, what in world.did if tool == t] for t in ("do", "undo"))
        asked = [
            world.calls[n].arguments["what"]
            for n in sorted(filter(str.isdigit, world.calls), key=int)
        ]
        to_undo = [what for what in reversed(asked) if what in done]
        assert len(set(world.did)) == len(world.did), f"seed {seed}: a step ran twice"
        if isinstance(outcome, Stuck):
            assert outcome.error.code == "not_undone", f"seed {seed}: {outcome.error.message}"
            assert len(undone) < len(done), seed
        else:
            assert undone == (to_undo if isinstance(outcome, Undone) else []), (
                f"seed {seed}: half undone"
            )
        ends[getattr(outcome, "error", None) and outcome.error.code] += 1
    return ends


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    monkeypatch.setattr(steps, "LINGER_SECONDS", 0)


async def test_each_ends_with_its_steps_applied_once_or_undone_in_reverse():
    assert set(await play_all(range(1500))) == {None, "no", "cancelled", "not_undone"}


async def test_results_that_are_told_in_another_order_are_caught(monkeypatch):
    real = function.Function.__init__

    def forgetful(self, steps):
        steps.journal.rounds.clear()
        real(self, steps)

    monkeypatch.setattr(function.Function, "__init__", forgetful)
    with pytest.raises(AssertionError, match="does not do what it did before"):
        await play_all(range(1500))


async def test_a_function_that_catches_everything_can_be_stopped(monkeypatch):
    monkeypatch.setattr(function, "UNWIND_SECONDS", 0.01)
    flow, is_stubborn = Flow(steps.Steps(World(0), Journal(), Past(), 15), 0), True

    async def stubborn():
        while is_stubborn:
            with contextlib.suppress(BaseException):
                await flow.function.sleep(10)

    await flow.run(stubborn)
    is_stubborn = False
    assert flow.function._task.cancel()
