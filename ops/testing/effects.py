"""Checking that a write has the effect that it declares."""

import asyncio
import itertools
import types
import uuid
from collections.abc import Callable, Coroutine, Generator
from typing import Any
from unittest import mock

from ...contracts.messages import Result
from ...tools import Context, RetryPolicy
from ...tools.tool import Tool

MAX_CRASHES = 30  # in the middle of a tool; each is a call of its own

_ADVICE = {
    "transactional": "A transactional tool must write only through ctx.db.",
    "idempotent": "An idempotent tool must pass ctx.idempotency_key with each change.",
    "at_most_once": "",
}


class CrashedByTheTest(Exception):
    """To the worker it is like a crash: what the attempt did is not known."""


class _Crash:
    """Ends the first attempt of one call after so many waits, or else when it would return."""

    def __init__(self, tool: Tool, waits: int | None) -> None:
        self.id, self.waits, self.at_the_end = str(uuid.uuid4()), waits, False
        self._invoke, self._is_async = tool.invoke, tool.is_async

    def invoke(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        work = self._invoke(ctx, arguments)
        if (ctx.call_id, ctx.attempt) != (self.id, 1):
            return work
        if self._is_async:
            return self._cut(work)
        self.at_the_end = True
        raise CrashedByTheTest

    @types.coroutine
    def _cut(self, work: Coroutine[Any, Any, Any]) -> Generator[Any, None, None]:
        thrown: BaseException | None = None
        for waits in itertools.count():
            thrown = asyncio.CancelledError() if waits == self.waits else thrown
            try:
                waited_for = work.throw(thrown) if thrown else work.send(None)
            except StopIteration:
                self.at_the_end = True
                raise CrashedByTheTest from None
            try:
                thrown = yield waited_for
            except BaseException as error:
                thrown = error


def check_effect(
    tool: Tool, sender: Callable[[str], Callable[[], Result]], count: Callable[[], int]
) -> None:
    __tracebackhide__ = True
    name, effect = tool.spec.name, tool.spec.effect

    def check(id: str, what: Callable[[], str], *, crashed: bool) -> None:
        __tracebackhide__ = True
        send, before = sender(id), count()
        result, _ = send(), send()
        times, doubtful = count() - before, crashed and effect == "at_most_once"
        if result.error and not (doubtful and result.applied == "unknown"):
            failure = f"{result.error.code}: {result.error.message}"
            raise AssertionError(f"{name} {what()} ended as {failure}")
        if times not in ((0, 1) if doubtful else (1,)):
            advice = _ADVICE[effect] if crashed else "Is count= right?"
            raise AssertionError(f"{name} {what()} took effect {times} times. {advice}".strip())

    unhindered = {"autonomy": "auto", "dedupe": None, "breaker": None, "retry": RetryPolicy(base=0)}
    with mock.patch.dict(vars(tool), unhindered):
        check(str(uuid.uuid4()), lambda: "was sent twice, and", crashed=False)
        for waits in (*range(1, MAX_CRASHES + 1), None):
            crash = _Crash(tool, waits)

            def what(crash: _Crash = crash) -> str:
                where = "before it returned" if crash.at_the_end else f"at wait {crash.waits}"
                return f"crashed {where}, and"

            with mock.patch.object(tool, "invoke", crash.invoke):
                check(crash.id, what, crashed=True)
            if crash.at_the_end:
                return
