"""Listing calls, and telling one call's story."""

from datetime import datetime
from typing import Unpack

from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from .cursors import read_cursor
from .filters import CallFilter, call_filter_values
from .session import Session
from .story import CallSummary, Story, steps_of, story_of, summary_of
from .waits import waits_of

MAX_LISTED_CALLS = 10_000  # a list is held in memory
MAX_SHOWN_STEPS = 2000
MAX_EVENTS = 200  # each may have a traceback, and a breaker's probes add them without end


class Calls(Session):
    async def calls(
        self, *, limit: int = 50, after: str | None = None, **where: Unpack[CallFilter]
    ) -> list[CallSummary]:
        """The calls that match every filter, newest first. Times are those of admission.

        For the next page, give the last call's `cursor` as `after`.
        """
        values = call_filter_values(where)
        if not 1 <= limit <= MAX_LISTED_CALLS:
            raise ToolrailError(f"The limit must be from 1 to {MAX_LISTED_CALLS:,}.")
        fetch = self._report if where.get("run_id") is None else self._fetch  # a run has an index
        rows = await fetch(self._ledger.sql.newest_calls, *values, limit, *_place(after))
        return list(map(summary_of, rows))

    async def story(
        self,
        id: str,
        *,
        toolset: str | None = None,
        tenant: str | None = None,
        principal: str | None = None,
    ) -> Story:
        """One call's story. Name the toolset or tenant if ids are shared.

        With `principal`, it is what that principal of `tenant` (or of none) may know: no call of
        another exists, and events have neither details, which hold tracebacks, nor actors.
        """
        if principal is None:
            return await self._story(await self._find(id, toolset, tenant))
        row = await self._find(id, toolset, tenant or "", principal=principal)
        return await self._story(row, shared=("tenant", "principal"), details=False)

    async def _story(
        self, row: Row, *, shared: tuple[str, ...] = (), details: bool = True
    ) -> Story:
        """Another call is named only if it has the `shared` columns in common with this one."""
        ledger, waits, steps = self._ledger, [], []
        async with self._transaction() as db:
            events = await db.fetch(ledger.sql.latest_events, row["call_hash"], MAX_EVENTS)
            if not row["result"]:
                waits = await waits_of(ledger, db, row, shared)
            if row["effect"] == "workflow":
                steps = await db.fetch(ledger.sql.step_tree, row["call_hash"], MAX_SHOWN_STEPS + 1)
        story = story_of(row, events, waits, await self._redaction())
        story.steps = steps_of(row["call_hash"], steps[:MAX_SHOWN_STEPS])
        story.steps_omitted = len(steps) > MAX_SHOWN_STEPS
        for event in () if details else story.events:
            event.detail, event.actor = "", None
        return story


def _place(cursor: str | None) -> tuple[datetime | None, bytes | None]:
    return read_cursor(cursor) if cursor else (None, None)
