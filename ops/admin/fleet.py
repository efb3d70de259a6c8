"""Pausing tools, and changing a toolset's shape."""

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...infra.settings import WorkerSettings
from ...tools import Toolset
from . import shape
from .session import NotFound, Session


class Fleet(Session):
    async def pause(
        self, name: str | None = None, *, tool: str | None = None, toolset: str | None = None
    ) -> None:
        """Start no more calls of a tool or a toolset. `name` may be either."""
        await self._fetch(self._ledger.sql.pause, *await self._named(name, tool, toolset))

    async def resume(
        self, name: str | None = None, *, tool: str | None = None, toolset: str | None = None
    ) -> list[str]:
        """Undo a pause, and give what else of that toolset is still paused.

        It also reopens the limits that a tool has shut, and `name` may be a limit's.
        """
        sql = self._ledger.sql
        is_limit = bool(name and await self._fetch(sql.limit_exists, printable(name)))
        if name and is_limit:
            await self._fetch(sql.reopen_limits, printable(name), None, None)
            if not await self._fetch(sql.toolset_of, printable(name)):
                return []
        toolset, tool = await self._named(name, tool, toolset)
        await self._fetch(sql.resume, toolset, tool)
        await self._fetch(sql.reopen_limits, None, toolset, tool)
        rows = await self._fetch(sql.paused, toolset)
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

    async def _named(self, name: str | None, tool: str | None, toolset: str | None) -> list[str]:
        given = [each for each in (name, tool, toolset) if each]
        if len(given) != 1:
            raise ToolrailError("Name one tool or one toolset.")
        rows = await self._fetch(self._ledger.sql.toolset_of, printable(given[0]))
        found = [list(row) for row in rows if name or bool(row["tool"]) == bool(tool)]
        if not found:
            kind = "tool or toolset" if name else "tool" if tool else "toolset"
            raise NotFound(f"There is no {kind} named {given[0]!r}.")
        if len(found) > 1:
            raise ToolrailError(f"{name!r} is both a tool and a toolset. Say which you mean.")
        return found[0]
