"""What a workflow says of its steps, and hears of them."""

from collections.abc import Callable, Mapping
from typing import Any, NotRequired, TypedDict

from ..contracts.messages import Result
from .errors import ToolError

NO_WORKFLOW = (
    "ctx.call and ctx.sleep are for a tool that is declared with @toolset.workflow, on a worker"
)


class UndoCall(TypedDict):
    tool: str
    arguments: NotRequired[Mapping[str, Any]]
    tool_version: NotRequired[int | None]


Undo = UndoCall | Callable[[Any], UndoCall]  # or a function of the step's output


class CallFailed(ToolError):
    """A step has no output. If the workflow lets this out, it ends with the step's own error."""

    def __init__(self, result: Result) -> None:
        self.result, error = result, result.error
        assert error
        if error.source == "tool":
            super().__init__(
                error.code, error.message, details=error.details, retryable=error.retryable
            )
        else:  # as `invalid_arguments`, its code would be taken to be about the workflow's call
            message = f"The step {result.id} ({result.tool}) ended as {error.code}: {error.message}"
            details = {"id": result.id, "tool": result.tool, "code": error.code}
            super().__init__("step_failed", message, details=details, retryable=error.retryable)


def checked_undo(undo: Any) -> UndoCall:
    """Raises ValueError."""
    is_call = isinstance(undo, Mapping) and isinstance(undo.get("tool"), str)
    if not is_call or undo.keys() - UndoCall.__annotations__.keys():
        raise ValueError(
            'undo is like {"tool": ..., "arguments": ...}, or a function that gives that'
        )
    checked: UndoCall = undo
    return checked
