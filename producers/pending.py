"""A call that was sent, and the errors that leave its outcome open."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ..contracts.messages import Call, CatalogEntry, Notice, Result
from ..infra.errors import ToolrailError, Unreachable
from ..infra.holding import HOLDING, Holding

# The loop holds tasks weakly, and the inbox its calls, so nothing else may hold a task that waits.
_awaited: set[asyncio.Future[None]] = set()


class StillPending(ToolrailError, TimeoutError):
    """No result came in time. The call may still run: send its id again to hear of it."""

    def __init__(self, id: str) -> None:
        super().__init__(
            f"Call {id!r} has no result yet, and may still run. "
            "Send it again with the same id to get its result."
        )
        self.id = id


class SendFailed(Unreachable):
    """Kafka did not confirm a call. It may have been sent, so send the same id again."""

    def __init__(self, id: str, cause: BaseException) -> None:
        super().__init__(
            f"Kafka did not confirm call {id!r} ({cause!r}). It may have been sent, and may "
            "still run. Send it again with the same id."
        )
        self.id = id


class NotSent(ToolrailError):
    """A call can't be sent, so none of those that were given with it was sent either."""

    def __init__(self, result: Result) -> None:
        why = result.error.message if result.error else ""
        doubt = " An earlier send of this id may have run." * (result.applied == "unknown")
        super().__init__(f"Nothing was sent, because of call {result.id!r}. {why}{doubt}")
        self.id = result.id
        self.result = result


class Route(NamedTuple):
    """Where a call's record has gone, and so where its cancel must."""

    entry: CatalogEntry
    partition: int
    key: bytes
    cancel: Callable[["Pending"], Awaitable[None]]


class Pending:
    """A call that Kafka has acknowledged."""

    __slots__ = (
        "__weakref__",
        "_behind",
        "_informed",
        "_listeners",
        "_on_notice",
        "_principal",
        "_result",
        "_route",
        "_token",
        "_tool",
        "_unconfirmed",
        "id",
    )

    def __init__(self, call: Call, on_notice: Callable[[Notice], object] | None) -> None:
        self.id, self._tool = call.id, call.tool
        self._principal, self._on_notice = call.principal, on_notice
        self._route: Route | None = None
        self._token = ""  # of its reply
        self._informed = False
        self._behind: tuple[Holding, str] | None = None  # the tool that has sent it, and why
        self._unconfirmed: BaseException | None = None
        self._result: Result | None = None
        self._listeners: list[Callable[[], object] | asyncio.Future[None]] | None = []

    @property
    def _is_settled(self) -> bool:
        return self._listeners is None

    def _when_settled(self, listener: Callable[[], object]) -> None:
        if self._listeners is None:
            listener()
        else:
            self._listeners.append(listener)

    def _settle(self, result: Result | None) -> None:
        """None says that the client has closed, so that no result can come."""
        if self._listeners is None:
            return
        listeners, self._result, self._listeners = self._listeners, result, None
        for each in listeners:
            if callable(each):
                each()
            elif not each.done():
                each.set_result(None)

    def _fail(self, cause: BaseException) -> None:
        """Kafka did not confirm the call. A result that has come says that it had it even so."""
        self._unconfirmed = cause
        self._settle(None)

    async def cancel(self) -> None:
        """Return once Kafka has the cancel. The call's result says whether it came in time."""
        if self._route and self._result is None:
            await self._route.cancel(self)

    async def result(self, *, wait: float | None = None) -> Result:
        """Wait for the result. After `wait` seconds raise StillPending; you may wait again."""
        if (listeners := self._listeners) is not None:
            if self._behind and (tool := self._behind[0]) is HOLDING.get() and not tool.is_over:
                raise ToolrailError(f"Call {self.id!r} was sent, and will run. {self._behind[1]}")
            listeners.append(settled := asyncio.get_running_loop().create_future())
            _awaited.add(settled)
            try:
                await (settled if wait is None else asyncio.wait([settled], timeout=wait))
            finally:
                _awaited.discard(settled)
                listeners.remove(settled)
        if self._result is not None:
            return self._result
        if self._unconfirmed:
            raise SendFailed(self.id, self._unconfirmed) from self._unconfirmed
        raise StillPending(self.id)
