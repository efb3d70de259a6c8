"""A lane is one key's queue: a first-come readers-writer lock, with no I/O and no clock."""

from typing import Generic, Protocol, TypeVar


class Place(Protocol):
    @property
    def writes(self) -> bool: ...


P = TypeVar("P", bound=Place)


class Lane(Generic[P]):
    """`front` holds the lock: one write, or up to `max_reads` reads. The rest are `behind`.

    A call stays at the front through all of its attempts and waits, until it leaves the lane.
    """

    __slots__ = ("behind", "front", "max_reads")

    def __init__(self, max_reads: int) -> None:
        self.max_reads = max_reads
        self.front: list[P] = []
        self.behind: list[P] = []

    def join(self, place: P) -> list[P]:
        """Add a place at the back, and give those that have come to the front."""
        self.behind.append(place)
        return self._advance()

    def leave(self, place: P) -> list[P]:
        """Remove a place from anywhere, and give those that have come to the front."""
        (self.front if place in self.front else self.behind).remove(place)
        return self._advance()

    def _advance(self) -> list[P]:
        before = len(self.front)
        while self.behind and self._admits(self.behind[0]):
            self.front.append(self.behind.pop(0))
        return self.front[before:]

    def _admits(self, place: P) -> bool:
        front = self.front
        return not front or not (place.writes or front[0].writes or len(front) >= self.max_reads)
