"""An attempt of a workflow. flows/ has what it does with its steps."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ...contracts.results import unicode
from ...tools import Context, ToolError, TryAgain
from ...tools.checks import bounded
from ...tools.waiting import NO_WAIT, Progress
from ...tools.workflows import Undo
from ..core.outcomes import Outcome, Refused, TryLater, expired, refused
from ..flows.flow import Flow
from ..flows.journal import Journal
from ..flows.ports import Leave, Past
from ..flows.post import Line, Post
from ..flows.steps import Steps
from .attempt import Attempt
from .connection import ToolConnection
from .groups import members
from .output import tool_error, trace

_IN_A_STEP = "a workflow can't {}; let one of its steps do that"


class WorkflowAttempt(Attempt):
    post: Post
    _flow: Flow | None = None

    async def perform(
        self,
        ctx: Context,
        arguments: dict[str, Any],
        handle: ToolConnection,
        check: Callable[[Attempt], Awaitable[Outcome | None]],
    ) -> Outcome:
        """Once it has a step it is checked no more, since it must be able to finish or to undo."""
        journal, ctx.checkpoint = Journal.model_validate(ctx.checkpoint or {}), None
        ctx.completion_token, line = "", Line(self.post, self.call)
        self._line = line
        try:
            past = await line.past(journal) if self.call.is_under_way else Past()
        except Leave as leave:
            return leave.outcome
        has_begun = self.call.may_have_applied = bool(journal.steps or past.digests)
        if not has_begun and ctx.deadline and ctx.deadline.timestamp() < time.time():
            return expired()
        self._flow = Flow(Steps(line, journal, past, self.tool.timeout / 2), self.call.revision)
        try:
            return await super().perform(ctx, arguments, handle, _none if has_begun else check)
        finally:
            self._flow = None

    def wake(self, id: str) -> bool:
        """Say whether it will look at that step."""
        return bool(self._flow and self._flow.steps.wake(self._line.name_of(id)))

    def cancel(self) -> None:
        if self._flow:
            self._flow.steps.cancel()

    async def step(self, tool: str, arguments: Any, undo: Undo | None, version: int | None) -> Any:
        assert self._flow
        return await self._flow.function.call(tool, arguments, undo, version)

    async def sleep(self, seconds: float) -> None:
        assert self._flow
        await self._flow.function.sleep(seconds)

    def report(self, progress: Progress) -> Awaitable[None]:
        if progress.checkpoint is not None:
            raise ValueError(_IN_A_STEP.format("have a checkpoint"))
        if self.relay:
            self.relay.send(self.call, progress, False)
        return NO_WAIT

    def defer(self, seconds: float) -> None:
        raise ValueError(_IN_A_STEP.format("be deferred"))

    async def _work(self) -> Outcome:
        assert self._flow
        outcome: Outcome = await self._await(self._flow.run, self._function)
        return outcome

    async def _function(self) -> Outcome:
        try:
            return self._encode(await self.tool.invoke(self.ctx, self.arguments))
        except BaseException as error:
            return self._failure(error)

    def _failure(self, error: BaseException) -> Outcome:
        errors = list(members(error))
        for each in errors:
            if isinstance(each, ToolError):
                return Refused(tool_error(each))
        first = errors[0]
        if isinstance(first, TryAgain) and self.call.failures + 1 < self.tool.retry.attempts:
            after = None if first.after is None else bounded(first.after)
            return TryLater(unicode(first.message), after, trace(error))
        # As of any tool, the text was not written for the model.
        message = unicode(f"The workflow failed ({type(first).__name__}).")
        is_stopped = isinstance(first, asyncio.CancelledError)
        return refused("workflow_failed", message, "" if is_stopped else trace(error))


async def _none(attempt: Attempt) -> None:
    return None
