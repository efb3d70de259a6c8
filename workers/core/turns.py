"""Which ready queue is next: the highest priority first, and those of one priority in turn.

A lower one is not starved. Once higher ones have taken eight starts of something that it waits for,
it is first for one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from .ready import ReadyQueue

MAX_PASSES = 8
_ISOLATED = 2  # above any priority. See slots.py.

Stake = tuple[int, object]  # a priority, and the slots or the bucket that it waits for


class Turns:
    def __init__(self) -> None:
        self._ranks: dict[int, dict[ReadyQueue, None]] = {}  # the highest first
        self._waiting: set[Stake] = set()
        self._passes = Counter[Stake]()
        self._owed: dict[Stake, None] = {}

    def begin(self, open_queues: Iterable[ReadyQueue], all_queues: Iterable[ReadyQueue]) -> None:
        """For one batch. The open queues are those that could start a call, in their turns."""
        ranks = defaultdict[int, dict[ReadyQueue, None]](dict)
        for queue in open_queues:
            ranks[_rank(queue)][queue] = None
        self._ranks, self._waiting = dict(sorted(ranks.items(), reverse=True)), set()
        if len(ranks) > 1 or self._passes:
            self._waiting = {stake for queue in all_queues for stake in _stakes(queue)}
            self._passes = Counter({s: n for s, n in self._passes.items() if s in self._waiting})
        self._owed = {stake: None for stake, n in self._passes.items() if n >= MAX_PASSES}

    def take(self) -> ReadyQueue | None:
        """It has no other turn in this batch, unless it has `started` a call."""
        for stake in list(self._owed) if self._owed else ():
            del self._owed[stake]
            queues = self._ranks.get(stake[0], {})
            if queue := next((each for each in queues if stake[1] in each.wants), None):
                del queues[queue]
                return queue
        for queues in self._ranks.values():
            for queue in queues:
                del queues[queue]
                return queue
        return None

    def started(self, queue: ReadyQueue) -> None:
        if queue.calls:
            self._ranks[_rank(queue)][queue] = None
        for priority, wanted in _stakes(queue) if self._waiting else ():
            del self._passes[priority, wanted]
            for stake in ((lower, wanted) for lower in range(-1, priority)):
                if stake in self._waiting:
                    self._passes[stake] += 1
                    if self._passes[stake] >= MAX_PASSES:
                        self._owed[stake] = None


def _rank(queue: ReadyQueue) -> int:
    return _ISOLATED if queue.needs.is_isolated else queue.needs.priority


def _stakes(queue: ReadyQueue) -> list[Stake]:
    return [(queue.needs.priority, wanted) for wanted in queue.wants]
