"""Polling the ledger for what other workers, operators and the clock have changed."""

import time
from dataclasses import dataclass, field

from ..contracts.messages import Error
from ..infra.ledger import Db, Ledger, Row
from .attempts import Attempts
from .backlog import Backlog
from .endings import Ending, conclude
from .entry import Entry
from .lost import LostAttempts
from .outcomes import Crashed, Dead, Outcome, cancelled, expired, undecided
from .ownership import Owned
from .paging import Paging
from .reader import Reader

QUIET_SECONDS = 0.25
BUSY_SECONDS = 0.03  # while another worker hands calls over, or runs one that a lane waits for
BUSY_FOR_SECONDS = 2
MAX_EXPIRED = 250  # in one survey


@dataclass(slots=True)
class Findings:
    epochs: list[int]
    paused: list[str]
    incoming: bool
    first_number: int
    endings: list[Ending] = field(default_factory=list)


@dataclass(kw_only=True)
class Survey:
    ledger: Ledger
    toolset: str
    worker: int
    reader: Reader
    backlog: Backlog
    paging: Paging
    attempts: Attempts
    lost: LostAttempts
    next_at: float = 0
    _busy_until: float = 0
    _watched: int = 0
    _owned: dict[int, Owned] | None = None

    async def run(self, db: Db, owned: dict[int, Owned]) -> Findings:
        sql, mine = self.ledger.sql, list(owned)
        (row,) = await db.fetch(sql.survey, self.toolset, mine)
        findings = Findings(row["epochs"], row["paused"], row["incoming"], row["first_number"])
        late = (
            await db.fetch(sql.expired, self.toolset, mine, MAX_EXPIRED) if row["expired"] else []
        )
        findings.endings += map(self._give_up, late)
        self.paging.nudged = row["nudged"]
        if owned is not self._owned:  # a restore may have forgotten these
            await self.lost.add(db, [(a.entry, a.token) for a in self.attempts.running.values()])
        if row["lost"] or self.backlog.shut:
            await self.lost.review(db)
        if reads := self.attempts.long_reads():
            for (token,) in await db.fetch(sql.cancelled_among, reads):
                self.attempts.cancel(token)
        if watched := list(self.backlog.watched):
            rows = {each["ident"]: each for each in await db.fetch(sql.look_at, watched)}
            for ident in watched:
                entry = self.backlog.entries.get(ident)
                if entry and (ending := self._reconcile(entry, rows.get(ident), owned)):
                    findings.endings.append(ending)
        self._owned, now = owned, time.monotonic()
        if findings.incoming or len(watched) != self._watched:
            self._busy_until, self._watched = now + BUSY_FOR_SECONDS, len(watched)
        pause = BUSY_SECONDS if now < self._busy_until else QUIET_SECONDS
        self.next_at = now if len(late) == MAX_EXPIRED else now + pause
        return findings

    def _give_up(self, row: Row) -> Ending:
        entry = Entry.of(row)
        why = cancelled if row["cancelled"] else undecided if entry.state == "awaiting" else expired
        return self._conclude(entry, why())

    def _conclude(self, entry: Entry, outcome: Outcome) -> Ending:
        tool = self.reader.tool(entry)
        ending = conclude(entry, outcome, tool)
        if tool is None and (entry.tool, entry.version) in self.reader.holders:
            ending.hold_if_dead()
        return ending

    def _reconcile(self, entry: Entry, row: Row | None, owned: dict[int, Owned]) -> Ending | None:
        if entry.token in self.attempts.running:
            return None
        if row is None or row["state"] not in ("waiting", "running", "held"):
            self.backlog.remove(entry.ident)
            return None
        if row["state"] == "held" or (row["revision"], row["seq"]) != (entry.revision, entry.seq):
            self.backlog.reload(entry.lane, entry.partition)
            return None
        stored = self.paging.entry(row, owned[entry.partition])
        if stored.state == "running":
            lost = row["orphan"] and row["worker"] != self.worker
            return self._conclude(stored, Crashed()) if lost else None
        if self.reader.tool(stored) is None and stored.ready_at <= time.monotonic():
            return self._conclude(stored, _unavailable(stored))
        self.backlog.requeue(entry, stored, stored.ready_at)
        return None


def _unavailable(entry: Entry) -> Dead:
    message = (
        f"No worker that has version {entry.version} of {entry.tool} took the call in time. "
        "It may work later."
    )
    return Dead(Error(code="retries_exhausted", message=message, retryable=True))
