"""Sending a turn's calls on one key in the model's order, though a framework runs them at once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ..contracts.aliases import with_real_names
from ..contracts.messages import Call, Principal
from ..contracts.names import tool_name
from .agent.model import ToolCall
from .client import Client

# No framework says that a hook has dropped a call, so one that is this late is taken for dropped.
PATIENCE_SECONDS = 10
_MAX_TURNS = 4096  # kept after their calls are sent, for those that a framework runs later

Lane = tuple[str, str]  # a toolset and a key


@dataclass(frozen=True)
class Place:
    """Where a call stands in its model's turn."""

    turn: str
    positions: Sequence[int]  # several if the turn has calls that can't be told apart
    # The calls that are still to be run, by position. None is one whose arguments aren't known.
    calls: Mapping[int, ToolCall | None]


@dataclass
class _Slot:
    lanes: frozenset[Lane] = frozenset()
    may_share: bool = False  # its lanes are not known yet
    id: str | None = None  # of its call, once that has come
    passed: asyncio.Event = field(default_factory=asyncio.Event)


_turns = WeakKeyDictionary[Client, dict[str, dict[int, _Slot]]]()  # used on the client's loop


def announce(client: Client, place: Place, call: Call) -> asyncio.Event:
    """Hold later calls on its keys until the event is set."""
    return _slots(client, place, call)[0].passed


@contextlib.asynccontextmanager
async def in_order(client: Client, place: Place, call: Call, seconds: float) -> AsyncIterator[None]:
    """Send the call inside this. An earlier one that has come is waited for up to `seconds`."""
    own, earlier = _slots(client, place, call)
    try:
        start = asyncio.get_running_loop().time()
        for other in earlier if own.lanes else ():
            if other.may_share or other.lanes & own.lanes:
                await _wait(other, start + PATIENCE_SECONDS)
                if other.id:
                    await _wait(other, start + PATIENCE_SECONDS + seconds)
        yield
    finally:
        own.passed.set()


async def _wait(slot: _Slot, until: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(until):
            await slot.passed.wait()


def _slots(client: Client, place: Place, call: Call) -> tuple[_Slot, list[_Slot]]:
    """The call's own slot, and those before it."""
    turns = _turns.setdefault(client, {})
    slots = turns.setdefault(place.turn, {})
    if len(turns) > _MAX_TURNS:
        del turns[next(iter(turns))]
    free = (n for n in place.positions if n not in slots or slots[n].id in (None, call.id))
    position = next(free, place.positions[-1])
    for number, made in place.calls.items():
        if number < position and number not in slots:
            lanes = _lanes(client, made, call.principal) if made else frozenset()
            slots[number] = _Slot(lanes, may_share=made is None)
    own = slots.setdefault(position, _Slot())
    own.id, own.may_share = call.id, False
    own.lanes = _lanes(
        client, ToolCall(call.tool, call.arguments), call.principal, call.tool_version
    )
    return own, [slot for number, slot in slots.items() if number < position]


def _lanes(
    client: Client, made: ToolCall, principal: Principal | None, version: int | None = None
) -> frozenset[Lane]:
    """With no version it is the newest, which is the one that an adapter offers."""
    name = tool_name(made.tool)
    if found := client._catalog.find(name, version or client._catalog.newest(name)):
        entry, keys = found
        with contextlib.suppress(ValueError):  # the worker will refuse it
            arguments = with_real_names(entry.input_schema, made.arguments)
            return frozenset((entry.toolset, key) for key in keys.keys(arguments, principal))
    return frozenset()
