"""Listing calls, and telling one call's story."""

import contextlib
import re
from datetime import datetime
from typing import Any, Unpack

from pydantic import BaseModel

from ...contracts.records import hash_range
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ..filters import CallFilter
from .cursors import read_cursor
from .filters import call_filter_values
from .session import Session
from .story import CallSummary, Story, steps_of, story_of, summary_of
from .waits import waits_of

MAX_LISTED_CALLS = 10_000  # a list is held in memory
MAX_SHOWN_STEPS = 2000
MAX_EVENTS = 200  # each may have a traceback, and a breaker's probes add them without end


class Match(BaseModel):
    field: str
    """`id`, or the name of a filter."""
    value: str
    call: CallSummary | None = None
    """The newest that it finds."""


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
        has_index = any(where.get(name) for name in ("run_id", "key", "principal"))
        fetch = self._fetch if has_index else self._report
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
        self,
        row: Row,
        *,
        shared: tuple[str, ...] = (),
        details: bool = True,
        decisions: bool = False,
    ) -> Story:
        """Another call is named only if it has the `shared` columns in common with this one.

        Without `details`, only `decisions` keeps who has decided what, and why.
        """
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
            if not (decisions and event.actor):
                event.detail, event.actor = "", None
        return story

    async def search(self, text: str, *, tenant: str | None = None) -> list[Match]:
        """What the text names, as it stands or else nearly: an id, a key, a run and so on.

        A key may be given without the rest of its template.
        """
        sql, word = self._ledger.sql, text.strip()
        specs = await self._specs()
        spellings = list(dict.fromkeys(filter(None, (text, word, word.lower(), word.upper()))))
        templates = {template for spec in specs for template in spec.keys}
        found = []
        for each in spellings:
            with contextlib.suppress(UnicodeError):
                rows = await self._fetch(
                    sql.calls_by_id, *hash_range(each), each.encode(), None, None
                )
                calls = [c for c in map(summary_of, rows) if tenant in (None, c.tenant or "")]
                found += [Match(field="id", value=each, call=call) for call in calls]
            keys = sorted({each, *(_filled(template, each, tenant) for template in templates)})
            guesses = [*(("key", key) for key in keys), ("run_id", each), ("principal", each)]
            for field, value in (*guesses, ("code", each)):
                where: Any = {field: value, "tenant": tenant}
                if calls := await self.calls(limit=1, **where):
                    found.append(Match(field=field, value=value, call=calls[0]))
            if found:
                break
        tools = {spec.name for spec in specs if spec.name.lower() == word.lower()}
        return found + [Match(field="tool", value=name) for name in sorted(tools)]


def _filled(template: str, value: str, tenant: str | None) -> str:
    """The value alone, if the template needs more than that."""
    template = template.replace("{principal.tenant}", tenant) if tenant else template
    key, count = re.subn(r"\{[^{}]*\}", lambda _: value, template)
    return key if count == 1 else value


def _place(cursor: str | None) -> tuple[datetime | None, bytes | None]:
    return read_cursor(cursor) if cursor else (None, None)
