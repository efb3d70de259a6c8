"""Where a call at the front of its lane waits: for its backoff, other lanes, a slot or a limit."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from .buckets import Bucket, buckets_of
from .cache import Cache
from .call import OpenCall
from .lifecycle import ISOLATED_CRASHES
from .rules import LimitRule, Tools
from .timers import LaneList, Timers

LARGE_BYTES = 16 * 1024  # of a record
SHUT_SECONDS = 0.1  # between looks at whether a lost attempt is over, or a backlog read
_CONNECTIONS = object()  # which transactional tools share


class Needs(NamedTuple):
    """Calls with the same needs wait for the same things."""

    tool: str
    version: int
    tenant: str | None
    principal: str | None  # only where a limit is per principal
    is_free: bool  # of limits: its output is cached, or it is a workflow that has begun
    is_large: bool
    is_isolated: bool
    priority: int


@dataclass(slots=True, eq=False)
class ReadyQueue:
    """The queues take turns, and so tools and tenants do."""

    needs: Needs
    buckets: tuple[Bucket, ...]
    wants: tuple[object, ...]  # all that it may have to share with other queues
    calls: OrderedDict[OpenCall, None] = field(default_factory=OrderedDict)
    untold: dict[OpenCall, None] = field(default_factory=dict)  # that they are held back
    paged_out: LaneList = field(default_factory=LaneList)  # lanes that belong behind `calls`
    started: int = 0  # since those were last paged in


class Ready:
    def __init__(self, tools: Tools, cache: Cache) -> None:
        self._tools = tools
        self._cache = cache
        self._per_principal = {
            name
            for name, rules in tools.items()
            if any(isinstance(rule, LimitRule) and rule.per == "principal" for rule in rules.limits)
        }
        self.queues: OrderedDict[tuple[object, ...], ReadyQueue] = OrderedDict()  # in their turns
        self.backoffs = Timers()
        # Lanes with a lost attempt, each with the one call that may start all the same, if any.
        self.shut: dict[int, bytes | None] = {}
        self.unread: Collection[int] = ()  # partitions whose backlog may have a cancel
        self._blocked: dict[bytes, dict[OpenCall, None]] = {}  # by their blockers
        self.unchecked: dict[OpenCall, None] = {}  # wait for a limit, and may have a blocker too

    def add(self, call: OpenCall, now: float) -> None:
        """The call has come to the front of its lane, or its timer or its blocker is gone."""
        if call.blocker:
            self.remove(call)
        if call.state != "waiting" or not call.may_be_claimed:
            return
        if (self.shut and self._is_shut_out(call)) or call.partition in self.unread:
            call.ready_at = max(call.ready_at, now + SHUT_SECONDS)
        rules = self._tools.get(tool := (call.tool, call.version))
        if rules is None or call.ready_at > now:
            self.backoffs.add(call.ready_at, call.partition, call.lane)
            return
        if rules.cache_seconds:
            call.cached = self._cache.get(call, now) is not None
        principal = call.principal if tool in self._per_principal else None
        large, isolated = call.size > LARGE_BYTES, call.crashes >= ISOLATED_CRASHES
        is_free = call.cached or call.is_under_way
        needs = (*tool, call.tenant, principal, is_free, large, isolated, call.priority)
        queue = self.queues.get(needs)
        if queue is None:
            buckets = () if is_free else buckets_of(rules.limits, call.tenant, principal)
            slots = _CONNECTIONS if call.effect == "transactional" else call.tool
            queue = self.queues[needs] = ReadyQueue(Needs(*needs), buckets, (slots, *buckets))
        call.queue = queue
        queue.calls[call] = queue.untold[call] = None
        if queue.buckets:
            self.unchecked[call] = None

    def _is_shut_out(self, call: OpenCall) -> bool:
        own = call.call_hash if call.passes_own_lost_attempt else b""
        return any(self.shut.get(lane, own) != own for lane in call.lanes)

    def block(self, call: OpenCall, blocker: bytes) -> None:
        self.remove(call)
        call.state, call.blocker = "waiting", blocker
        self._blocked.setdefault(blocker, {})[call] = None

    def unblock(self, blocker: bytes, now: float) -> None:
        """The ledger would say so too, but a batch later."""
        for call in list(self._blocked.get(blocker, ())):
            self.add(call, now)

    def remove(self, call: OpenCall) -> None:
        if blocker := call.blocker:
            call.blocker = None
            del self._blocked[blocker][call]
            if not self._blocked[blocker]:
                del self._blocked[blocker]
        if queue := call.queue:
            call.queue = None
            del queue.calls[call]
            queue.untold.pop(call, None)
            self.unchecked.pop(call, None)
            if not queue.calls:
                self.close_if_empty(queue)

    def close_if_empty(self, queue: ReadyQueue) -> None:
        if not queue.calls and not queue.paged_out:
            del self.queues[queue.needs]
