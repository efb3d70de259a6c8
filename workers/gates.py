"""Where a call at the front of its lane waits for a slot, a token or its backoff. No I/O."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..tools.tool import Tool
from .buckets import Bucket
from .entry import Entry

IDENT_BYTES = 16
_TICKS_PER_SECOND = 200


class GateKey(NamedTuple):
    tool: str
    version: int
    cached: bool  # such a call needs no token
    tenant: str | None
    principal: str | None  # only where a limit is per principal
    suspect: bool


@dataclass(slots=True, eq=False)
class Gate:
    """The calls that wait for the same things. Gates take turns, so tools and tenants do."""

    key: GateKey
    tool: Tool
    buckets: tuple[Bucket, ...]
    queue: OrderedDict[Entry, None] = field(default_factory=OrderedDict)
    parked: bytearray = field(default_factory=bytearray)  # idents, of lanes not in memory
    passed: int = 0  # since parked lanes were last woken
    unnoticed: dict[Entry, None] = field(default_factory=dict)  # not told yet that they wait


class Wheel:
    """Idents by the time at which they are due. Each takes its own bytes and little more."""

    def __init__(self) -> None:
        self._slots: dict[int, bytearray] = {}
        self._ticks: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._ticks)

    @property
    def next_at(self) -> float:
        return self._ticks[0] / _TICKS_PER_SECOND if self._ticks else math.inf

    def add(self, at: float, idents: bytes) -> None:
        tick = math.floor(at * _TICKS_PER_SECOND) + 1
        if tick not in self._slots:
            self._slots[tick] = bytearray()
            heapq.heappush(self._ticks, tick)
        self._slots[tick] += idents

    def due(self, now: float, most: int) -> Iterator[bytes]:
        while most and self.next_at <= now:
            slot = self._slots[self._ticks[0]]
            idents = take_idents(slot, most)
            most -= len(idents)
            if not slot:
                del self._slots[heapq.heappop(self._ticks)]
            yield from idents


def take_idents(packed: bytearray, most: int) -> list[bytes]:
    taken = bytes(packed[: most * IDENT_BYTES])
    del packed[: len(taken)]
    return [taken[at : at + IDENT_BYTES] for at in range(0, len(taken), IDENT_BYTES)]
