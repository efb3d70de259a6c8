"""How many attempts one worker runs at once.

A call that ends its process takes every running attempt along, and nothing says which call it was.
So those that have been in two crashes start one after another, the last to have started first, with
a gap that grows with each crash. The one that brings its worker down while no other of them runs
is the cause. All other calls go on meanwhile.
"""

import math
from collections import Counter

from .call import OpenCall
from .lifecycle import ISOLATED_CRASHES
from .ready import Needs
from .rules import Bounds, Tools

FIRST_GAP_SECONDS, GAP_GROWTH = 0.02, 4


class Slots:
    """Each tool has slots of its own, so that a slow tool holds up no other."""

    def __init__(self, tools: Tools, bounds: Bounds) -> None:
        self._transactional = {t.name for t in tools.values() if t.effect == "transactional"}
        # These hold a connection for the whole attempt, and must leave some to the other tools.
        self._connections = max(1, bounds.connections * 3 // 4)
        share = self._connections * 2 // 3 if len(self._transactional) > 1 else self._connections
        self._most = {rules.name: bounds.slots for rules in tools.values()}
        self._most.update(dict.fromkeys(self._transactional, max(1, min(bounds.slots, share))))
        self._most_bytes = bounds.running_bytes
        self.running: dict[OpenCall, Needs] = {}
        self._taken = Counter[str]()
        self._connected = self._bytes = 0
        self._isolated: dict[OpenCall, None] = {}
        self._gap_ends_at = 0.0

    @property
    def isolated(self) -> bytes | None:
        """Of the calls that have been in crashes, the only one that runs."""
        return next(iter(self._isolated)).call_hash if len(self._isolated) == 1 else None

    def next_at(self, now: float) -> float:
        return self._gap_ends_at if self._isolated and self._gap_ends_at > now else math.inf

    def has_room(self, needs: Needs, now: float) -> bool:
        tool = needs.tool
        return not (
            self._taken[tool] >= self._most[tool]
            or (self._connected >= self._connections and tool in self._transactional)
            or (needs.is_large and self._bytes >= self._most_bytes)
            or (needs.is_isolated and self._isolated and now < self._gap_ends_at)
        )

    def take(self, call: OpenCall, needs: Needs, now: float) -> None:
        self.running[call] = needs
        self._count(call, needs, 1)
        if needs.is_isolated:
            self._isolated[call] = None
            self.started(call, now)

    def started(self, call: OpenCall, now: float) -> None:
        """The gap counts from its start, however long the commit of its claim took."""
        if call in self._isolated:
            gap = FIRST_GAP_SECONDS * GAP_GROWTH ** (call.crashes - ISOLATED_CRASHES)
            self._gap_ends_at = now + gap

    def give_back(self, call: OpenCall) -> None:
        if needs := self.running.pop(call, None):
            self._count(call, needs, -1)
            if needs.is_isolated:
                del self._isolated[call]

    def _count(self, call: OpenCall, needs: Needs, change: int) -> None:
        self._taken[needs.tool] += change
        if needs.tool in self._transactional:
            self._connected += change
        if needs.is_large:
            self._bytes += change * call.size
