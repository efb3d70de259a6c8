"""A call that was sent, and the errors that leave its outcome open."""

import asyncio
from collections.abc import Callable

from ..contracts.messages import Notice, Result
from ..infra.errors import ToolrailError, Unreachable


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


class Pending:
    """A call that Kafka has acknowledged."""

    __slots__ = ("__weakref__", "_answer", "_informed", "_on_notice", "id")

    def __init__(self, id: str, on_notice: Callable[[Notice], object] | None) -> None:
        self.id = id
        self._on_notice = on_notice
        self._informed = False
        self._answer: asyncio.Future[Result | None] = asyncio.get_running_loop().create_future()

    def _settle(self, result: Result | None) -> None:
        """None says that the client has closed, so that no result can come."""
        if not self._answer.done():
            self._answer.set_result(result)

    async def result(self, *, wait: float | None = None) -> Result:
        """Wait for the result. After `wait` seconds raise StillPending; you may wait again."""
        if wait is None:
            await asyncio.shield(self._answer)
        elif not self._answer.done():
            await asyncio.wait([self._answer], timeout=wait)
        if not self._answer.done() or (result := self._answer.result()) is None:
            raise StillPending(self.id)
        return result
