"""The part of a worker's open calls that is in memory.

Each call of a partition that has been scanned is in a lane's window, behind one, or in a lane that
is paged out. Of such a lane only its name stays, in the ready queue or the timer that it waits for,
or in the ledger, if it waits through a further key or for a deferred call.
Memory that is wrong can't break a key's order, since the ledger checks every claim. A lane in which
the ledger refuses anything is stale: it is dropped, and read again.
"""

import itertools
import math
from collections.abc import Collection, Iterable

from .call import OpenCall
from .lanes import Lane
from .protocol import Change, Page
from .ready import Ready, ReadyQueue
from .rules import Bounds, Tools
from .timers import Timers
from .transition import Transition

MIN_PARALLEL_READS = 16  # on one key. Otherwise a key gets a quarter of a tool's slots.
REVISIT_SECONDS = 1  # for lanes that are paged out with no ready queue to bring them back
_STILL = ("held", "deferred")


class LaneWindow(Lane[OpenCall]):
    """The first calls of a lane. With `more`, the ledger may have others after `last_position`."""

    __slots__ = ("last_position", "last_started", "last_written", "more", "name", "partition")

    def __init__(self, name: int, partition: int, max_reads: int, more: bool) -> None:
        self.front, self.behind, self.max_reads = [], [], max_reads
        self.name, self.partition, self.more, self.last_position = name, partition, more, 0
        # Positions of granted claims. No write is left before `last_started`, and no call at all
        # before `last_written`, so the ledger need not look there again.
        self.last_started = self.last_written = 0


