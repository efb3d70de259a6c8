"""The operator's API."""

import contextlib
from collections.abc import AsyncIterator
from typing import Self, Unpack

from ...infra.errors import ToolrailError
from ...infra.ledger import Ledger, Row
from ...infra.ledger.migrate import version
from ...infra.settings import Settings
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
