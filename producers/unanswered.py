"""Which of a client's earlier calls a new one must name in `after`. No I/O.

Kafka keeps the order of the records that have one record key, and a worker gives each its place as
it comes. So a call needs `after` only for an earlier one that shares a key and went another way, or
that may get its place late. A call that is named stands for all that it follows itself.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..contracts.bounds import MAX_AFTER
from ..contracts.keys import Keys

# Past it the oldest are forgotten, so that a sender who outruns the workers needs 100 MB at most.
MAX_SENDS = 100_000
# An id that the caller gave may be one that the ledger knows. Naming it then waits for nothing, so
# this many calls of a key and partition are named, or fewer if one has a generated id.
LOOK_BACK_CALLS = 8
MAX_NAMED = MAX_AFTER // 2  # the other half is the caller's

Name = tuple[str, str | None, str]  # a toolset, a tenant and an id


class Send(NamedTuple):
    name: Name
    keys: Keys  # of every version that it may get
    partition: int
    is_generated: bool  # its id, so the ledger can't know it
    may_be_forwarded: bool  # a worker may find another first key than its record has
    after: Sequence[Name]  # as the caller gave it


@dataclass(eq=False, slots=True)
class _Call:
    send: Send
    number: int  # in the order of sending
    rank: int  # its number, unless it was named or sent before. It follows only lower ranks.
    follows: Sequence[Name] = ()
    sends: int = 0  # that have neither failed nor been answered

    def is_ahead_of(self, send: Send) -> bool:
        """Whether it gets its place first without being named."""
        own = self.send
        if self.follows or own.after or own.may_be_forwarded or send.may_be_forwarded:
            return False
        return own.partition == send.partition and own.keys[0] == send.keys[0]


class Unanswered:
    """Each send has a token, and ends with `answered`, `failed` or `withdraw`."""

    def __init__(self) -> None:
        self._sends: dict[str, Send] = {}
        self._numbers = itertools.count()
        # The rest is empty until a send can go another way than its key's other calls.
        self._calls: dict[Name, _Call] = {}
        self._lanes: dict[tuple[str, str], dict[int, dict[_Call, None]]] = {}  # then by partition
        self._ranks: dict[Name, int] = {}  # of calls that others may await, and that Kafka may lack

    def __len__(self) -> int:
        return len(self._sends)

    def add(self, token: str, send: Send) -> Sequence[Name]:
        """Give the calls that this one must follow, beside those of its own `after`."""
        if len(self._sends) >= MAX_SENDS:
            for oldest in list(itertools.islice(self._sends, MAX_SENDS // 10)):
                self._end(oldest)
        follows: Sequence[Name] = ()
        if self._calls or len(send.keys) > 1 or send.may_be_forwarded or send.after:
            for earlier in () if self._calls else self._sends.values():
                self._enter(earlier).sends += 1
            follows = self._follow(send)
        self._sends[token] = send
        return follows

    def answered(self, token: str, *, missed_one: bool = False) -> None:
        """`missed_one` says that a call which it named never came. No other shall wait for that."""
        if (call := self._end(token)) and missed_one:
            missed = set(call.follows)
            for other in [each for each, send in self._sends.items() if send.name in missed]:
                self._end(other)

    def failed(self, token: str) -> None:
        """Kafka may lack it, so no later call names it. If it is sent again, it keeps its rank."""
        if call := self._end(token):
            self._reserve(call.send.name, call.rank)

    def withdraw(self, token: str) -> None:
        """It was not sent after all, and nor was any that was added since."""
        if (call := self._end(token)) and call.rank != call.number:
            self._reserve(call.send.name, call.rank)

    def _follow(self, send: Send) -> Sequence[Name]:
        call = self._enter(send)
        # A resend names what the first did, unless one of those has failed since.
        if not call.sends or any(name in self._ranks for name in call.follows):
            by_key = [self._earlier(call, key) for key in call.send.keys]
            latest_first = itertools.chain.from_iterable(itertools.zip_longest(*by_key))
            call.follows = list(dict.fromkeys(filter(None, latest_first)))[:MAX_NAMED]
        call.sends += 1
        for name in send.after:  # one that is sent later must not be made to follow this one
            self._reserve(name, call.rank)
        return call.follows

    def _earlier(self, call: _Call, key: str) -> Iterator[Name]:
        """Those to name for one key, the latest first."""
        found = []
        for calls in self._lanes[call.send.name[0], key].values():
            earlier = (each for each in reversed(calls) if each.rank < call.rank)
            for each in itertools.islice(earlier, LOOK_BACK_CALLS):
                found.append(each)
                if each.send.is_generated:
                    break
        for each in sorted(found, key=lambda each: -each.number):
            if not each.is_ahead_of(call.send):
                yield each.send.name
            if each.send.is_generated:
                return

    def _enter(self, send: Send) -> _Call:
        if call := self._calls.get(send.name):
            return call
        number = next(self._numbers)
        call = self._calls[send.name] = _Call(send, number, self._ranks.pop(send.name, number))
        for key in send.keys:
            lane = self._lanes.setdefault((send.name[0], key), {})
            lane.setdefault(send.partition, {})[call] = None
        return call

    def _reserve(self, name: Name, rank: int) -> None:
        if self._calls and name not in self._calls:
            if len(self._ranks) >= MAX_SENDS:
                self._ranks = dict(itertools.islice(self._ranks.items(), MAX_SENDS // 10, None))
            self._ranks[name] = min(rank, self._ranks.get(name, rank))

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
            self._ranks.clear()
