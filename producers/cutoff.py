"""Telling that a turn ends in the middle of a call, though its server says that it is whole."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import from_json

from ..contracts.messages import ToolSpec
from ..contracts.names import tool_name
from .agent.model import ToolCall


def why_cut_off(calls: Sequence[ToolCall], tools: Iterable[ToolSpec]) -> str | None:
    """A lone call with broken arguments is left to the worker, and the model can retry."""
    if not calls:
        return None
    name, arguments = tool_name(calls[-1].tool), calls[-1].arguments
    if len(calls) > 1 and is_unfinished(arguments):
        return "the last call's arguments are not JSON"
    if arguments is not None and not (isinstance(arguments, str) and not arguments.strip()):
        return None
    # Some servers write nothing for a call without arguments, so its tool must decide.
    specs = {spec.name: spec for spec in tools}
    may_go_on = any(other != name and other.startswith(name) for other in specs)
    if spec := specs.get(name):
        needs = spec.input_schema.get("required" if spec.effect == "read" else "properties")
        is_cut = may_go_on or (len(calls) > 1 and bool(needs))
    else:
        is_cut = len(calls) > 1
    return "the last call has no arguments" if is_cut else None


def is_unfinished(arguments: Any) -> bool:
    """Whether they are JSON text that stops early, and not merely a model's slip of syntax."""
    if not isinstance(arguments, str) or not arguments.strip():
        return False
    try:
        from_json(arguments.encode(errors="replace"))
    except ValueError as error:
        return str(error).startswith("EOF") or not arguments.rstrip().endswith("}")
    return False
