"""Lanes by the time at which they are due. Each takes 16 bytes, so millions can wait."""

import heapq
import math
from array import array
from collections.abc import Iterator

_TICKS_PER_SECOND = 200


class LaneList:
    """Partitions and lanes, first in and first out."""

    __slots__ = ("_numbers",)

    def __init__(self) -> None:
        self._numbers = array("q")

    def __len__(self) -> int:
        return len(self._numbers) // 2

    def add(self, partition: int, lane: int) -> None:
        self._numbers.extend((partition, lane))

    def take(self, most: int) -> list[tuple[int, int]]:
        taken = self._numbers[: 2 * most]
        del self._numbers[: 2 * most]
        return list(zip(taken[::2], taken[1::2], strict=True))


class Timers:
    def __init__(self) -> None:
        self._lanes: dict[int, LaneList] = {}
        self._ticks: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._ticks)

    @property
    def next_at(self) -> float:
        return self._ticks[0] / _TICKS_PER_SECOND if self._ticks else math.inf

    def add(self, at: float, partition: int, lane: int) -> None:
        tick = math.floor(at * _TICKS_PER_SECOND) + 1
        if tick not in self._lanes:
            self._lanes[tick] = LaneList()
            heapq.heappush(self._ticks, tick)
        self._lanes[tick].add(partition, lane)

    def due(self, now: float, most: int) -> Iterator[tuple[int, int]]:
        while most and self.next_at <= now:
            lanes = self._lanes[self._ticks[0]]
            taken = lanes.take(most)
            most -= len(taken)
            if not lanes:
                del self._lanes[heapq.heappop(self._ticks)]
            yield from taken
