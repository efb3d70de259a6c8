"""The catalog as a Pydantic AI toolset. See docs/guides/use-pydantic-ai.md."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

from ..contracts.dialects import portable_schema
from .agent.model import ToolCall
from .bridge import CUT_OFF, WAIT_SECONDS, Bridge, Who, id_from, needs_extra, parsed
from .client import Client
from .cutoff import is_unfinished
from .order import Place

with needs_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.exceptions import ApprovalRequired, ToolFailed, UserError
    from pydantic_ai.messages import ModelResponse, RetryPromptPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.tools import ToolDefinition
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

__all__ = ["load_toolset"]


async def load_toolset(
    client: Client,
    *,
    principal: Who | Callable[[RunContext[Any]], Who] = None,
    tools: Collection[str] | None = None,
    wait: float = WAIT_SECONDS,
) -> AbstractToolset[Any]:
    """The catalog's tools as they are now, or those with a name or tag in `tools`."""
    return _Catalog(await Bridge.load(client, principal, tools, wait))


class _Catalog(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge[RunContext[Any]]) -> None:
        self._bridge = bridge
        self._entries = {entry.name: entry for entry in bridge.entries}
        self._schemas = {entry.name: portable_schema(entry) for entry in bridge.entries}

    @property
    def id(self) -> str:
        return "toolrail"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name,
                    description=entry.description,
                    parameters_json_schema=self._schemas[name],
                ),
                max_retries=ctx.max_retries,
                args_validator=_Unchecked(),
            )
            for name, entry in self._entries.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        response, part = _origin(ctx)
        if _is_cut_off(response):
            raise ToolFailed(CUT_OFF)
        # The response is in the saved history. The context's own run_id and run_step start anew.
        id = id_from(
            "pydantic-ai", response.run_id, response.timestamp.timestamp(), part.tool_call_id
        )
        as_written = isinstance(part.args, str) and parsed(part.args) == tool_args  # or by a hook
        entry, arguments = self._entries[name], part.args if as_written else tool_args
        call = self._bridge.call(entry, arguments, id, ctx.conversation_id, ctx)
        outcome = await self._bridge.send(entry, call, _place(ctx, response, part, name))
        if outcome.awaiting:
            raise ApprovalRequired(outcome.awaiting)
        if outcome.failed:
            raise ToolFailed(outcome.text)
        return outcome.text


def _origin(ctx: RunContext[Any]) -> tuple[ModelResponse, ToolCallPart]:
    response = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
    if response and response.run_id:
        for part in response.tool_calls:
            if part.tool_call_id == ctx.tool_call_id:
                return response, part
    raise UserError(
        "A toolrail call takes its id from the model's response, which this history lacks or "
        "has rebuilt. Resume from all_messages(), saved with ModelMessagesTypeAdapter."
    )


def _is_cut_off(response: ModelResponse) -> bool:
    *others, last = response.tool_calls
    return response.finish_reason == "length" or (bool(others) and is_unfinished(last.args))


def _place(ctx: RunContext[Any], response: ModelResponse, own: ToolCallPart, name: str) -> Place:
    since = itertools.takewhile(lambda each: each is not response, reversed(ctx.messages))
    answered = {
        part.tool_call_id
        for message in since
        for part in message.parts
        if isinstance(part, ToolReturnPart | RetryPromptPart)
    }
    prefix = own.tool_name.removesuffix(name) if own.tool_name.endswith(name) else ""
    calls = {
        position: ToolCall(part.tool_name.removeprefix(prefix), part.args)
        for position, part in enumerate(response.tool_calls)
        if part.tool_call_id not in answered
    }
    turn = id_from("pydantic-ai", response.run_id, response.timestamp.timestamp())
    return Place(turn, [response.tool_calls.index(own)], calls)


class _Unchecked:
    """The worker validates."""

    def validate_json(self, input: str | bytes | bytearray, **options: Any) -> Any:
        return parsed(input if isinstance(input, str) else input.decode())

    def validate_python(self, input: Any, **options: Any) -> Any:
        return input
