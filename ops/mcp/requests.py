"""The calls that MCP clients of this process are waiting for."""

import asyncio
import contextlib
from collections.abc import Hashable, Iterator

from ...producers.repeats import Turns

turns = Turns()
_waiting: dict[Hashable, set[asyncio.Event]] = {}


@contextlib.contextmanager
def waiting(request: Hashable) -> Iterator[asyncio.Event]:
    """Gives an event that `abandon` sets."""
    events, abandoned = _waiting.setdefault(request, set()), asyncio.Event()
    events.add(abandoned)
    try:
        yield abandoned
    finally:
        events.remove(abandoned)
        if not events:
            del _waiting[request]


def abandon(request: Hashable) -> None:
    for abandoned in _waiting.get(request, ()):
        abandoned.set()
