"""Running a workflow's function: first through what the journal says that it did, and then on."""

import asyncio
import copy
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from ...contracts.bounds import MAX_STEPS
from ...contracts.messages import Error, Result
from ...tools import ToolError
from ...tools.workflows import CallFailed, Undo, UndoCall, checked_undo
from ..core.outcomes import Outcome, Refused
from .ports import Outgoing
from .steps import Steps

# Turns of the event loop, in which tasks that were told of results come to their next steps.
SETTLING_TURNS = 10
UNWIND_SECONDS = 1  # for a function that is stopped to leave its `finally` blocks

_TOO_MANY = Refused(
    Error(
        code="too_many_steps",
        message=f"The workflow asked for more than {MAX_STEPS:,} steps. Split it into several.",
    )
)


@dataclass(slots=True, eq=False)
class Step:
    number: int
    call: Outgoing | None  # None for a sleep
    undo: Outgoing | Callable[[Any], UndoCall] | Exception | None = None
    seconds: float = 0
    told: asyncio.Future[None] = field(default_factory=asyncio.Future)

    @property
    def name(self) -> str:
        return str(self.number)

    def settle_undo(self, steps: Steps) -> Outgoing | Exception | None:
        """As soon as there is an output, since the variables that it reads may change."""
        if callable(self.undo):
            try:
                self.undo = _prepared(steps, self.undo(_output(steps.results[self.name])))
            except Exception as error:
                self.undo = error
        return self.undo


