"""One attempt of a call on an MCP server, and what its answer proves."""

import contextlib
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from mcp import MCPError
from mcp.types import INVALID_PARAMS, CallToolResult, RequestParamsMeta, TextContent

from ..context import Context
from ..errors import ToolError, TryAgain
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
    if result.structured_content is not None:
        return result.structured_content
    if len(texts := _texts(result)) == len(result.content):
        return "\n".join(texts)
    return [
        each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.content
    ]
