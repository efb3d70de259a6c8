"""Seeing and pausing schedules."""

from datetime import datetime

from pydantic import BaseModel

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...tools.schedules import Cron
from .session import NotFound, Session


class Schedule(BaseModel):
    toolset: str
    name: str
    tool: str
    cron: str
    zone: str
    paused: bool
    last_at: datetime | None
    """The last instant for which it has fired."""
    next_at: datetime | None
    """None while it is paused. It is in the past while no worker runs."""


class Schedules(Session):
    async def schedules(self) -> list[Schedule]:
        """Those that each toolset's newest worker has declared."""
        rows = await self._fetch(self._ledger.sql.every_schedule, None, None)
        return [Schedule(**row) for row in rows]

    async def pause_schedule(self, name: str, *, toolset: str | None = None) -> None:
        """It fires no more, also after a deploy. Calls that it has sent are left alone."""
        row = await self._schedule(name, toolset)
        await self._fetch(self._ledger.sql.pause_schedule, row["toolset"], name)

    async def resume_schedule(self, name: str, *, toolset: str | None = None) -> None:
        """It goes on with its next instant, and makes up for none."""
        row = await self._schedule(name, toolset)
        next_at = Cron(row["cron"], row["zone"]).after(row["now"])
        await self._fetch(self._ledger.sql.resume_schedule, row["toolset"], name, next_at)

    async def _schedule(self, name: str, toolset: str | None) -> Row:
        named = toolset and printable(toolset), printable(name)
        rows = await self._fetch(self._ledger.sql.every_schedule, *named)
        if not rows:
            raise NotFound(f"There is no schedule named {name!r}.")
        if len(rows) > 1:
            toolsets = ", ".join(row["toolset"] for row in rows)
            raise ToolrailError(f"Several toolsets have a schedule {name!r}. Name one: {toolsets}.")
        return rows[0]
