"""The tools of a namespace, kept current from the catalog topic."""

import asyncio
import logging
from collections.abc import Sequence

from ..contracts.aliases import aliases_of
from ..contracts.keys import KeyReader
from ..contracts.messages import CatalogEntry
from ..infra.kafka.connection import SEND_SECONDS
from ..infra.kafka.tail import Tail

log = logging.getLogger("toolrail")

Known = tuple[CatalogEntry, KeyReader]


class Catalog:
    def __init__(self, tail: Tail) -> None:
        self._tail = tail
        self._entries: dict[bytes, Known] = {}
        self._versions: dict[str, dict[int, Known]] = {}
        self._lowest: dict[str, Known] = {}
        self._rekeyed: set[str] = set()  # the tools whose versions have different keys
        self.sealing_keys: dict[str, str] = {}  # of the tools with secrets in any version
        self.aliased: set[str] = set()  # the tools with fields that models know by other names
        self._read = asyncio.Condition()
        self._refreshing = asyncio.Lock()
        self._begun = self._finished = 0  # the numbers of refreshes

    async def follow(self) -> None:
        async for records in self._tail:
            for record in records:
                try:
                    entry, _ = self._entries[record.key] = _read(record.value or b"")
                    if aliases_of(entry.input_schema):
                        self.aliased.add(entry.name)
                except ValueError:
                    if record.value:
                        log.warning("skipped the unreadable catalog record %r", record.key)
                    self._entries.pop(record.key, None)
            self._versions = {}
            for entry, keys in self._entries.values():
                self._versions.setdefault(entry.name, {})[entry.version] = entry, keys
            self._lowest = {name: each[min(each)] for name, each in self._versions.items()}
            self._rekeyed = {
                entry.name
                for entry, _ in self._entries.values()
                if entry.keys != self._lowest[entry.name][0].keys
            }
            self.sealing_keys = {
                entry.name: entry.sealing_key
                for entry, _ in self._entries.values()
                if entry.sealing_key
            }
            async with self._read:
                self._read.notify_all()

    async def refresh(self) -> None:
        """Return once everything that was published before this call has been read."""
        begun = self._begun
        async with self._refreshing:
            if self._finished > begun:  # one that began after this call has done the work
                return
            self._begun += 1
            end = await self._tail.end()
            async with asyncio.timeout(SEND_SECONDS), self._read:
                await self._read.wait_for(lambda: self._tail.offset >= end)
            self._finished = self._begun

    def find(self, name: str, version: int | None) -> Known | None:
        """The version that is named, or else the lowest."""
        named = version and self._versions.get(name, {}).get(version)
        return named or self._lowest.get(name)

    def other_keys(self, found: CatalogEntry, version: int | None) -> Sequence[KeyReader]:
        """Of the versions with other keys that a call may get in place of the one found."""
        if found.name not in self._rekeyed or version == found.version:
            return ()
        versions = self._versions[found.name].values()
        return [keys for entry, keys in versions if entry.keys != found.keys]

    def newest(self, name: str) -> int | None:
        return max(self._versions.get(name, ()), default=None)

    def entries(self) -> list[CatalogEntry]:
        entries = (entry for entry, _ in self._entries.values())
        return sorted(entries, key=lambda entry: (entry.name, entry.version))


def _read(value: bytes) -> Known:
    """Raise ValueError for what can't be used, such as a newer worker's kind of key."""
    entry = CatalogEntry.model_validate_json(value)
    if entry.partitions < 1:
        raise ValueError("no partitions")
    return entry, KeyReader(entry)
