"""The keys of the tool that is running, so that a client inside it waits for none of them."""

from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass

from ..contracts.messages import Hold


@dataclass(slots=True)
class Holding:
    namespace: str
    toolset: str
    keys: Collection[str]
    writes: bool
    hold: Hold | None  # of a workflow above it
    is_over: bool = False  # a task that the tool has started may outlive it

    def blocks(
        self, namespace: str, toolset: str, keys: Collection[str], writes: bool
    ) -> str | None:
        """Give the key on which such a call would wait for this tool."""
        if self.is_over or namespace != self.namespace:
            return None
        own = self.keys if toolset == self.toolset and (writes or self.writes) else ()
        above = self.hold.keys if self.hold and toolset == self.hold.toolset else ()
        return next((key for key in keys if key in own or key in above), None)


HOLDING = ContextVar[Holding | None]("holding", default=None)
