"""What happens around each handler: a record is tried until it is handled, or is set aside."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from faststream import BaseMiddleware, StreamMessage
from faststream.exceptions import RejectMessage
from faststream.message import AckStatus

from ...infra.errors import ToolrailError
from .link import Link

PAUSE_SECONDS = 1  # before a record is read again, which FastStream would do at once

Message = StreamMessage[Any]
Handle = Callable[[Message], Awaitable[Any]]


class Unreadable(Exception):
    """Reading the record again would not help."""


class Handling:
    def __init__(self, link: Link, handler: Callable[..., Any]) -> None:
        self._link = link
        self._handler = inspect.unwrap(getattr(handler, "_declared_call", handler))

    async def handle(self, message: Message, call: Handle) -> None:
        try:
            await self._handle(message, call)
        except Unreadable as why:
            await self._link.set_aside(message.raw_message, str(why))

    async def _handle(self, message: Message, call: Handle) -> None:
        raise NotImplementedError

    async def _decoded(self, message: Message) -> Any:
        try:
            return await message.decode()
        except OSError:  # as from a schema registry
            raise
        except Exception as error:
            raise Unreadable(f"It can't be decoded ({type(error).__name__}).") from None

    async def _called(self, message: Message, call: Handle) -> Any:
        try:
            return await call(message)
        except RejectMessage:
            raise Unreadable("Its handler has rejected it.") from None
        except (ValueError, RecursionError) as error:
            if not _is_about_arguments(error):
                raise
            raise Unreadable(f"It does not fit its handler's types: {_fields(error)}.") from None


class Middleware(BaseMiddleware[Any, Any]):
    def __init__(self, handlings: Mapping[object, Handling], *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._handlings = handlings

    async def consume_scope(self, call_next: Handle, msg: Message) -> Any:
        subscriber, is_read_again = self.context.get_local("handler_"), True
        if not (handling := self._handlings.get(subscriber)):
            return await call_next(msg)
        try:
            check_publishers(subscriber)
            await handling.handle(msg, call_next)
            is_read_again = msg.committed is AckStatus.NACKED
        finally:
            if is_read_again and handling._link.is_open:
                await asyncio.sleep(PAUSE_SECONDS)
        return None


def check_publishers(subscriber: Any) -> None:
    """FastStream would run them for every record, and after its commit."""
    if any(each.handler._publishers for each in subscriber.calls):
        raise ToolrailError(
            f"{subscriber.calls.name} is decorated with a publisher. Await its `publish` inside "
            "the handler instead."
        )


def _is_about_arguments(error: BaseException) -> bool:
    """Whether FastStream raised it for the record, and no handler, dependency or return value."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames[::-1])
    raiser = next(each for each in packages if each not in ("pydantic", "contextlib"))
    is_returned = any(frame.f_code.co_name == "response" for frame in frames)
    return raiser in ("faststream", "fast_depends") and not is_returned


def _fields(error: BaseException) -> str:
    """Without their values, since this is logged."""
    errors: list[Any] = getattr(getattr(error, "original_error", error), "errors", list)()
    named = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors[:5])
    return "; ".join(named) or type(error).__name__
