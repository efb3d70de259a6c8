"""What happens around each handler: a record is tried until it is handled, or is set aside."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from faststream import BaseMiddleware, StreamMessage
from faststream.exceptions import NackMessage, RejectMessage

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
            codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
            if getattr(self._handler, "__code__", None) in codes:
                raise
            raise Unreadable(f"It does not fit its handler's types: {_fields(error)}.") from None


class Middleware(BaseMiddleware[Any, Any]):
    def __init__(self, handlings: Mapping[object, Handling], *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._handlings = handlings

    async def consume_scope(self, call_next: Handle, msg: Message) -> Any:
        if not (handling := self._handlings.get(self.context.get_local("handler_"))):
            return await call_next(msg)
        try:
            return await handling.handle(msg, call_next)
        except (Exception, NackMessage):
            await asyncio.sleep(PAUSE_SECONDS if handling._link.is_open else 0)
            raise


def _fields(error: BaseException) -> str:
    """Without their values, since this is logged."""
    errors: list[Any] = getattr(getattr(error, "original_error", error), "errors", list)()
    named = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors[:5])
    return "; ".join(named) or type(error).__name__
