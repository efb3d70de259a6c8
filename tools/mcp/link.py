"""Reaching an MCP server. Whatever fails here has sent no call."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Tool

from .http import Endpoint

START_SECONDS = 60  # npx and uvx may have to download the server first
CLOSE_SECONDS = 10  # for a server to end a session that no call needs any more
HUNG_SECONDS = 10  # for a process to answer anything, once a call on it has timed out

Address = StdioServerParameters | Endpoint


class _Connection:
    """It has a task of its own, since the SDK's scopes must end in the task that began them."""

    def __init__(self, transport: contextlib.AbstractAsyncContextManager[Any]) -> None:
        self._client: Client | None = None
        self._failure = "it closed the connection"
        self._tried, self._unwanted = asyncio.Event(), asyncio.Event()
        self._incoming: Any = None
        self.calls = 0
        self.is_hung = False
        self._probe: asyncio.Task[None] | None = None
        self.task = asyncio.create_task(self._hold(transport))

    async def _hold(self, transport: contextlib.AbstractAsyncContextManager[Any]) -> None:
        try:
            async with asyncio.timeout(START_SECONDS) as limit, transport as streams:
                self._incoming, opened = streams[0], cast(Any, contextlib.nullcontext(streams))
                # A write that took effect must not fail because of its output.
                async with Client(opened, cache=None, validate_tool_results=False) as self._client:
                    limit.reschedule(None)
                    self._tried.set()
                    await self._unwanted.wait()
                    limit.reschedule(asyncio.get_running_loop().time() + CLOSE_SECONDS)
        except Exception as error:
            self._failure = _reason(error)
        finally:
            self._client = None
            self._tried.set()

    @property
    def exited(self) -> bool:
        """For a process. The SDK tells of its end only by failing a call, as if that was sent."""
        if not self._tried.is_set():
            return False
        return not (self._client and self._incoming.statistics().open_send_streams)

    async def client(self, seconds: float) -> Client:
        try:
            async with asyncio.timeout(seconds):
                await self._tried.wait()
        except TimeoutError:
            raise ConnectionError(f"it did not answer within {seconds:g} s") from None
        if self._client is None:
            raise ConnectionError(self._failure)
        return self._client

    def check(self) -> None:
        if self._client and not (self._probe and not self._probe.done()):
            self._probe = asyncio.create_task(self._check(self._client))

    async def _check(self, client: Client) -> None:
        try:
            async with asyncio.timeout(HUNG_SECONDS):
                with contextlib.suppress(Exception):  # an error is an answer too
                    await client.list_tools()
        except TimeoutError:
            self.is_hung = True
            self.close_if_useless()

    def close_if_useless(self) -> None:
        """Not while a call is on it, which may be what keeps it from answering."""
        if self.is_hung and not self.calls:
            self.close()

    def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        self._unwanted.set()
        if not self._tried.is_set() and not self.task.cancelling():
            self.task.cancel()


class Link:
    """Calls share one process, which is started anew when it has exited or hangs.

    Over HTTP each call has its own connection. Its handshake then finds a server that is down, and
    no call is sent into a session that a restart has ended.
    """

    def __init__(self, address: Address, http: httpx2.AsyncClient | None) -> None:
        self._address, self._http = address, http
        self._process: _Connection | None = None
        self._open: set[_Connection] = set()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[_Connection]:
        if isinstance(self._address, Endpoint):
            transport = streamable_http_client(
                self._address.url,
                http_client=self._http,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            )
            with contextlib.closing(self._connect(transport)) as connection:
                yield connection
            return
        if self._process and self._process.exited:
            self._process.close()
        if self._process is None or self._process.exited or self._process.is_hung:
            self._process = self._connect(stdio_client(self._address, sys.__stderr__ or sys.stderr))
        process = self._process
        process.calls += 1
        try:
            yield process
        except asyncio.CancelledError:  # its time is over
            process.check()
            raise
        finally:
            process.calls -= 1
            process.close_if_useless()

    def _connect(self, transport: contextlib.AbstractAsyncContextManager[Any]) -> _Connection:
        connection = _Connection(transport)
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    @contextlib.asynccontextmanager
    async def client(self, seconds: float) -> AsyncIterator[Client]:
        """Entering raises ConnectionError if the server is not ready in so many seconds."""
        with self._connection() as connection:
            yield await connection.client(seconds)

    async def aclose(self) -> None:
        for connection in self._open:
            connection.close()
        await asyncio.gather(*(each.task for each in self._open), return_exceptions=True)


@contextlib.asynccontextmanager
async def linked(address: Address) -> AsyncIterator[Link]:
    async with contextlib.AsyncExitStack() as stack:
        http = None
        if isinstance(address, Endpoint):
            http = await stack.enter_async_context(address.client())
        yield await stack.enter_async_context(contextlib.aclosing(Link(address, http)))


async def list_tools(address: Address) -> dict[str, Tool]:
    """Raises ConnectionError."""
    tools, cursors = dict[str, Tool](), list[str | None]([None])
    try:
        async with linked(address) as link, link.client(START_SECONDS) as client:
            async with asyncio.timeout(START_SECONDS):
                while True:
                    page = await client.list_tools(cursor=cursors[-1])
                    tools |= {tool.name: tool for tool in page.tools}
                    if page.next_cursor in cursors:  # an empty one is a cursor like any other
                        return tools
                    cursors.append(page.next_cursor)
    except Exception as error:
        raise ConnectionError(_reason(error)) from None


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
