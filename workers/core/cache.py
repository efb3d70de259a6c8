"""Outputs of reads, kept by the owner of their first keys' partitions."""

from collections import OrderedDict
from typing import NamedTuple

from ...contracts.messages import Principal
from .call import OpenCall

MAX_BYTES = 32 * 1024 * 1024
ITEM_BYTES = 1024  # what an output costs beside its own


class _Item(NamedTuple):
    output: bytes
    until: float
    version: int
    principal: Principal | None
    position: int  # of the read


class Cache:
    """A write can't start while a read of its key runs, so no read stores what a write outdated.

    A write that shares only a further key with a read may run on another worker, so the claim of a
    read that is here also asks the ledger for the last write on its keys.

    Inside a workflow's hold positions say nothing of that, so it has no cache.
    """

    def __init__(self) -> None:
        self._keys: OrderedDict[str | None, dict[int | None, _Item]] = OrderedDict()
        self._bytes = 0
        self.generation = 0  # a read that began in another may have been passed elsewhere

    def __bool__(self) -> bool:
        return bool(self._keys)

    def has(self, call: OpenCall) -> bool:
        return not call.writes and call.key is not None and call.key in self._keys

    def get(self, call: OpenCall, now: float) -> bytes | None:
        item = self._keys.get(call.key, {}).get(call.fingerprint)
        if (
            call.hold
            or item is None
            or item.until < now
            or item.version != call.version
            or not call.payload
        ):
            return None
        return item.output if item.principal == call.sent().principal else None

    def put(self, call: OpenCall, output: bytes, until: float, generation: int) -> None:
        if generation != self.generation or call.hold:
            return
        items = self._keys.setdefault(call.key, {})
        self._keys.move_to_end(call.key)
        if old := items.pop(call.fingerprint, None):
            self._bytes -= _size(old)
        item = _Item(output, until, call.version, call.sent().principal, call.position)
        items[call.fingerprint] = item
        self._bytes += _size(item)
        while self._bytes > MAX_BYTES:
            self.drop(next(iter(self._keys)))

    def drop(self, key: str | None) -> None:
        self._bytes -= sum(map(_size, self._keys.pop(key, {}).values()))

    def drop_before(self, call: OpenCall, position: int) -> None:
        if any(item.position < position for item in self._keys.get(call.key, {}).values()):
            self.drop(call.key)

    def clear(self) -> None:
        self._keys.clear()
        self._bytes = 0
        self.generation += 1


def _size(item: _Item) -> int:
    return len(item.output) + ITEM_BYTES
