"""One attempt of a call on an MCP server, and what its answer proves."""

import contextlib
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from mcp import MCPError
from mcp.types import INVALID_PARAMS, CallToolResult, RequestParamsMeta, TextContent

from ...contracts.media import CONTENT
from ..context import Context
from ..errors import ToolError, TryAgain
from .http import watched
from .link import Link

log = logging.getLogger("toolrail")


class MCPToolFailed(Exception):
    """Servers report a refusal and a crash halfway through alike, so the write may have acted."""


@dataclass(frozen=True, kw_only=True)
class Forward:
    tool: str
    writes: bool
    timeout_seconds: float
    idempotency_argument: str | None
    is_refusal: Callable[[str], object] | None

    async def __call__(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        with watched() as traffic:
            try:
                return await self._call(ctx, arguments)
            except (MCPError, TryAgain, MCPToolFailed, ToolError) as error:
                if not traffic.is_refused:
                    raise
                message = f"The tool's server refused the request with HTTP {traffic.status}."
                raise TryAgain(message, after=traffic.retry_seconds) from error

    async def _call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        link: Link = ctx.deps
        if self.idempotency_argument:
            arguments = arguments | {self.idempotency_argument: ctx.idempotency_key}
        meta = cast(RequestParamsMeta, {"toolrail/id": ctx.idempotency_key} if self.writes else {})
        async with contextlib.AsyncExitStack() as stack:
            try:
                # Well within the time-out, which would leave the outcome unknown.
                client = await stack.enter_async_context(link.client(self.timeout_seconds / 2))
            except ConnectionError as error:
                log.warning("can't reach the MCP server of %s: %s", self.tool, error)
                raise TryAgain("The tool's server can't be reached.") from error
            try:
                result = await client.call_tool(self.tool, arguments, meta=meta)
            except MCPError as error:
                if error.code != INVALID_PARAMS:
                    raise
                raise self._failure(error.message) from error  # some say so of a bad output too
        if result.is_error:
            raise self._failure("\n".join(_texts(result)) or "The tool failed, and gave no reason.")
        return _output(result)

    def _failure(self, text: str) -> Exception:
        refused = self.is_refusal(text) if self.is_refusal else not self.writes
        if inspect.isawaitable(refused) or isinstance(refused, Iterator | AsyncIterator):
            raise TypeError("is_refusal must return its answer")  # these would count as true
        return ToolError("mcp_error", text) if refused else MCPToolFailed(text)


def _texts(result: CallToolResult) -> list[str]:
    return [block.text for block in result.content if isinstance(block, TextContent)]


def _output(result: CallToolResult) -> Any:
    texts, structured = _texts(result), result.structured_content
    if len(texts) == len(result.content):
        return "\n".join(texts) if structured is None else structured
    blocks = [b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content]
    if structured is None:
        return blocks
    return (structured if isinstance(structured, dict) else {"result": structured}) | {
        CONTENT: blocks
    }
