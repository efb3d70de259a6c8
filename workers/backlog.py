"""The part of a worker's unfinished calls that is in memory. No I/O; paging.py fills it."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator

from .buckets import buckets_of, per_principal
from .cache import Cache
from .endings import SUSPECT_CRASHES
from .entry import Counts, Entry
from .gates import Gate, GateKey, Wheel, take_idents
from .lanes import Lane
from .reader import Reader

MAX_ENTRIES = 10_000  # past this, lanes that can't move are parked
LANE_WINDOW = 64  # the calls that a lane keeps behind its front
GATE_WINDOW = 500  # the most calls that a gate keeps when others are parked
REVISIT_SECONDS = 1  # for lanes parked with no gate to wake them
SHUT_SECONDS = 0.25  # between looks at whether a key's lost attempt is over


class Window(Lane[Entry]):
    """The first calls of a lane. With `more`, the ledger may hold others behind `last_seq`."""

    __slots__ = ("last_seq", "more", "name", "partition")

    def __init__(self, name: bytes, partition: int, max_reads: int, *, more: bool) -> None:
        super().__init__(max_reads)
        self.name, self.partition, self.more, self.last_seq = name, partition, more, 0


class Backlog:
    """Each unfinished call of a swept partition is in a window, behind one, or in a parked lane.

    A parked lane is out of memory but for an ident, by which a gate or a timer brings it back.
    """

    def __init__(self, reader: Reader, cache: Cache, *, max_reads: int) -> None:
        self._reader = reader
        self._cache = cache
        self._max_reads = max_reads
        self.entries: dict[bytes, Entry] = {}
        self.hungry: dict[Window, None] = {}  # want more calls from the ledger
        self.watched: set[bytes] = set()  # others may change these, so they are polled
        self.gates: OrderedDict[GateKey, Gate] = OrderedDict()  # the last served comes last
        # Keys with a lost attempt, each with the one call that may start all the same, if any.
        self.shut: dict[bytes, bytes | None] = {}
        self._windows: dict[bytes, Window] = {}
        self._backoffs = Wheel()
        self._revisits = Wheel()
        self._overflowing: set[Gate] = set()
        self._held: dict[bytes, int] = {}  # lanes behind a dead write, with their partitions

    @property
    def has_parked(self) -> bool:
        return bool(self._revisits or self._overflowing)

    @property
    def next_at(self) -> float:
        return min(self._backoffs.next_at, self._revisits.next_at)

    def admit(self, entry: Entry, *, maybe_behind: bool) -> None:
        """Add a new call. `maybe_behind` says that the ledger may hold lanes that memory lacks."""
        window = self.open(entry.lane, entry.partition, more=maybe_behind)
        if window is None:
            return
        if window.more or len(window.behind) >= LANE_WINDOW:
            window.more = True
        else:
            self._join(window, entry)

    def open(self, lane: bytes, partition: int, *, more: bool = True) -> Window | None:
        window = self._windows.get(lane)
        if window is None and lane not in self._held:
            window = self._windows[lane] = Window(lane, partition, self._max_reads, more=more)
            if more:
                self.hungry[window] = None
        return window

    def feed(self, window: Window, entries: Iterable[Entry], *, more: bool) -> None:
        del self.hungry[window]
        window.more = more
        for entry in entries:
            self._join(window, entry)
            if entry.state == "held" and entry in window.front:
                return self.hold(entry)
            if entry.state == "running":
                self.watched.add(entry.ident)
        self._tend(window)

    def hold(self, entry: Entry) -> None:
        """Let go of a lane that only an operator can set moving, once the calls ahead are done."""
        window = self._windows[entry.lane]
        if entry in window.front:
            self._evict(window)
            self._held[entry.lane] = entry.partition
        else:
            entry.state = "held"

    def reload(self, lane: bytes, partition: int) -> None:
        if window := self._windows.get(lane):
            self._evict(window)
        self._held.pop(lane, None)
        self.open(lane, partition)

    def remove(self, ident: bytes) -> None:
        if entry := self.entries.get(ident):
            self._forget(entry)
            window = self._windows[entry.lane]
            for follower in window.leave(entry):
                if follower.state == "held":
                    return self.hold(follower)
                self._queue(follower)
            self._tend(window)

    def requeue(self, entry: Entry, counts: Counts, ready_at: float) -> None:
        """Let a call wait again, in its place."""
        self._unqueue(entry)
        self.watched.discard(entry.ident)
        entry.take_counts(counts)
        entry.state, entry.ready_at = "waiting", ready_at
        if entry in self._windows[entry.lane].front:
            self._queue(entry)

    def drop(self, partitions: Collection[int]) -> None:
        if not partitions:
            return
        self._cache.clear()
        self._held = {lane: each for lane, each in self._held.items() if each not in partitions}
        for window in [each for each in self._windows.values() if each.partition in partitions]:
            self._evict(window)

    def wake(self, now: float) -> None:
        """Queue the calls whose backoff is over."""
        for ident in self._backoffs.due(now, len(self.entries) + MAX_ENTRIES):
            entry = self.entries.get(ident)
            if entry and entry.ready_at <= now and entry.state == "waiting":
                if not self._reader.tool(entry):
                    self.watched.add(ident)
                elif entry in self._windows[entry.lane].front:
                    self._queue(entry)

    def pick(self, gates: Iterable[Gate], may_pass: Callable[[Gate], bool]) -> Iterator[Entry]:
        """Take calls from the gates in turn, from each until it is empty or may not pass."""
        turns = deque(gates)
        while turns:
            gate = turns.popleft()
            if gate.queue and may_pass(gate):
                entry, _ = gate.queue.popitem(last=False)
                gate.unnoticed.pop(entry, None)
                gate.passed += 1
                self.gates.move_to_end(gate.key)
                self._close_if_empty(gate)
                turns.append(gate)
                yield entry

    def wants_parked(self, now: float) -> bool:
        return self._revisits.next_at <= now or any(map(self._has_room, self._overflowing))

    def unpark(self, now: float, most: int) -> list[bytes]:
        """Give idents whose lanes must now be opened."""
        idents = list(self._revisits.due(now, most // 2))
        for gate in [each for each in self._overflowing if self._has_room(each)]:
            if len(idents) < most:
                idents += take_idents(gate.parked, min(self._gate_window, most - len(idents)))
                gate.passed = 0
            if not gate.parked:
                self._overflowing.remove(gate)
                self._close_if_empty(gate)
        return idents

    def trim(self, now: float) -> None:
        """Keep memory bounded, by letting go of what is furthest from running."""
        if len(self.entries) <= MAX_ENTRIES:
            return
        keep = self._gate_window
        for gate in [each for each in self.gates.values() if len(each.queue) > keep]:
            for entry in sorted(gate.queue, key=lambda each: each.seq)[keep:]:
                self._park(self._windows.get(entry.lane), None)
        for window in self._windows.values():
            if len(self.entries) > MAX_ENTRIES // 2 and len(window.behind) > 1:
                for entry in window.behind[1:]:
                    self._forget(entry)
                del window.behind[1:]
                window.more, window.last_seq = True, window.behind[0].seq
        for window in sorted(self._windows.values(), key=_ready_at, reverse=True):
            if len(self.entries) > MAX_ENTRIES // 2:
                self._park(window, now + REVISIT_SECONDS)

    @property
    def _gate_window(self) -> int:
        return max(2, min(GATE_WINDOW, MAX_ENTRIES // 8 // (len(self.gates) or 1)))

    def _has_room(self, gate: Gate) -> bool:
        """Parked lanes come back as fast as calls pass, so that newcomers can't starve them."""
        return len(gate.queue) < self._gate_window // 2 or gate.passed >= self._gate_window

    def _park(self, window: Window | None, revisit_at: float | None) -> None:
        """With `revisit_at` there are too many gates to keep, so a timer stands in for them."""
        if not window or not window.front:
            return
        if any(each.state != "waiting" or each.ident in self.watched for each in window.front):
            return
        for entry in window.front:
            gate = self._gate_of(entry)
            if gate and revisit_at is None:
                gate.parked += entry.ident
                self._overflowing.add(gate)
                continue
            self._revisits.add(max(entry.ready_at, revisit_at or 0), entry.ident)
            if gate and revisit_at and gate.parked:
                self._revisits.add(revisit_at, bytes(gate.parked))
                gate.parked.clear()
                self._overflowing.remove(gate)
        self._evict(window)

    def _evict(self, window: Window) -> None:
        for entry in window.front + window.behind:
            self._forget(entry)
        del self._windows[window.name]
        self.hungry.pop(window, None)

    def _join(self, window: Window, entry: Entry) -> None:
        self.entries[entry.ident] = entry
        window.last_seq = entry.seq
        for each in window.join(entry):
            self._queue(each)

    def _tend(self, window: Window) -> None:
        if window.more and not window.behind:
            self.hungry[window] = None
        elif not window.more and not window.front:
            del self._windows[window.name]

    def _forget(self, entry: Entry) -> None:
        self._unqueue(entry)
        del self.entries[entry.ident]
        self.watched.discard(entry.ident)

    def _queue(self, entry: Entry) -> None:
        if entry.state != "waiting":
            return
        tool = self._reader.tool(entry)
        if tool is None or entry.ready_at > time.monotonic():
            self._backoffs.add(entry.ready_at, entry.ident)
            return
        if self.shut and self.shut.get(entry.lane, entry.ident) != entry.ident:
            self._unqueue(entry)
            self._backoffs.add(time.monotonic() + SHUT_SECONDS, entry.ident)
            return
        if tool.cache:
            self._unqueue(entry)
            entry.cached = self._cache.has(entry)
        key = self._gate_key(entry)
        gate = self.gates.get(key)
        if gate is None:
            buckets = () if key.cached else buckets_of(tool, key.tenant, key.principal)
            gate = self.gates[key] = Gate(key, tool, buckets)
        gate.queue[entry] = None
        if entry.call:
            gate.unnoticed[entry] = None

    def _unqueue(self, entry: Entry) -> None:
        if entry.state == "waiting" and (gate := self._gate_of(entry)):
            del gate.queue[entry]
            gate.unnoticed.pop(entry, None)
            self._close_if_empty(gate)

    def _gate_of(self, entry: Entry) -> Gate | None:
        gate = self.gates.get(self._gate_key(entry))
        return gate if gate and entry in gate.queue else None

    def _gate_key(self, entry: Entry) -> GateKey:
        tool = self._reader.tool(entry)
        principal = entry.principal if tool and tool.limits and per_principal(tool) else None
        suspect = entry.crashes >= SUSPECT_CRASHES
        return GateKey(entry.tool, entry.version, entry.cached, entry.tenant, principal, suspect)

    def _close_if_empty(self, gate: Gate) -> None:
        if not gate.queue and not gate.parked:
            del self.gates[gate.key]


def _ready_at(window: Window) -> float:
    return window.front[0].ready_at if window.front else 0
