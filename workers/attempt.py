"""One attempt: the tool's own code, and whatever it does, as an outcome."""

import asyncio
import contextlib
import contextvars
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from ..tools import Context, ToolError, TryAgain
from ..tools.checks import bounded
from ..tools.tool import Tool, is_async
from .endings import Ending, conclude
from .entry import Entry
from .handle import Handle
from .limits import Grant
from .outcomes import Busy, Failed, Interrupted, Outcome, Refused, Returned, Unstarted
from .output import encode_output, tool_error, trace, unicode


class Attempt:
    """It is over only when its code has stopped, however long after an interruption that is."""

    def __init__(
        self, entry: Entry, tool: Tool, grant: Grant, term: int | None, threads: Executor
    ) -> None:
        self.entry, self.tool, self.grant, self.term = entry, tool, grant, term
        self.token = entry.token
        self.started_at = self.interrupted_at = math.inf
        self.announced = False
        self.task: asyncio.Task[None]
        self._threads = threads
        self._interruption: Failed | Interrupted | Refused | None = None
        self._cancellable = False
        self.invoked = False
        self.checks: list[str] = []  # those that it passed, for the audit
        self.approved = False
        self.informed: str | None = None

    def interrupt(self, why: Failed | Interrupted | Refused) -> None:
        """Cancel a coroutine. A thread can only be waited for."""
        if self._interruption is None:
            self._interruption, self.interrupted_at = why, time.monotonic()
            if self._cancellable:
                self.task.cancel()

    @property
    def interrupted(self) -> bool:
        return self._interruption is not None

    async def call(
        self,
        ctx: Context,
        arguments: dict[str, Any],
        handle: Handle,
        guard: Callable[["Attempt"], Awaitable[Outcome | None]],
    ) -> Outcome:
        """Run the guards and the tool. `ctx.db` is for coroutines, and `handle` for threads."""
        self.ctx, self.arguments, self._handle = ctx, arguments, handle
        self.started_at = time.monotonic()
        timer = asyncio.get_running_loop().call_later(self.tool.timeout, self._time_out)
        outcome: Outcome | None = None
        try:
            if self.tool.is_guarded:
                outcome = await guard(self)
            if outcome is None and not self._interruption:
                self.invoked = True
                if self.tool.is_async:
                    output = await self._await(lambda: self.tool.invoke(ctx, arguments))
                else:
                    output = await self._in_thread(self.tool.invoke, self._for_thread(), arguments)
                outcome = Returned(output)
        except BaseException as error:
            outcome = self._outcome_of(error)
        timer.cancel()
        if self._interruption:
            return self._as_interrupted(self._interruption, outcome)
        assert outcome
        return outcome

    def conclude(self, outcome: Outcome) -> Ending:
        ending = conclude(self.entry, outcome, self.tool, probe=self.grant.probe)
        ending.witnessed, ending.approved, ending.informed = True, self.approved, self.informed
        if self.checks and not isinstance(outcome, Unstarted):
            ending.events.insert(0, ("checked", ", ".join(self.checks)))
        return ending

    async def consult(self, function: Any) -> Any:
        """Call one of the tool's functions of (principal, arguments, ctx)."""
        if self._interruption:
            raise asyncio.CancelledError
        principal, arguments = self.ctx.principal, self.arguments
        if is_async(function):
            return await self._await(lambda: function(principal, arguments, self.ctx))
        return await self._in_thread(function, principal, arguments, self._for_thread())

    def _outcome_of(self, error: BaseException) -> Outcome:
        with contextlib.suppress(Exception):  # a subclass may lack the fields
            if isinstance(error, ToolError):
                return Refused(tool_error(error))
            if isinstance(error, TryAgain):
                after = None if error.after is None else max(0.0, float(bounded(error.after)))
                return Busy(unicode(error.message), after, trace(error))
        # Its text was not written for the model, and may hold anything.
        kind = unicode(type(error).__name__)
        if self.invoked:
            return Failed(f"The tool failed ({kind}).", trace(error))
        return Busy(f"A check before the tool failed ({kind}).", None, trace(error))

    def _for_thread(self) -> Context:
        return replace(self.ctx, db=self._handle)  # type: ignore[arg-type]

    def _time_out(self) -> None:
        self.interrupt(Failed(f"The tool did not finish within {self.tool.timeout:g} s."))

    def _as_interrupted(self, why: Failed | Interrupted | Refused, late: Outcome | None) -> Outcome:
        if isinstance(why, Refused):
            return why
        if not self.invoked:
            return Busy(why.message) if isinstance(why, Failed) else Unstarted()
        match late:
            case Returned(output):
                text, problem = encode_output(output)
                seen = f"It then returned: {problem or unicode((text or b'').decode())}"
            case Refused(error):
                seen = f"It then raised {error.code}: {error.message}"
            case Failed(_, detail) | Busy(_, _, detail):
                seen = detail
            case _:
                seen = ""
        return replace(why, detail=f"{why.message}\n{seen}")

    async def _await(self, start: Callable[[], Any]) -> Any:
        self._cancellable = True
        try:
            result = start()
            return await result if inspect.isawaitable(result) else result
        finally:
            self._cancellable = False
            while self.task.uncancel():
                pass

    async def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        context = contextvars.copy_context()
        future = asyncio.get_running_loop().run_in_executor(
            self._threads, context.run, _boxed, function, arguments
        )
        result, errors = await future
        if errors:
            raise errors.pop()  # out of its box, which its own traceback would hold in a cycle
        if not inspect.isawaitable(result):
            return result
        if self._interruption:
            with contextlib.suppress(AttributeError):
                result.close()  # type: ignore[attr-defined]
            raise asyncio.CancelledError
        return await self._await(lambda: result)  # a lambda around an `async def`


def _boxed(
    function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, list[BaseException]]:
    """A future can't carry every exception: StopIteration would leave it pending for ever."""
    try:
        return function(*arguments), []
    except BaseException as error:
        return None, [error]
