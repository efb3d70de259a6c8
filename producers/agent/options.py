"""What an agent was given, and the mistakes that can be made in it."""

import inspect
import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pydantic import BaseModel

from ...contracts.messages import Call, Notice
from ..client import Client
from .budget import Budget, Prices
from .model import Conversation, Model
from .run import Run
from .stores import FolderStore, Store

T = TypeVar("T")

_MIN_OUTPUT_CHARS = 200  # room for a path and a value


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options:
    """What `Agent` takes, as keywords."""

    model: str | Model
    """`openai:NAME`, `anthropic:NAME` or `openai-chat:NAME`, a `Provider`, or your own `Model`."""
    client: Client
    name: str = ""
    """`serve` resumes only the runs of agents with the same name."""
    instructions: str = ""
    """The system prompt."""
    budget: Budget = field(default_factory=Budget)
    prices: Prices | None = None
    store: Store = field(default_factory=FolderStore)
    """Where runs are saved."""
    keep_seconds: float | None = 90 * 86_400
    """A run that is unused for so long is deleted. None keeps them all."""
    output: type[BaseModel] | None = None
    """The run is `done` only when the model calls `final_answer` with these fields, and no other
    tool beside it."""
    tools: Collection[str] | None = None
    """The names and tags of the tools to offer. All are offered unless given."""
    max_tools: int | None = None
    """Offer only so many, chosen by how well their words match the request."""
    phase: Callable[[Run], Collection[str] | None] | None = None
    """Before each turn, gives the names and tags to offer, or None for all."""
    tool_choice: str = "auto"
    """For the first turn: `auto`, `none`, `required`, or a tool's name."""
    check: Callable[[Call, Conversation], str | Awaitable[str | None] | None] | None = None
    """Sees each call before it is sent. A message that it returns refuses the call."""
    decide: Callable[[Notice], object] | None = None
    """Gets the notice of each call that awaits approval, and decides it through `Admin`. If it
    returns False, the run stops waiting."""
    on_failure: Literal["continue", "stop"] = "continue"
    """With "stop", a failure that better arguments can't mend ends the run as `failed`."""
    checkpoint_every: int | None = None
    """After so many calls the model spends a turn on summing up."""
    max_output_chars: int = 16_000
    """A longer output is cut, and the model can page through the rest."""
    wait: float = 120
    """Seconds to wait for a result, before the model is told that the call may still run."""

    def __post_init__(self) -> None:
        if self.budget.cost is not None and self.prices is None:
            raise ValueError("a budget with a cost needs prices=Prices(input=..., output=...)")
        if self.on_failure not in ("continue", "stop"):
            raise ValueError('on_failure is "continue" or "stop"')
        if isinstance(self.tools, str):
            raise ValueError(f"tools must be a list, such as [{self.tools!r}]")
        if self.max_output_chars < _MIN_OUTPUT_CHARS:
            raise ValueError(f"max_output_chars must be at least {_MIN_OUTPUT_CHARS}")
        if self.wait is None:
            raise ValueError("wait is a number of seconds: a run can't wait for ever")
        for name in ("max_tools", "checkpoint_every", "wait", "keep_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be finite and more than 0, not {value}")


async def awaited(value: T | Awaitable[T]) -> T:
    """What a callback gave, be it `def` or `async def`."""
    return await value if inspect.isawaitable(value) else value
