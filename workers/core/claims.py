"""Choosing the calls that start."""

from collections.abc import Collection

from .buckets import UNLIMITED
from .call import OpenCall
from .lifecycle import ISOLATED_CRASHES, step_of
from .limits import Limits
from .outcomes import Claimed
from .protocol import Claim
from .ready import Ready, ReadyQueue
from .rules import Bounds
from .slots import Slots
from .turns import Turns
from .window import Window


class Claims:
    def __init__(
        self, window: Window, ready: Ready, slots: Slots, limits: Limits, bounds: Bounds
    ) -> None:
        self._window = window
        self._ready = ready
        self._slots = slots
        self._limits = limits
        self._bounds = bounds
        self._turns = Turns()
        self.paused: Collection[str] = ()

    def choose(self, now: float) -> list[Claim]:
        """Take calls from the ready queues in turn, from each until it is empty or held back."""
        ready, limits, bounds = self._ready, self._limits, self._bounds
        if not ready.queues:
            return []
        self._turns.begin(self._open_queues(now), ready.queues.values())
        claims, unread_bytes = list[Claim](), 0
        while len(claims) < bounds.batch_claims and (queue := self._turns.take()):
            needs, buckets = queue.needs, queue.buckets
            if (
                not self._slots.has_room(needs, now)
                or (needs.is_large and unread_bytes >= bounds.batch_bytes)
                or (buckets and not limits.has_room(buckets))
            ):
                continue
            ready.queues.move_to_end(needs)  # even if it is denied, or the rest would starve
            if not (reservation := limits.reserve(buckets, now) if buckets else UNLIMITED):
                continue
            call = (
                max(queue.calls, key=_suspicion) if needs.is_isolated else next(iter(queue.calls))
            )
            ready.remove(call)
            self._slots.take(call, needs, now)
            call.state = step_of(call, Claimed).state
            lane = self._window.lanes[call.lane]
            claim_from = lane.last_written if call.writes else lane.last_started
            claims.append(Claim(call, claim_from, reservation))
            unread_bytes += 0 if call.payload else call.size
            queue.started += 1
            self._turns.started(queue)
        return claims

    def held_back(self) -> list[tuple[OpenCall, str]]:
        """The calls whose senders should hear why they wait, once each."""
        found = []
        for queue in self._ready.queues.values():
            if queue.untold and (why := self._held_back_by(queue)):
                found += [(call, why) for call in queue.untold if call.payload]
                queue.untold.clear()
        return found

    def _open_queues(self, now: float) -> list[ReadyQueue]:
        queues = [
            queue
            for queue in self._ready.queues.values()
            if queue.calls
            and not (self.paused and self._is_paused(queue))
            and (not queue.buckets or self._limits.is_open(queue.buckets))
            and self._slots.has_room(queue.needs, now)
        ]
        if isolated := [queue for queue in queues if queue.needs.is_isolated]:
            isolated.sort(key=lambda queue: max(map(_suspicion, queue.calls)), reverse=True)
            others = [queue for queue in queues if not queue.needs.is_isolated]
            return others if self._awaits_suspect() else isolated + others
        return queues

    def _awaits_suspect(self) -> bool:
        """Whether one still counts as running elsewhere. If that has crashed, it must go first."""
        watched = (self._window.calls[each] for each in self._window.watched)
        return any(call.state == "running" and call.crashes >= ISOLATED_CRASHES for call in watched)

    def _is_paused(self, queue: ReadyQueue) -> bool:
        return "" in self.paused or queue.needs.tool in self.paused

    def _held_back_by(self, queue: ReadyQueue) -> str | None:
        if self._is_paused(queue):
            return "The call waits, because an operator has paused its tool."
        for bucket in queue.buckets:
            if bucket in self._limits.blocked:
                return f"The call waits for the {bucket.name}."
        return None


def _suspicion(call: OpenCall) -> tuple[int, int]:
    """Of the calls in a crash, the one that started last is the likeliest cause."""
    return call.crashes, call.fencing_token
