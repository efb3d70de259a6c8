"""The record of one request, and the ids of its calls."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

from ...contracts.bounds import MAX_ID_CHARS
from ...contracts.messages import Notice, Result
from .model import Step

RunStatus = Literal[
    "done", "awaiting_approval", "deferred", "escalated", "budget_exhausted", "failed"
]

_MAX_RUN_ID_CHARS = MAX_ID_CHARS - 24  # room for the turn and the position


@dataclass(kw_only=True)
class Run:
    """`results` says what happened, whatever the model's `text` claims."""

    run_id: str
    status: RunStatus = "failed"
    reason: str | None = None
    """Why it is not `done`."""
    text: str = ""
    """What the model said in its last turn."""
    output: Any = None
    """The typed answer, if the agent has an `output`."""
    results: list[Result] = field(default_factory=list)
    failed_writes: list[str] = field(default_factory=list)
    """The ids of writes that were not applied, or are not known to be. One leaves the list when a
    later turn makes the same call, or mends its arguments, and succeeds. A call to a tool that the
    run lacks counts as a write."""
    pending: list[str] = field(default_factory=list)
    """The ids of calls that have no result, and may still run."""
    awaiting: list[Notice] = field(default_factory=list)
    """The notices of those that need approval, each with its `preview`."""
    deferred: list[Notice] = field(default_factory=list)
    """The notices of those that wait for a completion."""
    steps: list[Step] = field(default_factory=list)
    """Each turn of the model, with the answers that it was given."""
    turns: int = 0
    tokens: int = 0
    cost: float | None = None
    """None unless the agent has `prices`."""


class Stop(Exception):
    """The run returns. Unless it is `final`, it goes on when it is started again."""

    def __init__(self, status: RunStatus, reason: str | None = None, *, final: bool = False):
        self.status, self.reason, self.final = status, reason, final


def wire_run_id(run_id: str) -> str:
    """The run's id itself, or its hash if that would not fit in a call's id."""
    if len(run_id) <= _MAX_RUN_ID_CHARS and run_id.isprintable():
        return run_id
    return hashlib.sha256(run_id.encode(errors="surrogatepass")).hexdigest()


def call_id(run_id: str, turn: int, position: int) -> str:
    return f"{turn_id(run_id, turn)}.{position}"


def turn_id(run_id: str, turn: int) -> str:
    name = wire_run_id(run_id)
    # Another mark after a hash, so that a run which is named like that hash has other ids.
    return f"{name}{':' if name == run_id else '#'}{turn}"
