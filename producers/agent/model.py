"""What the loop asks of a model, whoever provides it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ...contracts.messages import ToolSpec


@dataclass(frozen=True)
class ToolCall:
    """A call as the model wrote it. The arguments are its raw JSON text, or an object."""

    tool: str
    arguments: Any = None


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One reply of the model. It is saved, so everything in it must be JSON."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tokens: int = 0
    """All that were read and written, of which the next three are parts."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cut_off: str | None = None
    """Why the model stopped early."""
    is_transient: bool = False
    """That was a passing fault, so the model is asked again."""
    native: Any = None
    """The turn in the provider's own JSON, to be sent back whole."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the model is told of one call."""

    text: str
    is_error: bool


@dataclass(frozen=True, kw_only=True)
class Step:
    """A turn, and an answer for each of its calls, in their order."""

    turn: Turn
    answers: tuple[Answer, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A run so far. `instructions` and `all_tools` never change, and `messages` only grows."""

    instructions: str = ""
    messages: tuple[str | Step, ...]
    """All that the model should read, with earlier runs'. A string is in the user's role."""
    prompt: str
    """This run's request, which is one of the messages."""
    steps: tuple[Step, ...] = ()
    """This run's part of the messages."""
    tools: tuple[ToolSpec, ...] = ()
    """Those that may be called now, each with `name`, `description` and `input_schema`."""
    all_tools: tuple[ToolSpec, ...] = ()
    """The run's whole list, for a provider that forbids changing it."""
    tool_choice: str = "auto"
    """Or `none`, `required`, or the name of a tool."""
    on_text: Callable[[str], object] | None = None
    """If set, takes the text as it is written."""


class Model(Protocol):
    async def respond(self, conversation: Conversation) -> Turn:
        """Give the next turn. An exception stops the run, and is its reason."""
