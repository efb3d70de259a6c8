"""What differs between model APIs. None of it needs an SDK."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..agent.model import Conversation, Turn


class Assembly(Protocol):
    """Puts a stream's events together."""

    def add(self, event: Any) -> str:
        """Take an event, and give the text that it adds for the user."""

    def reply(self) -> Any:
        """What has come so far, in the form of a reply that is not streamed."""

    def cut_off(self) -> str | None:
        """Why the reply is not whole, if only its events show that."""


@dataclass(frozen=True, kw_only=True)
class Style:
    """How one model's requests are written."""

    model: str
    options: Mapping[str, Any]
    strict: frozenset[str]  # the tools that go out strict, where their schemas allow it
    alternates: bool = False  # the server wants the assistant between a tool and the user


@dataclass(frozen=True, kw_only=True)
class Api:
    package: str  # the SDK, its extra, and in capitals the prefix of its variables
    client: str  # the SDK's class
    resource: str  # the path from a client to what has `create`
    reply_name: str
    request: Callable[[Conversation, Style], dict[str, Any]]
    read: Callable[[Any], Turn]
    assembly: Callable[[Collection[str]], Assembly]  # given the names of the tools
    max_tools: int | None = None  # in one request
