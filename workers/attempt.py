"""One attempt: the tool's own code, and whatever it does, as an outcome."""

import asyncio
import contextlib
import contextvars
import inspect
import math
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from ..infra.ledger import DB_ERRORS
from ..tools import Context, ToolError, TryAgain
from ..tools.tool import Tool, is_async
from .entry import Entry
from .handle import Handle, is_outage
from .limits import Grant
from .outcomes import Busy, Failed, Interrupted, Outcome, Refused, Returned, refused
from .output import encode_output, tool_error, trace, unicode

_FORBIDDEN = "This call is not allowed for this principal. Nothing was run."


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
        self._interruption: Failed | Interrupted | None = None
        self._cancellable = False
        self._authorized = False

    def interrupt(self, why: Failed | Interrupted) -> None:
        """Cancel a coroutine. A thread can only be waited for."""
        if self._interruption is None:
            self._interruption, self.interrupted_at = why, time.monotonic()
            if self._cancellable:
                self.task.cancel()

    @property
    def interrupted(self) -> bool:
        return self._interruption is not None

    async def call(self, ctx: Context, arguments: dict[str, Any], handle: Handle) -> Outcome:
        """Authorize and run the tool. `ctx.db` is for coroutines, and `handle` for threads."""
        self.started_at = time.monotonic()
        timer = asyncio.get_running_loop().call_later(self.tool.timeout, self._time_out)
        outcome: Outcome | None = None
        try:
            if self.tool.authorize:
                outcome = await self._authorize(ctx, arguments, handle)
            if outcome is None and not self._interruption:
                self._authorized = True
                if self.tool.is_async:
                    output = await self._await(lambda: self.tool.invoke(ctx, arguments))
                else:
                    output = await self._in_thread(self.tool.invoke, _with(ctx, handle), arguments)
                outcome = Returned(output)
        except ToolError as error:
            outcome = Refused(tool_error(error))
        except TryAgain as error:
            outcome = Busy(unicode(error.message), error.after, trace(error))
        except BaseException as error:
            # Its text was not written for the model, and may hold anything.
            outcome = Failed(f"The tool failed ({unicode(type(error).__name__)}).", trace(error))
        timer.cancel()
        if self._interruption:
            return self._as_interrupted(self._interruption, outcome)
        assert outcome
        return outcome

    def _time_out(self) -> None:
        self.interrupt(Failed(f"The tool did not finish within {self.tool.timeout:g} s."))

    def _as_interrupted(self, why: Failed | Interrupted, late: Outcome | None) -> Outcome:
        if not self._authorized:
            return Busy(why.message)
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

    async def _authorize(
        self, ctx: Context, arguments: dict[str, Any], handle: Handle
    ) -> Outcome | None:
        """Fails closed. Only a check that could not be made is tried again."""
        check, principal = self.tool.authorize, ctx.principal
        assert check
        try:
            if is_async(check):
                verdict = await self._await(lambda: check(principal, arguments, ctx))
            else:
                verdict = await self._in_thread(check, principal, arguments, _with(ctx, handle))
        except TryAgain:
            raise
        except BaseException as error:
            if isinstance(error, DB_ERRORS) and is_outage(error):
                return Busy("The call could not be authorized just now.", None, trace(error))
            return refused("forbidden", _FORBIDDEN, trace(error))
        if verdict is True:
            return None
        detail = f"authorize gave a {type(verdict).__name__}, not True." if verdict else ""
        return refused("forbidden", _FORBIDDEN, detail)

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
        result, error = await future
        if error:
            raise error
        if not inspect.isawaitable(result):
            return result
        if self._interruption:
            with contextlib.suppress(AttributeError):
                result.close()  # type: ignore[attr-defined]
            raise asyncio.CancelledError
        return await self._await(lambda: result)  # a lambda around an `async def`


def _boxed(
    function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, BaseException | None]:
    """A future can't carry every exception: StopIteration would leave it pending for ever."""
    try:
        return function(*arguments), None
    except BaseException as error:
        return None, error


def _with(ctx: Context, handle: Any) -> Context:
    return replace(ctx, db=handle)
