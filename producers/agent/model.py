"""What the loop asks of a model, whoever provides it."""

from dataclasses import dataclass
from typing import Any, Protocol

from ...contracts.messages import CatalogEntry


@dataclass(frozen=True)
class ToolCall:
    """A call as the model wrote it. The arguments are its raw JSON text, or an object."""

    tool: str
    arguments: Any = None


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One reply of the model. A turn without calls ends the run."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tokens: int = 0  # read and written
    cut_off: str | None = None  # why the model stopped early
    native: Any = None  # the turn in the provider's own JSON, to be sent back whole


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the model is told of one call."""

    text: str
    is_error: bool


@dataclass(frozen=True, kw_only=True)
class Step:
    """A turn, and an answer for each of its calls, in their order."""

    turn: Turn
    answers: tuple[Answer, ...]


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A run so far. Only `steps` changes from one turn to the next, and only by growing."""

    instructions: str
    prompt: str
    tools: tuple[CatalogEntry, ...]
    steps: tuple[Step, ...] = ()


class Model(Protocol):
    async def respond(self, conversation: Conversation) -> Turn:
        """Give the next turn. An exception fails the run, and is its reason."""
