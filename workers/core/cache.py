"""Outputs of reads, kept by the owner of their keys' partitions."""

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


class Cache:
    """A write can't start while a read of its key runs, so no read stores what a write outdated."""

    def __init__(self) -> None:
        self._keys: OrderedDict[str | None, dict[int | None, _Item]] = OrderedDict()
        self._bytes = 0
        self.generation = 0  # a read that began in another may have been passed elsewhere

    def get(self, call: OpenCall, now: float) -> bytes | None:
        item = self._keys.get(call.key, {}).get(call.fingerprint)
        if item is None or item.until < now or item.version != call.version or not call.payload:
            return None
        return item.output if item.principal == call.sent().principal else None

    def put(self, call: OpenCall, output: bytes, until: float, generation: int) -> None:
        if generation != self.generation:
            return
        items = self._keys.setdefault(call.key, {})
        self._keys.move_to_end(call.key)
        if old := items.pop(call.fingerprint, None):
            self._bytes -= _size(old)
        items[call.fingerprint] = item = _Item(output, until, call.version, call.sent().principal)
        self._bytes += _size(item)
        while self._bytes > MAX_BYTES:
            self.drop(next(iter(self._keys)))

    def drop(self, key: str | None) -> None:
        self._bytes -= sum(map(_size, self._keys.pop(key, {}).values()))

    def clear(self) -> None:
        self._keys.clear()
        self._bytes = 0
        self.generation += 1


def _size(item: _Item) -> int:
    return len(item.output) + ITEM_BYTES
