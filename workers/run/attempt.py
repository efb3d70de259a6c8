"""One attempt: the tool's own code, and whatever it does, as an outcome."""

import asyncio
import contextlib
import contextvars
import inspect
import math
import random
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from types import CoroutineType
from typing import Any

from ...contracts.messages import Error
from ...contracts.results import unicode
from ...tools import Cancelled, Context, ToolError, TryAgain
from ...tools.callables import has_async_body, is_async, layers
from ...tools.checks import bounded
from ...tools.tool import Tool
from ...tools.waiting import NO_WAIT, Progress
from ...tools.workflows import NO_WORKFLOW, Undo
from ..core.buckets import Reservation
from ..core.call import OpenCall
from ..core.lifecycle import next_state
from ..core.outcomes import (
    Dead,
    Deferred,
    Failed,
    Interrupted,
    Outcome,
    Refused,
    Returned,
    Stopped,
    TryLater,
    Unstarted,
    cancelled,
)
from ..core.rules import ToolRules
from ..core.transition import Transition
from . import hooks, lazy
from .connection import ToolConnection, is_outage
from .groups import as_one, members
from .leftovers import CURRENT, Leftovers
from .output import NOT_JSON, encode_output, tool_error, trace
from .progress import Relay, Reporter

_SIBLINGS = "Other tasks of the tool had begun by then."
_TAKEN = Interrupted("The call was no longer this attempt's, so its checkpoint was not stored.")
_COMMITS_AT_ONCE = "a transactional tool commits all at once or not at all, so it can't {}"
PATIENCE_SECONDS = 2  # for a read that reports its progress to hear of its cancel that way

Interruption = Failed | Interrupted | Refused | Unstarted


