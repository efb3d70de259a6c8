"""Cancelling calls, one or many."""

import asyncio
import contextlib
from typing import Literal, Unpack

from pydantic import BaseModel

from ..filters import CallFilter
from .decisions import AlreadyDecided, actor, deciding
from .filters import call_filter_values
from .session import Session

PAGE_CALLS = 1000
BUSY_SECONDS = 0.02  # until the rows that a worker was holding are tried again


class Cancellation(BaseModel):
    """How many calls were cancelled, or would be."""

    cancelled: int = 0
    """They will not run."""
    requested: int = 0
    """They have started. No further attempt will, and their results say what they did."""

    def _count(self, is_unstarted: bool) -> None:
        self.cancelled += is_unstarted
        self.requested += not is_unstarted


class Cancels(Session):
    async def cancel(
        self,
        id: str,
        *,
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
    ) -> Literal["cancelled", "requested", "finished"]:
        """End a call that has not started. It is too late for one that has `finished`.

        For one that has started it is only `requested`: no further attempt starts, a running read
        is interrupted, a running write hears of it in `ctx.progress`, and the result says the rest.
        """
        seen = await self._find(id, toolset, tenant)
        with contextlib.suppress(AlreadyDecided):
            async with deciding(self, seen, by, same_state=False) as decision:
                if not decision.row["result"]:
                    await decision.note("cancelled")
                    return "cancelled" if await decision.cancel() else "requested"
        return "finished"

    async def cancel_many(
        self, *, dry_run: bool = False, by: str | None = None, **where: Unpack[CallFilter]
    ) -> Cancellation:
        """Cancel the admitted calls that match every filter. Their workers then end them."""
        sql, report = self._ledger.sql, Cancellation()
        found = await self._report(sql.calls_to_cancel, *call_filter_values(where))
        for _, is_unstarted in found if dry_run else ():
            report._count(is_unstarted)
        for start in () if dry_run else range(0, len(found), PAGE_CALLS):
            page = found[start : start + PAGE_CALLS]
            while hashes := [row[0] for row in page]:
                async with self._transaction() as db:
                    marked = await db.fetch(sql.cancel_calls, hashes)
                    event = [row[0] for row in marked], "cancelled", b"", actor(by)
                    await db.execute(sql.add_decisions, *event)
                    page = await db.fetch(sql.still_uncancelled, hashes)
                for _, is_unstarted in marked:
                    report._count(is_unstarted)
                await asyncio.sleep(BUSY_SECONDS if page else 0)
        return report
