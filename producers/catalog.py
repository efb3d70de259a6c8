"""The tools of a namespace, kept current from the catalog topic."""

import asyncio
import logging

from pydantic import ValidationError

from ..contracts.keys import KeyReader
from ..contracts.messages import CatalogEntry
from ..infra.kafka.connection import SEND_SECONDS
from ..infra.kafka.tail import Tail

log = logging.getLogger("toolrail")


class Catalog:
    def __init__(self, tail: Tail) -> None:
        self._tail = tail
        self._entries: dict[bytes, CatalogEntry] = {}
        self._versions: dict[str, dict[int, tuple[CatalogEntry, KeyReader]]] = {}
        self._read = asyncio.Condition()
        self._refreshing = asyncio.Lock()
        self._refreshes = 0

    async def follow(self) -> None:
        async for records in self._tail:
            for record in records:
                try:
                    self._entries[record.key] = CatalogEntry.model_validate_json(record.value or "")
                except ValidationError:
                    if record.value:
                        log.warning("skipped the unreadable catalog record %r", record.key)
                    self._entries.pop(record.key, None)
            self._versions = {}
            for entry in self._entries.values():
                self._versions.setdefault(entry.name, {})[entry.version] = entry, KeyReader(entry)
            async with self._read:
                self._read.notify_all()

    async def refresh(self) -> None:
        """Return once everything that was published before this call has been read."""
        begun = self._refreshes
        async with self._refreshing:
            if self._refreshes > begun:  # one that began after this call has done the work
                return
            self._refreshes += 1
            end = await self._tail.end()
            async with asyncio.timeout(SEND_SECONDS), self._read:
                await self._read.wait_for(lambda: self._tail.offset >= end)

    def find(self, name: str, version: int | None) -> tuple[CatalogEntry, KeyReader] | None:
        """The version that is named, or else the lowest. All have the same key for a record."""
        versions = self._versions.get(name)
        return (versions.get(version or 0) or versions[min(versions)]) if versions else None

    def entries(self) -> list[CatalogEntry]:
        return sorted(self._entries.values(), key=lambda entry: (entry.name, entry.version))
