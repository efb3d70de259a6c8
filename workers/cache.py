"""Outputs of reads, kept by the owner of their keys' partitions."""

import time
from collections import OrderedDict
from typing import NamedTuple

from ..contracts.messages import Principal
from .entry import Entry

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
        self.era = 0  # a read that began in another may have been passed on another worker

    def has(self, entry: Entry) -> bool:
        return entry.call is not None and self.get(entry) is not None

    def get(self, entry: Entry) -> bytes | None:
        item = self._keys.get(entry.key, {}).get(entry.action)
        if item is None or item.until < time.monotonic() or item.version != entry.version:
            return None
        return item.output if item.principal == entry.sent().principal else None

    def put(self, entry: Entry, output: bytes, until: float, era: int) -> None:
        if era != self.era:
            return
        items = self._keys.setdefault(entry.key, {})
        self._keys.move_to_end(entry.key)
        if old := items.pop(entry.action, None):
            self._bytes -= _size(old)
        items[entry.action] = item = _Item(output, until, entry.version, entry.sent().principal)
        self._bytes += _size(item)
        while self._bytes > MAX_BYTES:
            self.drop(next(iter(self._keys)))

    def drop(self, key: str | None) -> None:
        self._bytes -= sum(map(_size, self._keys.pop(key, {}).values()))

    def clear(self) -> None:
        self._keys.clear()
        self._bytes = 0
        self.era += 1


def _size(item: _Item) -> int:
    return len(item.output) + ITEM_BYTES
