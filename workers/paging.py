"""Filling the backlog from the ledger, a page in each turn."""

import time

from ..infra.ledger import Ledger, Row
from .backlog import LANE_WINDOW, Backlog
from .entry import Entry
from .ownership import Owned
from .reader import Reader
from .turn import Turn

# Small enough that the calls which share the turn are not held up for long.
PAGE_LANES = 500
PAGE_ENTRIES = 1500
NEWS_SECONDS = 2  # for this worker to hear of one that has just started


class Paging:
    def __init__(
        self, ledger: Ledger, toolset: str, reader: Reader, backlog: Backlog, deploy_wait: float
    ) -> None:
        self._sql = ledger.sql
        self._toolset = toolset
        self._reader = reader
        self._backlog = backlog
        self._deploy_wait = deploy_wait
        self.nudged = False

    def is_due(self, owned: dict[int, Owned], now: float) -> bool:
        sweeping = any(each.sweep_from is not None for each in owned.values())
        backlog = self._backlog
        return sweeping or self.nudged or bool(backlog.hungry) or backlog.wants_parked(now)

    def admit(self, entry: Entry, owned: Owned) -> None:
        unswept = owned.sweep_from is not None
        self._await_tool(entry, owned)
        self._backlog.admit(entry, maybe_behind=unswept or self._backlog.has_parked)

    def entry(self, row: Row, owned: Owned) -> Entry:
        entry = Entry.of(row)
        self._await_tool(entry, owned)
        return entry

    async def follow_nudges(self, turn: Turn) -> None:
        """Forget the lanes that operators have changed. No call of the turn may be picked yet."""
        rows = await turn.db.fetch(
            self._sql.take_nudges, self._toolset, list(turn.owned), PAGE_LANES
        )
        self.nudged = len(rows) == PAGE_LANES
        for partition, lane in rows:
            self._backlog.reload(lane, partition)

    async def page(self, turn: Turn) -> None:
        if len(self._backlog.hungry) < PAGE_LANES:
            await self._sweep(turn)
            await self._unpark(turn)
        if self._backlog.hungry:
            await self._feed(turn)

    def _await_tool(self, entry: Entry, owned: Owned) -> None:
        """A call for a tool that this worker lacks keeps its place while the deploy goes on."""
        if self._reader.tool(entry) is None:
            came_at = max(entry.admitted_at, owned.taken_at)
            # A version that is long gone is no deploy, and must not let anyone stop a key.
            offered_at = self._reader.last_offered_at(entry.tool, entry.version)
            give_up_at = max(offered_at + self._deploy_wait, came_at + NEWS_SECONDS)
            entry.ready_at = min(came_at + self._deploy_wait, give_up_at)

    async def _sweep(self, turn: Turn) -> None:
        """Find the lanes that earlier owners left."""
        unswept = [each for each in turn.owned.values() if each.sweep_from is not None]
        for owned in unswept:
            most = max(10, PAGE_LANES // len(unswept))
            rows = await turn.db.fetch(
                self._sql.lanes_after, self._toolset, owned.number, owned.sweep_from, most
            )
            owned.sweep_from = rows[-1]["lane"] + b"\0" if len(rows) == most else None
            for row in rows:
                self._backlog.open(row["lane"], owned.number)

    async def _unpark(self, turn: Turn) -> None:
        if idents := self._backlog.unpark(time.monotonic(), PAGE_LANES):
            for partition, lane in await turn.db.fetch(self._sql.lanes_of, idents):
                if partition in turn.owned:
                    self._backlog.open(lane, partition)

    async def _feed(self, turn: Turn) -> None:
        windows = list(self._backlog.hungry)[: 2 * PAGE_LANES]
        most = max(2, min(LANE_WINDOW, PAGE_ENTRIES // len(windows)))
        rows = await turn.db.fetch(
            self._sql.next_in_lanes,
            self._toolset,
            [window.partition for window in windows],
            [window.name for window in windows],
            [window.last_seq for window in windows],
            most,
        )
        found: dict[bytes, list[Entry]] = {}
        for row in rows:
            entry = self.entry(row, turn.owned[row["partition"]])
            found.setdefault(entry.lane, []).append(entry)
        for window in windows:
            entries = found.get(window.name, [])
            self._backlog.feed(window, entries, more=len(entries) == most)
