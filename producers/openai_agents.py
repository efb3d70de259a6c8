"""The catalog as tools of the OpenAI Agents SDK. See docs/guides/use-openai-agents.md.

The SDK can pause only before a tool runs, and only a worker knows whether a call must wait. So a
call is sent when the SDK asks whether it needs approval, and running the tool collects the outcome.
"""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from ..contracts.aliases import with_real_names
from ..contracts.dialects import portable_schema
from ..contracts.messages import Call, CatalogEntry
from .bridge import WAIT_SECONDS, Bridge, Outcome, Who, id_from, needs_extra, parsed
from .client import Client
from .order import Place, announce

with needs_extra("openai-agents"):
    from agents import FunctionTool, RunContextWrapper, Tool, ToolApprovalItem, get_current_span
    from agents.tool_context import ToolContext

__all__ = ["call_id", "load_tools"]

_MAX_KEPT = 256  # outcomes that a cancelled run may never collect; the others are asked for again


async def load_tools(
    client: Client,
    *,
    run_id: Callable[[RunContextWrapper[Any]], str],
    principal: Who | Callable[[RunContextWrapper[Any]], Who] = None,
    tools: Collection[str] | None = None,
    wait: float = WAIT_SECONDS,
) -> list[Tool]:
    """The catalog's tools as they are now, or those with a name or tag in `tools`.

    `run_id` gives an id that is new for each user request, and the same when that is resumed.
    """
    if not callable(run_id):
        raise TypeError("run_id must be a function of the run's context: each run needs its own")
    bridge: Bridge[RunContextWrapper[Any]] = await Bridge.load(client, principal, tools, wait)
    # The SDK cancels a turn when an input guardrail, which runs beside it, trips.
    bridge = replace(bridge, cancels=True)
    return [_tool(client, bridge, entry, run_id) for entry in bridge.entries]


def call_id(interruption: ToolApprovalItem, *, run_id: str) -> str:
    """The id under which a person approves or denies the call that paused a run."""
    arguments = parsed(interruption.arguments or "")
    return _id(run_id, interruption.call_id, interruption.name, arguments)


def _id(run_id: str, label: str | None, tool: str | None, arguments: dict[str, Any]) -> str:
    if not (run_id and isinstance(run_id, str)):
        raise ValueError(f"run_id must be a string that is not empty, not {run_id!r}")
    # The SDK refuses a label that one run reuses, but nested agents share a context.
    return id_from("openai-agents", run_id, label, tool, arguments)


def _tool(
    client: Client,
    bridge: Bridge[RunContextWrapper[Any]],
    entry: CatalogEntry,
    run_id: Callable[[RunContextWrapper[Any]], str],
) -> FunctionTool:
    kept: dict[str, tuple[Call, Outcome]] = {}

    def call_for(ctx: RunContextWrapper[Any], label: str, arguments: dict[str, Any]) -> Call:
        run = run_id(ctx)
        return bridge.call(entry, arguments, _id(run, label, entry.name, arguments), run, ctx)

    async def needs_approval(
        ctx: RunContextWrapper[Any], arguments: dict[str, Any], label: str
    ) -> bool:
        call = call_for(ctx, label, arguments)
        place, text = _place(ctx, label, call, bridge.entries), _as_written(arguments)
        # Guardrails come after this, and must see the call unsent. `invoke` has the digits.
        if tool.tool_input_guardrails or (text is None and _may_be_rounded(arguments)):
            passed, task = announce(client, place, call), asyncio.current_task()
            assert task
            task.add_done_callback(lambda _: passed.set())
            return False
        outcome = await bridge.send(entry, _with_text(entry, call, text), place)
        # `call_id` could not name the call that a repeat follows, so a repeat doesn't pause.
        if outcome.awaiting and outcome.awaiting["id"] == call.id:
            return True
        kept[call.id] = call, outcome
        if len(kept) > _MAX_KEPT:
            del kept[next(iter(kept))]
        return False

    async def invoke(ctx: ToolContext[Any], text: str) -> str:
        call = call_for(ctx, ctx.tool_call_id, parsed(text))
        sent, outcome = kept.pop(call.id, (None, None))
        if outcome is None or sent != call:
            place = _place(ctx, ctx.tool_call_id, call, bridge.entries)
            outcome = await bridge.send(entry, _with_text(entry, call, text), place)
        return outcome.text

    tool = FunctionTool(
        name=entry.name,
        description=entry.description,
        params_json_schema=portable_schema(entry),
        on_invoke_tool=invoke,
        strict_json_schema=False,
        needs_approval=needs_approval,
    )
    return tool


def _place(ctx: RunContextWrapper[Any], label: str, call: Call, tools: list[CatalogEntry]) -> Place:
    """The SDK notes a turn's calls, in order, before it runs any. Nothing public lists them."""
    noted = ctx._tool_invocations
    labels = list(noted)
    if label not in noted:  # the tool is called by hand
        return Place(call.id, [0], {})
    position = labels.index(label)
    # The SDK asks about the others in order, and so they have come already.
    unasked = {
        number: None
        for number, other in enumerate(labels[:position])
        if not noted[other].completed and any(ctx.is_tool_approved(t.name, other) for t in tools)
    }
    turn = id_from("openai-agents-turn", call.run_id, len(labels), labels[-1])
    return Place(turn, [position], unasked)


def _as_written(arguments: dict[str, Any]) -> str | None:
    """The model's text, which the SDK has put in the call's span unless it was told not to."""
    span = get_current_span()
    text = getattr(span and span.span_data, "input", None)
    return text if arguments and isinstance(text, str) and parsed(text) == arguments else None


def _with_text(entry: CatalogEntry, call: Call, text: str | None) -> Call:
    if not text:
        return call
    return call.model_copy(update={"arguments": with_real_names(entry.input_schema, text)})


def _may_be_rounded(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_may_be_rounded, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and (abs(value) >= 1e14 or float(f"{value:.14g}") != value)
