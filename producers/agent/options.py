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
    """docs/agent.md describes each."""

    model: str | Model
    client: Client
    name: str = ""
    instructions: str = ""
    budget: Budget = field(default_factory=Budget)
    prices: Prices | None = None
    store: Store = field(default_factory=FolderStore)
    keep_seconds: float | None = 90 * 86_400
    output: type[BaseModel] | None = None
    tools: Collection[str] | None = None
    max_tools: int | None = None
    phase: Callable[[Run], Collection[str] | None] | None = None
    tool_choice: str = "auto"
    check: Callable[[Call, Conversation], str | Awaitable[str | None] | None] | None = None
    decide: Callable[[Notice], object] | None = None
    on_failure: Literal["continue", "stop"] = "continue"
    checkpoint_every: int | None = None
    max_output_chars: int = 16_000
    wait: float = 120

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
