"""A worker and a client, for a test that is a plain function."""

from collections.abc import Callable, Mapping
from typing import Any

import asyncpg
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from ...contracts.messages import Principal, Result
from ...producers import BlockingClient
from ...tools import Toolset
from ...workers import Worker
from ..admin import Admin, NotFound
from .effects import check_effect
from .sandbox import Sandbox

WAIT_SECONDS = 60


class Rig:
    def __init__(self, sandbox: Sandbox, toolset: Toolset, settings: dict[str, Any]) -> None:
        self._sandbox, self._toolset = sandbox, toolset
        sandbox.enter(Worker(toolset, **{"drain_seconds": 1} | settings))
        self._admin = sandbox.enter(Admin())
        self.client = sandbox.undo.enter_context(BlockingClient())

    def call(
        self, tool: str, arguments: Mapping[str, Any] | str | None = None, **options: Any
    ) -> Result:
        """As the client's, but a test that gets no result fails instead of hanging."""
        options.setdefault("wait", WAIT_SECONDS)
        return self.client.call(tool, arguments, **options)

    def sql(self, query: str, *values: Any) -> list[asyncpg.Record]:
        """Run one statement in the database that `ctx.db` uses."""

        async def fetch() -> list[asyncpg.Record]:
            db = await asyncpg.connect(self._sandbox.postgres, command_timeout=WAIT_SECONDS)
            try:
                return await db.fetch(query, *values)
            finally:
                await db.close()

        return self._sandbox.run(fetch())

    def approve(self, id: str) -> None:
        """Once the call awaits it."""
        self._decide(self._admin.approve, id)

    def deny(self, id: str) -> None:
        """Once the call awaits approval."""
        self._decide(self._admin.deny, id)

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
        if found is None or found.spec.effect == "read":
            raise ValueError(f"{tool!r} is no write of the toolset {self._toolset.name!r}")

        def sender(id: str) -> Callable[[], Result]:
            given = arguments() if callable(arguments) else arguments
            return lambda: self.call(tool, given, id=id, principal=principal)

        check_effect(found, sender, count)

    def _decide(self, decision: Callable[..., Any], id: str) -> None:
        patiently = Retrying(
            retry=retry_if_exception_type(NotFound),
            wait=wait_fixed(0.02),
            stop=stop_after_delay(WAIT_SECONDS),
            reraise=True,
        )
        patiently(lambda: self._sandbox.run(decision(id, by="pytest")))
