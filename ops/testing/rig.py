"""A worker and a client, for a test that is a plain function."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar
from unittest import mock

import asyncpg
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from ...contracts.messages import Principal, Result
from ...contracts.tokens import Token
from ...producers import BlockingClient
from ...tools import ToolError, Toolset
from ...workers import Worker
from ..admin import Admin, NotFound
from .clock import Clock
from .effects import check_effect
from .sandbox import Sandbox

T = TypeVar("T")

WAIT_SECONDS = 60


class Rig:
    def __init__(self, sandbox: Sandbox, toolset: Toolset, settings: dict[str, Any]) -> None:
        self._sandbox, self._toolset = sandbox, toolset
        # Unless the test names one, its own database is the test's too, and never production.
        database = settings.pop("database", None) if toolset.database else None
        self._database = database or sandbox.postgres
        with mock.patch.object(toolset, "database", toolset.database and self._database):
            self._worker = sandbox.enter(Worker(toolset, **{"drain_seconds": 1} | settings))
        self._admin = sandbox.enter(Admin())
        self.client = sandbox.undo.enter_context(BlockingClient())
        self._clock = Clock(self._admin, toolset.name)

    def call(
        self, tool: str, arguments: Mapping[str, Any] | str | None = None, **options: Any
    ) -> Result:
        """As the client's, but a test that gets no result fails instead of hanging."""
        options.setdefault("wait", WAIT_SECONDS)
        return self.client.call(tool, arguments, **options)

    def sql(self, query: str, *values: Any) -> list[asyncpg.Record]:
        """Run one statement in the database that `ctx.db` uses."""

        async def fetch() -> list[asyncpg.Record]:
            db = await asyncpg.connect(self._database, command_timeout=WAIT_SECONDS)
            try:
                return await db.fetch(query, *values)
            finally:
                await db.close()

        return self._sandbox.run(fetch())

    def approve(self, id: str) -> None:
        """Once the call awaits it."""
        self._patiently(lambda: self._admin.approve(id, by="pytest"))

    def deny(self, id: str) -> None:
        """Once the call awaits approval."""
        self._patiently(lambda: self._admin.deny(id, by="pytest"))

    def complete(
        self, id: str, output: Any = None, *, error: Mapping[str, Any] | None = None
    ) -> Result:
        """As its provider would, once the call is deferred or a dead letter."""
        token = self._patiently(lambda: self._token_of(id))
        return self.client.complete(token, output=output, error=error, wait=WAIT_SECONDS)

    def advance(self, span: float | timedelta) -> None:
        """Move the clock on, for delays, deferrals, backoffs and schedules, and let them act."""
        seconds = span.total_seconds() if isinstance(span, timedelta) else span
        if not seconds >= 0:
            raise ValueError("the clock only moves forward")
        try:
            self._sandbox.run(asyncio.wait_for(self._clock.advance(seconds), WAIT_SECONDS))
        except TimeoutError:
            raise AssertionError("The clock can't move while a call is still running.") from None

    def fail(self, tool: str, error: BaseException | None = None, *, times: int = 1) -> None:
        """Make the next attempts of a tool raise, before its code runs: by default a ToolError."""
        versions = [each for (name, _), each in self._toolset.versions.items() if name == tool]
        if not versions:
            raise ValueError(f"{tool!r} is no tool of the toolset {self._toolset.name!r}")
        left = iter(range(times))

        def invoke(real: Callable[..., Any], *arguments: Any) -> Any:
            if next(left, None) is not None:
                raise error or ToolError("failed_by_test", f"The test made {tool} fail.")
            return real(*arguments)

        for each in versions:
            failing = mock.patch.object(each, "invoke", partial(invoke, each.invoke))
            self._sandbox.undo.enter_context(failing)

    def check_effect(
        self,
        tool: str,
        arguments: Mapping[str, Any] | Callable[[], Mapping[str, Any]],
        *,
        count: Callable[[], int],
        principal: Principal | Mapping[str, Any] | None = None,
    ) -> None:
        """Send a write twice, then crash it at each of its waits, and see that it acts once.

        `count` gives how often it has taken effect so far.
        """
        __tracebackhide__ = True
        found = self._toolset.tools.get(tool)
        if found is None or found.spec.effect in ("read", "workflow"):
            raise ValueError(f"{tool!r} is no write of the toolset {self._toolset.name!r}")

        def sender(id: str) -> Callable[[], Result]:
            given = arguments() if callable(arguments) else arguments
            return lambda: self.call(tool, given, id=id, principal=principal)

        check_effect(found, sender, count)

    def _db_use(self) -> list[tuple[str, bool]]:
        seen = list(self._worker._parts.loop.runner.transactions.uses.seen)
        return [(use.tool, use.has_used_db) for use in seen]

    async def _token_of(self, id: str) -> str:
        admin, name = self._admin, self._toolset.name
        row = await admin._find(id, name, None, ("deferred", "dead", "held", "done"))
        [(secret,)] = await admin._fetch(admin._ledger.sql.token_secret)
        return Token(name, row["partition"] or 0, row["call_hash"]).signed(secret)

    def _patiently(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        patiently = Retrying(
            retry=retry_if_exception_type(NotFound),
            wait=wait_fixed(0.02),
            stop=stop_after_delay(WAIT_SECONDS),
            reraise=True,
        )
        return patiently(lambda: self._sandbox.run(work()))
