"""Serving one MCP client on stdin and stdout."""

import asyncio
import sys
from collections.abc import AsyncIterator

import anyio
from mcp import types
from mcp.server import NotificationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from ...contracts.messages import Principal
from ...producers import Client
from .digits import keep_digits
from .server import Handlers, Request


class _Handlers(Handlers):
    """Before the protocol of 2026, a client hears of changes without asking."""

    telling: asyncio.Task[None] | None = None

    async def list_tools(self, request: Request, params: object) -> types.ListToolsResult:
        listed = await super().list_tools(request, params)
        if request.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS and not self.telling:
            changes, session = self.changes(self.offered()), request.session
            self.telling = asyncio.create_task(_tell(changes, session))
        return listed


class _Lines(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        return keep_digits(await super().readline())


async def _tell(changes: AsyncIterator[None], session: ServerSession) -> None:
    async for _ in changes:
        await session.send_tool_list_changed()


async def serve(principal: Principal | None, wait_seconds: float) -> None:
    """Until stdin ends."""
    stdin = _Lines(open(sys.stdin.fileno(), encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
    async with Client() as client, stdio_server(stdin) as (read, write):
        closing = asyncio.Event()
        handlers = _Handlers(lambda: client, principal, wait_seconds=wait_seconds, closing=closing)
        server, changing = handlers.server(), NotificationOptions(tools_changed=True)
        await server.run(read, write, server.create_initialization_options(changing))
        closing.set()