class Window:
    def __init__(self, tools: Tools, ready: Ready, bounds: Bounds) -> None:
        self._tools = tools
        self._ready = ready
        self._bounds = bounds
        self._max_reads = max(bounds.slots // 4, MIN_PARALLEL_READS)
        self.calls: dict[bytes, OpenCall] = {}
        self.lanes: dict[int, LaneWindow] = {}
        self.watched: dict[bytes, None] = {}  # others may change these, so they are polled
        self._wanting: dict[LaneWindow, None] = {}  # need their next calls from the ledger
        self._revisits = Timers()
        self._overflowing: dict[ReadyQueue, None] = {}
        self._parked: dict[int, int] = {}  # lanes behind a held or deferred call, and partitions
        self._trim_above: float = bounds.calls_in_memory

    @property
    def next_at(self) -> float:
        return min(self._ready.backoffs.next_at, self._revisits.next_at)

    @property
    def wants_pages(self) -> bool:
        """Whether so many lanes wait to be read that no more should be opened."""
        return len(self._wanting) >= self._bounds.page

    def add(self, call: OpenCall, now: float, is_scanned: bool) -> None:
        """A new call, for the back of its lane."""
        maybe_behind = not is_scanned or bool(self._revisits or self._overflowing)
        if lane := self.open(call.partition, call.lane, more=maybe_behind):
            if lane.more or len(lane.behind) >= self._bounds.lane_window:
                lane.more = True
            else:
                self._join(lane, call, now)
                lane.last_position = call.position or lane.last_position

    def open(self, partition: int, name: int, *, more: bool = True) -> LaneWindow | None:
        lane = self.lanes.get(name)
        if lane is None and name not in self._parked:
            lane = self.lanes[name] = LaneWindow(name, partition, self._max_reads, more)
            if more:
                self._wanting[lane] = None
        return lane

    def expect_more(self, partition: int, name: int) -> None:
        """The ledger is adding a call to this lane that memory does not have."""
        if lane := self.open(partition, name):
            lane.more = True
            self._tend(lane)

    def stale(self, partition: int, name: int) -> None:
        if lane := self.lanes.get(name):
            self._evict(lane)
        self._parked.pop(name, None)
        self.open(partition, name)

    def changed(self, change: Change, now: float) -> None:
        call = self.calls.get(change.call_hash) if change.call_hash else None
        if call is None:
            self.stale(change.partition, change.lane)
        elif call.blocker:
            self._ready.add(call, now)

    def cancel(self, named: OpenCall) -> None:
        """So that a call which came just before its cancel is not claimed in the same batch."""
        call = self.calls.get(named.call_hash)
        if call and (call.principal, call.tool) == (named.principal, named.tool):
            call.cancelled = True
            if not call.may_be_claimed:
                self._ready.remove(call)

    def apply(self, change: Transition, now: float) -> bool:
        """Say whether memory had the call as the transition expects it."""
        call = self.calls.get(change.call.call_hash)
        if not call or call.state != change.was or call.fencing_token != change.fencing_token:
            return False
        if change.state == "deferred" and call is not change.call:  # its attempt may still have it
            return False
        if change.state == "waiting":
            self._ready.remove(call)
            self.watched.pop(call.call_hash, None)
            call.attempts, call.failures = change.attempts, change.failures
            call.crashes, call.may_have_applied = change.crashes, change.may_have_applied
            call.state, call.ready_at, call.doubt = "waiting", now + change.delay, change.doubt
            if change.doubt and change.call.completion:  # which has settled nothing
                call.completion = None
            if change.quiet_in is not None:
                call.quiet_at = max(call.quiet_at, now + change.quiet_in)
            if call in self.lanes[call.lane].front:
                self._ready.add(call, now)
        elif change.state in ("held", "deferred"):
            self._ready.remove(call)
            call.state, call.attempts = change.state, change.attempts
            self._tend(self.lanes[call.lane])
        else:
            self.remove(call, now)
        return True

    def remove(self, call: OpenCall, now: float) -> None:
        self._forget(call)
        lane = self.lanes[call.lane]
        for successor in lane.leave(call):
            self._ready.add(successor, now)
        self._tend(lane)

    def drop(self, partitions: Collection[int]) -> None:
        self._parked = {name: each for name, each in self._parked.items() if each not in partitions}
        for lane in [each for each in self.lanes.values() if each.partition in partitions]:
            self._evict(lane)

    def wake(self, now: float, owned: Collection[int]) -> None:
        """Queue the calls whose backoff is over, and page in the lanes that can move again."""
        for _, name in self._ready.backoffs.due(now, len(self.calls) + self._bounds.page):
            lane = self.lanes.get(name)
            for call in lane.front if lane else ():
                if call.state != "waiting" or call.queue or call.ready_at > now:
                    continue
                if (call.tool, call.version) in self._tools:
                    self._ready.add(call, now)
                else:
                    self.watched[call.call_hash] = None
        if (self._revisits or self._overflowing) and not self.wants_pages:
            for partition, name in self._page_in(now):
                if partition in owned:
                    self.open(partition, name)

    def pages(self) -> list[Page]:
        if not self._wanting:
            return []
        lanes = list(itertools.islice(self._wanting, 2 * self._bounds.page))
        most = max(2, min(self._bounds.lane_window, 3 * self._bounds.page // (len(lanes) or 1)))
        return [Page(lane.partition, lane.name, lane.last_position, most) for lane in lanes]

    def fill(self, page: Page, calls: list[OpenCall], now: float, live: Collection[int]) -> None:
        """`live` are the fencing tokens of this worker's own attempts."""
        lane = self.lanes.get(page.lane)
        if lane is None or lane not in self._wanting or lane.last_position != page.after:
            return  # it has gone stale since
        for call in calls:
            if moved := self.calls.get(call.call_hash):  # memory has it in its earlier place
                return self.stale(moved.partition, moved.lane)
        del self._wanting[lane]
        lane.more = len(calls) == page.most
        for call in calls:
            self._join(lane, call, now)
            lane.last_position = call.position
            if call.state == "running" and call.fencing_token not in live:
                self.watched[call.call_hash] = None
        self._tend(lane)

    def trim(self, now: float) -> None:
        """Keep memory bounded, by letting go of what is furthest from running."""
        if len(self.calls) > self._trim_above:
            self._let_go(now)
            self._trim_above = math.inf
        # Running calls can't be let go of. However many they are, lanes need room to come back.
        most = self._bounds.calls_in_memory
        self._trim_above = max(most, min(self._trim_above, len(self.calls) + most // 2))

    def _let_go(self, now: float) -> None:
        most, keep = self._bounds.calls_in_memory, self._queue_window
        queues = [sorted(q.calls, key=_position) for q in self._ready.queues.values()]
        # A lane may have many reads. Were a queue to lose its first, it would page them in at once.
        kept = {call.lane for calls in queues for call in calls[:keep]}
        for call in (call for calls in queues for call in calls[keep:] if call.lane not in kept):
            if call.queue:
                self._page_out_to_queue(self.lanes[call.lane], call.queue)
        blocked = [e for e in self.lanes.values() if e.front and all(c.blocker for c in e.front)]
        for lane in sorted(blocked, key=lambda lane: lane.front[0].position, reverse=True):
            if len(self.calls) > most // 2:
                self._evict(lane)
        for lane in self.lanes.values():
            if len(self.calls) > most // 2 and len(lane.behind) > 1:
                for call in lane.behind[1:]:
                    self._forget(call)
                del lane.behind[1:]
                lane.more, lane.last_position = True, lane.behind[0].position
        for lane in sorted(self.lanes.values(), key=_ready_at, reverse=True):
            if len(self.calls) > most // 2:
                self._page_out_to_timer(lane, now + REVISIT_SECONDS)

    @property
    def _queue_window(self) -> int:
        """How many calls a ready queue keeps while others are paged out."""
        share = self._bounds.calls_in_memory // 8 // (len(self._ready.queues) or 1)
        return max(2, min(self._bounds.page, share))

    def _page_in(self, now: float) -> Iterable[tuple[int, int]]:
        """Lanes come back as fast as calls start, so that newcomers can't starve them."""
        most, keep = self._bounds.page, self._queue_window
        lanes = list(self._revisits.due(now, max(1, most // 2)))
        for queue in list(self._overflowing):
            if len(lanes) < most and (len(queue.calls) < keep // 2 or queue.started >= keep):
                lanes += queue.paged_out.take(min(keep, most - len(lanes)))
                queue.started = 0
            if not queue.paged_out:
                del self._overflowing[queue]
                self._ready.close_if_empty(queue)
        return lanes

    def _page_out_to_queue(self, lane: LaneWindow, queue: ReadyQueue) -> None:
        """A lane is listed once for each time that it is paged out, or its listings would breed."""
        if all(call.queue is queue for call in lane.front):
            queue.paged_out.add(lane.partition, lane.name)
            self._overflowing[queue] = None
            self._evict(lane)

    def _page_out_to_timer(self, lane: LaneWindow, soonest: float) -> None:
        """For a lane in backoff, or when there are too many queues to keep."""
        if not lane.front:
            return
        if any(call.state == "running" or call.call_hash in self.watched for call in lane.front):
            return
        ready_at = min(call.ready_at for call in lane.front)
        self._revisits.add(max(ready_at, soonest), lane.partition, lane.name)
        for call in lane.front:
            if (queue := call.queue) and queue.paged_out:
                for each in queue.paged_out.take(len(queue.paged_out)):
                    self._revisits.add(soonest, *each)
                del self._overflowing[queue]
        self._evict(lane)

    def _join(self, lane: LaneWindow, call: OpenCall, now: float) -> None:
        self.calls[call.call_hash] = call
        for each in lane.join(call):
            self._ready.add(each, now)

    def _tend(self, lane: LaneWindow) -> None:
        first = lane.front[0] if lane.front else None
        is_still = first and first.state in _STILL and all(c.state in _STILL for c in lane.front)
        if first and is_still and (first.writes or lane.behind or first.state == "held"):
            self._evict(lane)  # only a change to its front can set it moving
            self._parked[lane.name] = lane.partition
        elif is_still and not lane.more:  # a later read may start, and a write will be refused
            self._evict(lane)
        elif lane.more and not lane.behind:
            self._wanting[lane] = None
        elif not lane.more and not lane.front:
            del self.lanes[lane.name]

    def _evict(self, lane: LaneWindow) -> None:
        for call in lane.front + lane.behind:
            self._forget(call)
        del self.lanes[lane.name]
        self._wanting.pop(lane, None)

    def _forget(self, call: OpenCall) -> None:
        if call.queue or call.blocker:
            self._ready.remove(call)
        del self.calls[call.call_hash]
        if self.watched:
            self.watched.pop(call.call_hash, None)


def _position(call: OpenCall) -> int:
    return call.position


def _ready_at(lane: LaneWindow) -> float:
    return lane.front[0].ready_at if lane.front else 0
