"""Which of a client's earlier calls a new one must name in `after`. No I/O.

Kafka keeps the order of the records that have one record key, and a worker gives each its place as
it comes. So a call needs `after` only for an earlier one that shares a key and went another way, or
that may get its place late. A call that is named stands for all that it follows itself.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ..contracts.bounds import MAX_AFTER
from ..contracts.keys import Keys

# Past it the oldest are forgotten, so that a sender who outruns the workers needs 100 MB at most.
MAX_SENDS = 100_000
# An id that the caller gave may be one that the ledger knows. Naming it then waits for nothing, so
# this many calls of a key and partition are named, or fewer if one has a generated id.
LOOK_BACK_CALLS = 64
MAX_NAMED = MAX_AFTER // 2  # the other half is the caller's

T = TypeVar("T")
Name = tuple[str, str | None, str]  # a toolset, a tenant and an id


class Send(NamedTuple):
    name: Name
    keys: Keys  # of every version that it may get
    partition: int
    is_generated: bool  # its id, so the ledger can't know it
    may_be_forwarded: bool  # a worker may find another first key than its record has
    after: Sequence[Name]  # as the caller gave it


class _Past(NamedTuple):
    """Of a call that Kafka may lack."""

    rank: int
    may_follow: bool


@dataclass(eq=False, slots=True)
class _Call:
    send: Send
    rank: int  # in the order of first sending. It follows only lower ranks, so none can circle.
    may_follow: bool = False  # a record of it has an `after`
    follows: Sequence[Name] = ()
    is_open_ended: bool = False  # it may await a call that is yet to be sent
    sends: int = 0  # that have neither failed nor been answered

    def is_ahead_of(self, send: Send) -> bool:
        """Whether it gets its place first without being named."""
        own = self.send
        if self.may_follow or own.may_be_forwarded or send.may_be_forwarded:
            return False
        return own.partition == send.partition and own.keys[0] == send.keys[0]


class Unanswered:
    """Each send has a token, and ends with `answered`, `failed` or `withdraw`."""

    def __init__(self) -> None:
        self._sends: dict[str, Send] = {}
        self._ranks = itertools.count()
        # The rest is empty until a send can go another way than its key's other calls.
        self._calls: dict[Name, _Call] = {}
        self._lanes: dict[tuple[str, str], dict[int, dict[_Call, None]]] = {}  # then by partition
        self._failed: dict[Name, _Past] = {}
        self._awaited: dict[
            Name, int
        ] = {}  # unsent calls, with the lowest rank that may await each

    def __len__(self) -> int:
        return len(self._sends)

    def add(self, token: str, send: Send) -> Sequence[Name]:
        """Give the calls that this one must follow, beside those of its own `after`."""
        for oldest in _excess(self._sends):
            self._end(oldest)
        follows: Sequence[Name] = ()
        may_cross = len(send.keys) > 1 or send.may_be_forwarded or send.after
        if self._calls or may_cross or send.name in self._failed:
            for earlier in () if self._calls else self._sends.values():
                self._enter(earlier).sends += 1
            follows = self._follow(send)
        self._sends[token] = send
        return follows

    def answered(self, token: str, *, missed_one: bool = False) -> None:
        """`missed_one` says that a call which it named never came. No other shall wait for that."""
        if (call := self._end(token)) and missed_one and not call.send.after:
            missed = set(call.follows)
            for other in [each for each, send in self._sends.items() if send.name in missed]:
                self._end(other)

    def failed(self, token: str) -> None:
        """Kafka may lack it, so no later call names it. If it is sent again, it keeps its rank."""
        if (call := self._end(token)) and (self._calls or call.may_follow):
            self._failed[call.send.name] = _Past(call.rank, call.may_follow)
            for oldest in _excess(self._failed):
                del self._failed[oldest]

    def withdraw(self, token: str) -> None:
        """It was not sent after all, and nor was any that was added since."""
        self._end(token)

    def _follow(self, send: Send) -> Sequence[Name]:
        call = self._enter(send)
        awaited_from = self._awaited.pop(send.name, call.rank)
        # A resend names what the first did, unless one of those has failed since.
        if not call.sends or any(name in self._failed for name in call.follows):
            by_key = [self._earlier(call, key, awaited_from) for key in call.send.keys]
            latest_first = itertools.chain.from_iterable(itertools.zip_longest(*by_key))
            earlier = list(dict.fromkeys(filter(None, latest_first)))[:MAX_NAMED]
            call.follows = [each.send.name for each in earlier]
            call.is_open_ended |= any(each.is_open_ended for each in earlier)
        call.sends += 1
        call.may_follow |= bool(call.follows or send.after)
        for name in send.after:
            if name not in self._calls:
                self._awaited[name] = min(awaited_from, self._awaited.get(name, awaited_from))
            call.is_open_ended |= name not in self._calls or self._calls[name].is_open_ended
        for oldest in _excess(self._awaited):
            del self._awaited[oldest]
        return call.follows

    def _earlier(self, call: _Call, key: str, awaited_from: int) -> Iterator[_Call]:
        """Those to name for one key, the latest first. None of them may be awaiting this call."""
        found = []
        for calls in self._lanes[call.send.name[0], key].values():
            earlier = (
                each
                for each in reversed(calls)
                if each.rank < (awaited_from if each.is_open_ended else call.rank)
            )
            for each in itertools.islice(earlier, LOOK_BACK_CALLS):
                found.append(each)
                if each.send.is_generated:
                    break
        for each in sorted(found, key=lambda each: -each.rank):
            if not each.is_ahead_of(call.send):
                yield each
            if each.send.is_generated:
                return

    def _enter(self, send: Send) -> _Call:
        if call := self._calls.get(send.name):
            return call
        past = self._failed.pop(send.name, None) or _Past(next(self._ranks), may_follow=False)
        call = self._calls[send.name] = _Call(send, *past)
        for key in send.keys:
            lane = self._lanes.setdefault((send.name[0], key), {})
            lane.setdefault(send.partition, {})[call] = None
        return call

    def _end(self, token: str) -> _Call | None:
        send = self._sends.pop(token, None)
        if not (send and self._calls):
            return None
        call = self._calls[send.name]
        call.sends -= 1
        if not call.sends:
            self._remove(call)
        return call

    def _remove(self, call: _Call) -> None:
        name, partition = call.send.name, call.send.partition
        del self._calls[name]
        for key in call.send.keys:
            lane = self._lanes[name[0], key]
            del lane[partition][call]
            if not lane[partition]:
                del lane[partition]
            if not lane:
                del self._lanes[name[0], key]
        if not self._calls:
            self._awaited.clear()


def _excess(table: Collection[T]) -> Sequence[T]:
    """The oldest tenth of a table that is full."""
    return list(itertools.islice(table, MAX_SENDS // 10)) if len(table) >= MAX_SENDS else ()
