"""Reading dead letters, and closing them by hand."""

import json
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, Unpack

from pydantic import BaseModel, Field

from ...contracts.messages import Applied, Error, Principal, only_key
from ...contracts.records import idempotency_key
from ...contracts.versions.changes import Change
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...workers.for_ops import UNREADABLE, Redaction, encode_output
from ..filters import LetterFilter
from .cursors import read_number
from .decisions import deciding
from .filters import filter_values
from .session import LETTER, Session
from .story import shown_event
from .views import Event, shown_call

FIRST_LETTERS, PAGE_LETTERS = 100, 2000  # most readers want only a screenful
MAX_NAMED_CALLS = 20


class Letter(BaseModel):
    id: str
    toolset: str
    tenant: str | None
    revision: int
    tool: str
    key: str | None
    keys: list[str] = Field(default_factory=only_key)
    applied: Applied | None
    error: Error
    attempts: int
    finished_at: datetime
    principal: Principal | None
    arguments: Any
    idempotency_key: str
    """What its tool had as `ctx.idempotency_key`, by which a provider may know the call."""
    holds_key: bool
    overtaken: bool
    """A later call has written to its key or redone it, so a replay needs `include_overtaken`."""
    redone: bool
    """Its caller has since sent the same under another id."""
    cursor: str
    record: str | None = None
    """Only of a malformed one. Bytes that are not UTF-8 are written as escapes."""
    events: list[Event] | None = None
    """A list of letters leaves them out."""


class Cause(BaseModel):
    """The open dead letters of one tool with one code, whose messages say the same."""

    toolset: str
    tool: str
    code: str
    cause: str
    """For the filter of that name."""
    count: int
    unknown: int
    """How many of them may have taken effect."""
    overtaken: int
    """How many of them a later call has overtaken or redone."""
    first_at: datetime
    last_at: datetime
    example_id: str
    example_message: str


class Letters(Session):
    async def dead_letters(
        self, *, after: str | None = None, **where: Unpack[LetterFilter]
    ) -> AsyncIterator[Letter]:
        """The open dead letters, oldest first. To go on from one, give its `cursor` as `after`."""
        query, values = self._ledger.sql.letters_after, filter_values(where)
        redaction, position = await self._redaction(), read_number(after) if after else 0
        size = FIRST_LETTERS
        while page := await self._fetch(query, *values, position, size):
            position, size = page[-1]["first_position"], PAGE_LETTERS
            for row in page:
                yield _letter(row, row, redaction, self._ledger.namespace)

    async def dead_letter(
        self, id: str, *, toolset: str | None = None, tenant: str | None = None
    ) -> Letter:
        """One open dead letter with its events. Name the toolset or tenant if ids are shared."""
        row = await self._find(id, toolset, tenant, LETTER)
        redaction = await self._redaction()
        (marks,) = await self._fetch(self._ledger.sql.one_letter, row["call_hash"])
        letter = _letter(row, marks, redaction, self._ledger.namespace)
        redactor = shown_call(row, redaction).redactor
        events = await self._fetch(self._ledger.sql.events_of, row["call_hash"])
        letter.events = [shown_event(each, [redactor] if redactor else []) for each in events]
        return letter

    async def dead_letter_summary(self, **where: Unpack[LetterFilter]) -> list[Cause]:
        """The open dead letters by tool and cause, the most frequent first."""
        return await self._causes(where, judge=True)

    async def _causes(self, where: LetterFilter, *, judge: bool) -> list[Cause]:
        """Unless it is to `judge` each letter, none counts as overtaken."""
        causes, query = [], self._ledger.sql.letter_summary
        for row in await self._fetch(query, *filter_values(where), judge):
            example = json.loads(row["result"])
            message = example["error"]["message"]
            causes.append(Cause(**row, example_id=example["id"], example_message=message))
        return causes

    async def _stranded(self, toolset: str, versions: list[str]) -> list[Change]:
        """What retiring these versions, each `tool@version`, would leave unable to run."""
        query, found = self._ledger.sql.open_of_versions, []
        for tool, version, dead, count, ids in await self._report(
            query, toolset, versions, MAX_NAMED_CALLS
        ):
            named = ", ".join(repr(id.decode()) for id in ids)
            more = f", and {count - len(ids):,} more" if count > len(ids) else ""
            kind = "dead letters" if dead else "unfinished calls"
            message = f"These {kind} need it, and could not run: {named}{more}."
            found.append(Change(tool=tool, version=version, breaking=True, message=message))
        return found

    async def resolve(
        self,
        id: str,
        *,
        applied: bool,
        output: Any = None,
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
        revision: int | None = None,
    ) -> None:
        """Settle a letter with a new revision: `ok` with this output, or else `cancelled`."""
        returned = encode_output(output)
        if problem := returned.problem:
            raise ToolrailError(f"The output can't be sent. {problem.splitlines()[0]}")
        if output is not None and not applied:
            raise ToolrailError("A call that did not take effect has no output.")
        seen = await self._find(id, toolset, tenant, LETTER, revision)
        if seen["tool"] == UNREADABLE:
            raise ToolrailError("That record has nobody to answer. Discard it instead.")
        async with deciding(self, seen, by) as decision:
            await decision.check_steps()
            await decision.resolve(returned if applied else None)
            await decision.note("resolved", "It took effect." if applied else "It had no effect.")

    async def discard(
        self,
        id: str,
        *,
        reason: str = "",
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
        revision: int | None = None,
    ) -> None:
        """Close a letter, and publish nothing. A resend still gets the dead result."""
        seen = await self._find(id, toolset, tenant, LETTER, revision)
        async with deciding(self, seen, by) as decision:
            if await decision.db.fetchval(self._ledger.sql.is_awaited, seen["call_hash"]):
                raise ToolrailError("A workflow waits to hear if it took effect. Resolve it.")
            await decision.check_steps()
            await decision.discard()
            await decision.note("discarded", reason)


def _letter(row: Row, marks: Row, redaction: Redaction, namespace: str) -> Letter:
    principal, arguments, redactor = shown_call(row, redaction)
    shown = {"principal": principal, "arguments": arguments, "record": None, "events": None}
    place = {"holds_key": row["state"] == "held", "cursor": str(row["first_position"])}
    place |= {
        "overtaken": marks["is_overtaken"] or marks["is_redone"],
        "redone": marks["is_redone"],
        "idempotency_key": idempotency_key(namespace, row["call_hash"]),
    }
    letter = Letter.model_validate(json.loads(row["result"]) | shown | place)
    if row["code"] == "malformed":
        record = redactor.record(row["record"]) if redactor else row["record"]
        letter.record = record.decode(errors="backslashreplace")
    return letter
