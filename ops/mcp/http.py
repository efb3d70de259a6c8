"""Answering one streamable HTTP request."""

import contextlib
import json

from fastapi import Response
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from .digits import keep_digits
from .server import Handlers


class Exchange(Response):
    """Each has a server of its own, so there is no session to share or to take over."""

    def __init__(self, handlers: Handlers, asked: bytes) -> None:
        """`asked` is the request's body, read by the route so that the limit on bodies applies."""
        super().__init__()
        with contextlib.suppress(ValueError, RecursionError):
            asked = keep_digits(asked.decode()).encode()
            match json.loads(asked):
                case {
                    "method": "notifications/cancelled",
                    "params": {"requestId": int() | str() as id},
                }:
                    handlers.cancelled(id)
        self._unread: list[Message] = [{"type": "http.request", "body": asked}]
        self._manager = StreamableHTTPSessionManager(handlers.server(), stateless=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        async with self._manager.run():
            await self._manager.handle_request(scope, again, send)