class Attempt:
    """It is over only when its code has stopped, however long after an interruption that is."""

    task: asyncio.Task[None]
    lease_generation: int | None = None  # under which it was claimed
    relay: Relay | None = None
    started_at = interrupted_at = _cancelled_at = math.inf
    invoked = approved = announced = is_question = False
    informed: str | None = None
    checks: tuple[str, ...] = ()  # those that it passed, for the audit
    # Many tools end without ever waiting, so a runner sets timers only after their first steps.
    defers_timer = False
    _timer: asyncio.TimerHandle | None = None
    _interruption: Interruption | None = None
    _cancellable = False
    _reporter: Reporter | None = None
    _deferral: Deferred | None = None

    def __init__(
        self, call: OpenCall, tool: Tool, reservation: Reservation, threads: Executor
    ) -> None:
        self.call, self.tool, self.reservation, self._threads = call, tool, reservation, threads

    def set_timer(self) -> None:
        """For its time-out. If it has not begun yet, `perform` will."""
        self.defers_timer = False
        if self.started_at < math.inf:
            delay = min(self.started_at + self.tool.timeout, self._silent_at) - time.monotonic()
            self._timer = self.task.get_loop().call_later(max(0, delay), self._time_out)

    def cancel(self) -> None:
        """It hears this at every poll. A write is never interrupted, but its next report raises."""
        if self.is_question:
            return
        self._cancelled_at = min(self._cancelled_at, now := time.monotonic())
        may_report = self._reporter and now < self._cancelled_at + PATIENCE_SECONDS
        if not (self.call.writes or may_report):
            self.interrupt(cancelled())

    def report(self, progress: Progress) -> Awaitable[None]:
        if progress.checkpoint is not None and self.call.effect == "transactional":
            raise ValueError(_COMMITS_AT_ONCE.format("have a checkpoint"))
        if not self.relay:
            return NO_WAIT
        if not self._reporter:
            stop, loop = partial(self.interrupt, _TAKEN), self.task.get_loop()
            with self.relay.lock:
                self._reporter = self._reporter or Reporter(
                    self.relay, self.call, loop, self._go_on_reporting, stop
                )
            self.announced = True
        return self._reporter.report(progress)

    def defer(self, seconds: float) -> None:
        if self.call.effect == "transactional":
            raise ValueError(_COMMITS_AT_ONCE.format("be deferred"))
        self._deferral = Deferred(seconds)

    async def step(self, tool: str, arguments: Any, undo: Undo | None, version: int | None) -> Any:
        raise TypeError(NO_WORKFLOW)

    async def sleep(self, seconds: float) -> None:
        raise TypeError(NO_WORKFLOW)

    def interrupt(self, why: Interruption) -> None:
        """Cancel a coroutine. A thread can only be waited for, wherever it was started."""
        if self._interruption is None:
            self._interruption, self.interrupted_at = why, time.monotonic()
            if self._cancellable:
                self.task.cancel()

    @property
    def interrupted(self) -> bool:
        return self._interruption is not None

    async def perform(
        self,
        ctx: Context,
        arguments: dict[str, Any],
        handle: ToolConnection,
        check: Callable[["Attempt"], Awaitable[Outcome | None]],
    ) -> Outcome:
        """Run the checks and the tool. `ctx.db` is for coroutines, and `handle` for threads."""
        self.ctx, self.arguments, self._handle = ctx, arguments, handle
        ctx._host = self
        now = time.monotonic()
        self.started_at = max(now, self.reservation.start_at)
        if not self.defers_timer:
            self.set_timer()
        hooks.install(self.task.get_loop())
        leftovers = self._leftovers = Leftovers()
        before = CURRENT.set(leftovers)
        try:
            outcome = await check(self) if self.tool.is_guarded and not self.is_question else None
            if outcome is None and self.started_at > now and self.started_at > time.monotonic():
                # After the checks, which spend no limit.
                await self._await(asyncio.sleep, self.started_at - time.monotonic())
                outcome = self.missed_start()
            if outcome is None and not self._interruption:
                self.invoked = True
                outcome = await self._work()
        except BaseException as error:
            outcome = await self._end(self._outcome_of(error), error)
        else:
            if self._interruption:
                outcome = await self._end(outcome or Unstarted(), None)
        self.defers_timer = False
        if self._timer:
            self._timer.cancel()
        ctx._host = self.relay = None  # or the two would keep each other in memory
        if self._reporter:
            self._reporter.close()
            self._reporter = None
        leftovers.close()
        CURRENT.reset(before)
        assert outcome
        return outcome

    async def _work(self) -> Outcome:
        tool, arguments = self.tool, self.arguments
        if tool.is_async and tool.has_async_body:  # as most are, so without `_run`'s cost
            returned = self._encode(await self._await(tool.invoke, self.ctx, arguments))
        else:
            returned = await self._run(
                lambda ctx: tool.invoke(ctx, arguments),
                self._encode,
                on_loop=tool.is_async,
                awaits=tool.has_async_body,
            )
        return self._deferral or returned  # also if it forgot to return what `defer` gave

    async def _end(self, outcome: Outcome, error: BaseException | None) -> Outcome:
        """A tool that was interrupted or has raised may have left work running."""
        if self._interruption:
            outcome = self._as_interrupted(self._interruption, outcome)
        if self._interruption or self.call.writes:
            await self._leftovers.wait(error, lambda: self.interrupted)
        return outcome

    def missed_start(self) -> Unstarted | None:
        """If it is too late for the time that a rate limit has given it."""
        now, reservation = time.monotonic(), self.reservation
        return Unstarted(late_by=now - reservation.start_at) if now > reservation.start_by else None

    def conclude(self, outcome: Outcome, rules: ToolRules) -> Transition:
        if isinstance(outcome, TryLater):
            outcome.was_probe = self.reservation.is_probe
        change = next_state(self.call, outcome, rules, random.random())
        change.approved, change.informed = self.approved, self.informed
        if self.invoked and isinstance(outcome, Refused):  # as a read that is cancelled midway
            change.attempts = self.call.attempts
        if self.checks and not isinstance(outcome, Unstarted):
            change.events = [("checked", ", ".join(self.checks)), *change.events]
        return change

    async def consult(self, function: Any) -> Any:
        """Call one of the tool's functions of (principal, arguments, ctx)."""
        self._go_on()
        try:
            return await self._run(
                lambda ctx: function(ctx.principal, self.arguments, ctx),
                _answer,
                on_loop=is_async(function),
                awaits=has_async_body(function),
            )
        except BaseExceptionGroup as group:
            errors = list(members(group))
            if error := as_one(group) or (all(map(is_outage, errors)) and errors[0]):
                raise error from group
            raise

    def _outcome_of(self, error: BaseException) -> Outcome:
        if self._cancelled_at < math.inf and any(type(e) is Cancelled for e in members(error)):
            return Stopped() if self.invoked else cancelled()
        with contextlib.suppress(Exception):  # a subclass may lack the fields
            is_group = isinstance(error, BaseExceptionGroup)
            said = as_one(error) if is_group else error
            if (
                is_group
                and isinstance(said, ToolError | TryAgain)
                and self._others_may_have_acted()
            ):
                return _in_doubt(said, trace(error))
            if isinstance(said, ToolError):
                return Refused(tool_error(said))
            if isinstance(said, TryAgain):
                after = None if said.after is None else max(0.0, float(bounded(said.after)))
                return TryLater(unicode(said.message), after, trace(error))
        # Its text was not written for the model, and may hold anything.
        kind = unicode(", ".join(dict.fromkeys(type(each).__name__ for each in members(error))))
        if self.invoked:
            return Failed(unicode(f"The tool failed ({kind})."), trace(error))
        return TryLater(unicode(f"A check before the tool failed ({kind})."), None, trace(error))

    def _others_may_have_acted(self) -> bool:
        """A task's error says that this task changed nothing. It can't speak for its siblings."""
        is_outside = self.call.effect not in ("read", "transactional")
        return self.invoked and is_outside and not self._leftovers.all_tasks_raised()

    @property
    def _silent_at(self) -> float:
        if not self.tool.heartbeat or self.is_question:
            return math.inf
        return (
            max(self.started_at, self._reporter.heard_at if self._reporter else 0)
            + self.tool.heartbeat
        )

    def _time_out(self) -> None:
        if self.started_at + self.tool.timeout <= time.monotonic():
            self.interrupt(Failed(f"The tool did not finish within {self.tool.timeout:g} s."))
        elif self._silent_at <= time.monotonic():
            self.interrupt(Failed(f"The tool reported no progress for {self.tool.heartbeat:g} s."))
        else:
            self.set_timer()

    def _as_interrupted(self, why: Interruption, late: Outcome) -> Outcome:
        if isinstance(why, Refused | Unstarted):
            return why
        if not self.invoked:
            return TryLater(why.message) if isinstance(why, Failed) else Unstarted()
        match late:
            case Returned(text, problem):
                seen = f"It then returned: {problem or unicode((text or b'').decode())}"
            case Refused(error):
                seen = f"It then raised {error.code}: {error.message}"
            case Failed(_, detail) | TryLater(_, _, detail) | Dead(_, _, detail):
                seen = detail
            case _:
                seen = ""
        return replace(why, detail=f"{why.message}\n{seen}")

    def _go_on(self) -> None:
        if self._interruption:
            raise asyncio.CancelledError

    def _go_on_reporting(self) -> None:
        self._go_on()
        if self._cancelled_at < math.inf:
            raise Cancelled

    def _encode(self, output: Any) -> Returned:
        """Within the attempt, since it runs the tool's generators and serializers."""
        if type(output) not in lazy.PLAIN and lazy.is_iterator(output):
            output = lazy.listed(output, self._go_on)
        text = encode_output(output)
        if text.problem.startswith(NOT_JSON):
            try:
                lazy.refuse_undone(output, list(layers(self.tool.function)))
            except TypeError as error:
                error.add_note(text.problem)
                raise
        return text

    async def _run(
        self,
        start: Callable[[Context], Any],
        finish: Callable[[Any], Any],
        *,
        on_loop: bool,
        awaits: bool,
    ) -> Any:
        """Run a function of the tool to its end, and give what `finish` makes of its value.

        `awaits` says that its body does. A decorator can make that differ from `on_loop`.
        """
        if on_loop and awaits:
            return finish(await self._await(start, self.ctx))
        handle: Any = self._handle
        given: list[Any] = []
        ctx, handle.serves_loops = replace(self.ctx, db=handle), awaits
        handle.given = given if on_loop else None
        if not on_loop:
            return await self._in_thread(lambda: start(ctx), finish)
        value = finish(await self._await(start, ctx))
        if any(inspect.getcoroutinestate(each) == inspect.CORO_CREATED for each in given):
            raise TypeError("a `def` used ctx.db on the event loop; make it an `async def`")
        return value

    async def _await(self, start: Callable[..., Any], *arguments: Any) -> Any:
        self._cancellable = True
        try:
            value, last = start(*arguments), None
            if type(value) is CoroutineType:
                value = await value
            while value is not last and lazy.is_pending(value):  # some give themselves if awaited
                last = value
                if isinstance(value, Future):
                    value = await asyncio.wrap_future(value)
                elif inspect.isawaitable(value):
                    value = await value
                else:
                    value = await lazy.listed_async(value, self._go_on)
            return value
        finally:
            self._cancellable = False
            while self.task.uncancel():
                pass

    async def _in_thread(self, start: Callable[[], Any], finish: Callable[[Any], Any]) -> Any:
        def run() -> tuple[Any, bool]:
            value = start()
            return (value, False) if lazy.is_pending(value) else (finish(value), True)

        context = contextvars.copy_context()
        future = asyncio.get_running_loop().run_in_executor(self._threads, context.run, _boxed, run)
        result, errors = await future
        if errors:
            raise errors.pop()  # out of its box, which its own traceback would hold in a cycle
        value, finished = result
        if finished:
            return value
        if self._interruption:
            if isinstance(value, Future):
                value.cancel()
            elif inspect.iscoroutine(value):
                value.close()
            raise asyncio.CancelledError
        return finish(await self._await(lambda: value))  # a lambda around an `async def`


def _answer(value: Any) -> Any:
    if type(value) not in lazy.PLAIN:
        lazy.refuse_undone(value)
    return value


def _in_doubt(said: ToolError | TryAgain, detail: str) -> Failed | Dead:
    why = unicode(f"{said.message} {_SIBLINGS}".strip())
    if isinstance(said, TryAgain):
        return Failed(why, detail)
    message = f"{why} They may have taken effect. Do not send it again: a person must check."
    unknown = Error(code="outcome_unknown", message=message)
    return Dead(unknown, may_have_applied=True, detail=detail, otherwise=Refused(tool_error(said)))


def _boxed(function: Callable[[], Any]) -> tuple[Any, list[BaseException]]:
    """A future can't carry every exception: StopIteration would leave it pending for ever."""
    try:
        return function(), []
    except BaseException as error:
        return None, [error]
