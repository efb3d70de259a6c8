"""The operator's API."""

import contextlib
from collections.abc import AsyncIterator
from typing import Self, Unpack

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...infra.kafka.connection import Connection
from ...infra.ledger import Ledger, Row
from ...infra.ledger.migrate import version
from ...infra.settings import Settings, WorkerSettings
from ...tools import Toolset
from . import shape
from .letters import Event, Filter, Letter, filter_values, letter_of
from .replay import Replay, replay

PAGE_LETTERS = 100
PATIENCE_SECONDS = 30


class Admin:
    """Use as `async with Admin() as admin`."""

    def __init__(
        self, *, kafka: str | None = None, postgres: str | None = None, namespace: str | None = None
    ) -> None:
        self._settings = Settings.load(kafka=kafka, postgres=postgres, namespace=namespace)
        self._exit = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        namespace = self._settings.namespace
        self._ledger = ledger = Ledger(
            self._settings.postgres_url,
            namespace,
            label="toolrail:admin",
            patience_seconds=PATIENCE_SECONDS,
        )
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(ledger)
            with ledger.explained():
                async with ledger.transaction() as db:
                    exists = await version(ledger, db)
            if not exists:
                raise ToolrailError(f"No worker has run in namespace {namespace!r} yet.")
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exit.aclose()

    async def dead_letters(self, **where: Unpack[Filter]) -> AsyncIterator[Letter]:
        """The open dead letters, oldest first."""
        async for row in self._letter_rows(where):
            yield letter_of(row)

    async def dead_letter(
        self, id: str, *, toolset: str | None = None, tenant: str | None = None
    ) -> Letter:
        """One open dead letter with its events. Name the toolset or tenant if ids are shared."""
        rows = [
            row async for row in self._letter_rows(Filter(id=id, toolset=toolset, tenant=tenant))
        ]
        letters = [letter_of(row) for row in rows]
        if not letters:
            raise ToolrailError(f"No open dead letter has the id {id!r}.")
        if len(letters) > 1:
            which = "; ".join(f"toolset {e.toolset}, tenant {e.tenant or ''!r}" for e in letters)
            raise ToolrailError(f"Several dead letters have the id {id!r}. Name one of: {which}.")
        with self._ledger.explained():
            events = await self._ledger.fetch(self._ledger.sql.events_of, rows[0]["ident"])
        letters[0].events = [Event(**each) for each in events]
        return letters[0]

    async def replay(
        self, *, include_unknown: bool = False, dry_run: bool = False, **where: Unpack[Filter]
    ) -> Replay:
        """Run dead letters again, in their order, each at the back of its lane.

        Left open are those past their deadline and, unless included, those that may have applied.
        """
        with self._ledger.explained():
            return await replay(
                self._ledger, where, include_unknown=include_unknown, dry_run=dry_run
            )

    async def pause(
        self, name: str | None = None, *, tool: str | None = None, toolset: str | None = None
    ) -> None:
        """Start no more calls of a tool or a toolset. `name` may be either."""
        with self._ledger.explained():
            await self._ledger.fetch(
                self._ledger.sql.pause, *await self._named(name, tool, toolset)
            )

    async def resume(
        self, name: str | None = None, *, tool: str | None = None, toolset: str | None = None
    ) -> list[str]:
        """Undo a pause, and give what else of that toolset is still paused."""
        with self._ledger.explained():
            toolset, tool = await self._named(name, tool, toolset)
            await self._ledger.fetch(self._ledger.sql.resume, toolset, tool)
            rows = await self._ledger.fetch(self._ledger.sql.paused, toolset)
        return [row["tool"] or toolset for row in rows]

    async def repartition(self, toolset: str, partitions: int) -> None:
        """Raise a drained toolset's partition count."""
        async with self._kafka() as kafka:
            await shape.repartition(self._ledger, kafka, printable(toolset), partitions)

    async def redefine(self, toolset: Toolset) -> list[str]:
        """Accept a drained toolset's changed keys and effects, and give the tools that changed."""
        settings = WorkerSettings.load(**self._settings.model_dump())
        async with self._kafka() as kafka:
            return await shape.redefine(self._ledger, kafka, settings, toolset)

    @contextlib.asynccontextmanager
    async def _kafka(self) -> AsyncIterator[Connection]:
        kafka = Connection(self._settings.kafka_servers)
        await kafka.start()
        try:
            with self._ledger.explained(), kafka.explained():
                yield kafka
        finally:
            await kafka.stop()

    async def _named(self, name: str | None, tool: str | None, toolset: str | None) -> list[str]:
        given = [each for each in (name, tool, toolset) if each]
        if len(given) != 1:
            raise ToolrailError("Name one tool or one toolset.")
        rows = await self._ledger.fetch(self._ledger.sql.toolset_of, printable(given[0]))
        found = [list(row) for row in rows if name or bool(row["tool"]) == bool(tool)]
        if not found:
            kind = "tool or toolset" if name else "tool" if tool else "toolset"
            raise ToolrailError(f"There is no {kind} named {given[0]!r}.")
        if len(found) > 1:
            raise ToolrailError(f"{name!r} is both a tool and a toolset. Say which you mean.")
        return found[0]

    async def _letter_rows(self, where: Filter) -> AsyncIterator[Row]:
        query, values, after = self._ledger.sql.letters_after, filter_values(where), 0
        while True:
            with self._ledger.explained():
                page = await self._ledger.fetch(query, *values, after, PAGE_LETTERS)
            for row in page:
                yield row
            if len(page) < PAGE_LETTERS:
                return
            after = page[-1]["seq"]
