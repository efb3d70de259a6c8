"""A run's records in a store."""

import asyncio
import hashlib
import json
from collections.abc import Callable

from ...infra.errors import ToolrailError
from .records import Record, Started, decode, encode
from .state import State
from .stores import Store


def name_of(namespace: str, tenant: str | None, run_id: str) -> str:
    """A run's name in a store. It also tells one run's call ids from another's."""
    return hashlib.sha256(json.dumps([namespace, tenant, run_id]).encode()).hexdigest()


class Journal:
    def __init__(self, store: Store, namespace: str, tenant: str | None, run_id: str) -> None:
        self._store, self._namespace, self._tenant = store, namespace, tenant or None
        self.run_id = run_id
        self.name = name_of(namespace, self._tenant, run_id)
        self.records: list[Record] = []
        self.on_record: Callable[[], object] = lambda: None
        self.state: State

    def of(self, run_id: str) -> "Journal":
        """Another run of the same tenant."""
        return Journal(self._store, self._namespace, self._tenant, run_id)

    async def load(self) -> bool:
        """Read the records that it lacks. Says whether the run has any."""
        self.read(await self._store.load(self.name))
        return bool(self.records)

    def read(self, texts: list[str]) -> None:
        for text in texts[len(self.records) :]:
            try:
                self._apply(decode(text))
            except (ValueError, LookupError, AttributeError) as error:
                raise ToolrailError(
                    f"Record {len(self.records)} of run {self.run_id!r} is damaged, "
                    "or was saved by a later release."
                ) from error

    async def add(self, record: Record) -> None:
        """Once begun it is finished, even if cancelled, so that `state` is what was saved."""
        saving = asyncio.create_task(self._save(encode(record)))
        try:
            await asyncio.shield(saving)
        except asyncio.CancelledError:
            await asyncio.gather(saving, return_exceptions=True)
            raise

    async def _save(self, text: str) -> None:
        record = decode(text)
        await self._store.append(self.name, len(self.records), text)
        self._apply(record)
        self.on_record()

    def _apply(self, record: Record) -> None:
        if isinstance(record, Started):
            self.state = State(record)
        else:
            self.state.apply(record)
        self.records.append(record)

    async def earlier(self) -> list[State]:
        """The runs that this one continues, oldest first."""
        states, after = list[State](), self.state.start.after
        while after:
            journal = self.of(after)
            if not await journal.load():
                raise ToolrailError(f"Run {after!r}, which this continues, is no longer saved.")
            states.append(journal.state)
            after = journal.state.start.after
        return states[::-1]