class Function:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._journal = steps, steps.journal
        self.asked: list[Step] = []
        self.difference: str | None = None  # from what was stored
        self._stored = {*self._journal.steps, *map(int, filter(str.isdigit, steps.past.digests))}
        self._last_stored = max(self._stored, default=0)
        self._last_saved = max(self._journal.steps, default=0)  # less, after a restore
        self._round, self._stored_rounds = 0, len(self._journal.rounds)
        self._new: list[Step] = []  # yet to be started by this attempt
        self._untold: dict[int, Step] = {}  # started, and the function has not heard of their end
        self._blocked: list[asyncio.Future[None]] = []
        self._cancelled: set[int] = set()
        self._outcome: Outcome | None = None
        self._lost_sleeps: set[int] = set()  # which a restore has taken from the journal
        self._is_over = self._has_tasks = False
        self._late_asks = 0

    @property
    def calls(self) -> list[Step]:
        """Those that have been sent, or may have."""
        return [step for step in self.asked if step.call and step.number in self._journal.steps]

    # What the function asks for

    async def call(self, tool: str, arguments: Any, undo: Undo | None, version: int | None) -> Any:
        steps, number = self._steps, len(self.asked) + 1
        step = Step(number, steps.port.prepare(str(number), tool, arguments, version))
        step.undo = undo if undo is None or callable(undo) else _prepared(steps, undo)
        await self._ask(step)
        if (result := steps.results[step.name]).status != "ok":
            raise CallFailed(result)
        step.settle_undo(steps)
        return _output(result)

    async def sleep(self, seconds: float) -> None:
        await self._ask(Step(len(self.asked) + 1, None, seconds=seconds))

    async def _ask(self, step: Step) -> None:
        if self._is_over:
            self._late_asks += 1
            if self._late_asks > MAX_STEPS:  # it is in a loop that catches everything
                await asyncio.Future()
            raise asyncio.CancelledError
        self._has_tasks |= asyncio.current_task() is not self._task
        self._steps.news.set()
        if step.number > MAX_STEPS:
            self._outcome = _TOO_MANY
        elif not self.difference:
            self.difference = self._differs(step)
            self.asked.append(step)
            if not self.difference and self._is_told_at_once(step):
                return
            self._new.append(step)
        self._blocked.append(step.told)
        await step.told

    def _differs(self, step: Step) -> str | None:
        stored = self._journal.steps.get(step.number) or self._steps.past.digests.get(step.name)
        now = f"a call of {step.call.tool}" if step.call else "a sleep"
        if stored is None and not step.call and step.number < self._last_stored:
            self._lost_sleeps.add(step.number)
            self._journal.steps[step.number] = self._steps.port.now() + step.seconds
            return None
        if stored is None:
            is_early = self._round < self._stored_rounds and not self._journal.failure
            return f"It asks for step {step.number}, {now}, too early." if is_early else None
        if stored == step.call.digest if step.call else isinstance(stored, float):
            self._journal.steps[step.number] = stored
            return None
        return f"Its step {step.number} is now {now}, and differs from the stored one."

    def _is_told_at_once(self, step: Step) -> bool:
        """As most steps are when it is run again, which then needs no turn of the event loop."""
        is_unread = step.call and step.name not in self._steps.results
        if self._has_tasks or is_unread or self._round == self._stored_rounds:
            return False
        is_next = self._journal.rounds[self._round] == (step.number, [step.number])
        self._round += is_next
        return is_next

    # Running it

    async def run(self, function: Callable[[], Awaitable[Outcome]]) -> Outcome | None:
        """None says that it was stopped: by a cancel, an earlier failure or a `difference`."""

        async def work() -> None:
            outcome = await function()
            if not self._is_over:
                self._outcome = self._outcome or outcome
                self._steps.news.set()

        self._task = asyncio.create_task(work())
        try:
            await asyncio.sleep(0)
            await self._repeat()
            await self._go_on()
            if not self.difference and (left := self._stored - set(range(len(self.asked) + 1))):
                self.difference = f"It no longer comes to its stored step {min(left)}."
            return self._outcome
        finally:
            self._is_over = True
            for told in self._blocked:
                told.cancel()
            if self._task.cancel():
                await asyncio.wait([self._task], timeout=UNWIND_SECONDS)

    async def _repeat(self) -> None:
        steps, waiting = self._steps, dict[int, Step]()
        while self._round < self._stored_rounds and not (self._outcome or self.difference):
            count, numbers = self._journal.rounds[self._round]
            if len(self.asked) < count:
                await self._await_step(count)
                continue
            waiting.update((step.number, step) for step in self._new)
            self._new.clear()
            ended = [waiting.pop(number) for number in numbers]
            await steps.send([step.call for step in ended if step.call])  # if its id was taken
            await steps.read([step.name for step in ended if step.call])
            self._round += 1
            await self._tell(ended)
        self._new[:0] = waiting.values()
        # It had asked for these before it heard of any further result.
        while len(self.asked) < self._last_saved and not (self._outcome or self.difference):
            await self._await_step(self._last_saved)

    async def _await_step(self, number: int) -> None:
        steps = self._steps
        steps.news.clear()
        await steps.pause(steps.leave_at - steps.port.now())
        if not steps.news.is_set():
            self.difference = f"It no longer comes to its stored step {number}."

    async def _go_on(self) -> None:
        steps, journal = self._steps, self._journal
        while True:
            steps.news.clear()
            if self._has_tasks and (self._outcome or self._new):
                await self._settle()
            if self.difference:
                return
            is_stopping = bool(journal.failure or steps.is_cancelled or self._has_failed)
            if startable := [s for s in self._new if not is_stopping or s.number in journal.steps]:
                await self._start(startable)
                continue
            has_come_far_enough = len(self.asked) >= self._last_stored or not self._untold
            if self._outcome or (journal.failure and len(self.asked) >= self._last_stored):
                return
            sleeps = [journal.steps[s.number] for s in self._untold.values() if not s.call]
            if is_stopping and (self._new or sleeps) and has_come_far_enough:
                return
            if ended := [step for step in self._untold.values() if self._has_ended(step)]:
                numbers = [self._untold.pop(step.number).number for step in ended]
                journal.rounds.append((len(self.asked), numbers))
                await self._tell(ended)
            elif not (self._end_lost_sleep() or await self.pass_cancel_on()):
                await self._wait(min(map(float, sleeps), default=math.inf))

    def _end_lost_sleep(self) -> bool:
        """If only sleeps keep it from a step that it is known to have sent, the first was over."""
        lost = self._lost_sleeps.intersection(self._untold)
        is_behind = len(self.asked) < self._last_stored
        if not lost or not is_behind or any(step.call for step in self._untold.values()):
            return False
        self._journal.steps[min(lost, key=lambda n: float(self._journal.steps[n]))] = 0.0
        return True

    @property
    def _has_failed(self) -> bool:
        return isinstance(self._outcome, Refused)

    async def pass_cancel_on(self) -> bool:
        """To the steps that are open. Say whether there was any."""
        steps = self._steps
        if not steps.is_cancelled:
            return False
        fresh = [step for step in self.calls if step.number not in self._cancelled]
        self._cancelled.update(step.number for step in fresh)
        if calls := [s.call for s in fresh if s.call and s.name not in steps.results]:
            await steps.port.send(calls, cancel=True)
        return bool(calls)

    async def _start(self, started: list[Step]) -> None:
        steps, journal = self._steps, self._journal
        self._new = [step for step in self._new if step not in started]
        self._untold.update((step.number, step) for step in started)
        if new := [step for step in started if step.number not in journal.steps]:
            now = steps.port.now()
            journal.steps.update(
                (s.number, s.call.digest if s.call else now + s.seconds) for s in new
            )
            await steps.port.save(journal)
        await steps.send([step.call for step in started if step.call])

    def _has_ended(self, step: Step) -> bool:
        if step.call:
            return step.name in self._steps.results
        return float(self._journal.steps[step.number]) <= self._steps.port.now()

    async def _tell(self, ended: list[Step]) -> None:
        for step in ended:
            if not step.told.done():
                step.told.set_result(None)
        await (self._settle() if self._has_tasks else asyncio.sleep(0))

    async def _settle(self) -> None:
        for _ in range(SETTLING_TURNS):
            await asyncio.sleep(0)

    async def _wait(self, until: float) -> None:
        if self._untold:
            await self._steps.wait([s.name for s in self._untold.values() if s.call], until)
        else:  # its own code is running
            await self._steps.news.wait()


def _prepared(steps: Steps, undo: Any) -> Outgoing:
    call = checked_undo(undo)
    return steps.port.prepare("undo", call["tool"], call.get("arguments"), call.get("tool_version"))


def _output(result: Result) -> Any:
    """A copy, which the function may change."""
    if result.output_omitted:
        message = f"The step {result.id} ({result.tool}) succeeded, but its output was not kept."
        raise ToolError("output_omitted", message)
    return copy.deepcopy(result.output)
