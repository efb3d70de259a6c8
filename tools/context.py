"""What a tool knows of the call that it runs."""

import asyncio
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, cast

from ..contracts.messages import Principal
from .checks import bounded, check_seconds
from .waiting import NO_WAIT, Deferral, Host, checked_progress
from .workflows import NO_WORKFLOW, Undo

if TYPE_CHECKING:
    from asyncpg import Connection, Record


@dataclass(slots=True, kw_only=True)
class Context:
    """Every field has a default, so that a test can call a tool with `Context()`."""

    call_id: str = ""
    attempt: int = 1
    """Counts from 1, and goes on after a replay."""
    principal: Principal | None = None
    deadline: datetime | None = None
    deps: Any = None
    """What the toolset's lifespan opened."""
    db: "Connection[Record]" = cast(Any, None)  # noqa: RUF009
    """On the toolset's database, or the ledger's. A transactional tool writes through it."""
    idempotency_key: str = ""
    """The same for every attempt of a call, and after a replay."""
    fencing_token: int = 0
    """Grows with every attempt on the key, so that a service can refuse a late request."""
    approved_successes: int = 0
    """For an autonomy function: the principal's approved calls of this tool that have succeeded
    since the last denial."""
    completion_token: str = field(default="", repr=False)
    """Lets `client.complete` end this call. Keep it as you would a password."""
    checkpoint: Any = None
    """The last that an earlier attempt gave to `progress`."""
    _host: Host | None = field(default=None, repr=False, compare=False)

    def defer(self, timeout: float = 3600) -> Any:
        """Return this. The call keeps its keys until it is completed, or `timeout` has passed."""
        check_seconds("timeout", timeout)
        if self._host:
            self._host.defer(bounded(timeout))
        return Deferral(timeout)

    def progress(
        self,
        done: float | None = None,
        total: float | None = None,
        message: str = "",
        *,
        checkpoint: Any = None,
    ) -> Awaitable[None]:
        """Tell the sender, and store the checkpoint. Raises Cancelled if the call is.

        Await it. In a `def` tool it blocks instead.
        """
        progress = checked_progress(done, total, message, checkpoint)
        return self._host.report(progress) if self._host else NO_WAIT

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        undo: Undo | None = None,
        tool_version: int | None = None,
    ) -> Any:
        """In a workflow: run a step and return its output, or raise CallFailed."""
        if not self._host:
            await _no_workflow()
        return await self._host.step(tool, arguments, undo, tool_version)

    async def sleep(self, seconds: float | timedelta) -> None:
        """In a workflow: wait, with its keys and with no worker."""
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        check_seconds("a sleep", seconds, zero=True)
        if not self._host:
            await _no_workflow()
        await self._host.sleep(bounded(seconds))


async def _no_workflow() -> NoReturn:
    await asyncio.sleep(0)  # or a loop that outlives its attempt would never let others run
    raise TypeError(NO_WORKFLOW)
