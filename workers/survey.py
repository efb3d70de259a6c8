"""Polling the ledger for what other workers, operators and the clock have changed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..contracts.messages import Error
from ..infra.ledger import Db, Ledger, Row
from .backlog import Backlog
from .endings import Ending, conclude
from .entry import Entry
from .outcomes import Crashed, Dead, expired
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
    endings: list[Ending] = field(default_factory=list)


@dataclass(kw_only=True)
class Survey:
    ledger: Ledger
    toolset: str
    worker: int
    reader: Reader
    backlog: Backlog
    paging: Paging
    is_running: Callable[[int], bool]  # by token, in this process
    next_at: float = 0
    _busy_until: float = 0
    _watched: int = 0

    async def run(self, db: Db, owned: dict[int, Owned]) -> Findings:
        sql, mine = self.ledger.sql, list(owned)
        (row,) = await db.fetch(sql.survey, self.toolset, mine)
        findings = Findings(row["epochs"], row["paused"], row["incoming"])
        late = (
            await db.fetch(sql.expired, self.toolset, mine, MAX_EXPIRED) if row["expired"] else []
        )
        findings.endings += [conclude(Entry.of(each), expired()) for each in late]
        if watched := list(self.backlog.watched):
            rows = {each["ident"]: each for each in await db.fetch(sql.look_at, watched)}
            for ident in watched:
                if ending := self._reconcile(self.backlog.entries[ident], rows.get(ident), owned):
                    findings.endings.append(ending)
        now = time.monotonic()
        if findings.incoming or len(watched) != self._watched:
            self._busy_until, self._watched = now + BUSY_FOR_SECONDS, len(watched)
        pause = BUSY_SECONDS if now < self._busy_until else QUIET_SECONDS
        self.next_at = now if len(late) == MAX_EXPIRED else now + pause
        return findings

    def _reconcile(self, entry: Entry, row: Row | None, owned: dict[int, Owned]) -> Ending | None:
        if self.is_running(entry.token):
            return None
        if row is None or row["state"] not in ("waiting", "running"):
            self.backlog.remove(entry.ident)
            return None
        stored = self.paging.entry(row, owned[entry.partition])
        if stored.state == "running":
            lost = row["orphan"] and row["worker"] != self.worker
            return conclude(stored, Crashed()) if lost else None
        if self.reader.tool(stored) is None and stored.ready_at <= time.monotonic():
            return conclude(stored, _unavailable(stored))
        self.backlog.requeue(entry, stored, stored.ready_at)
        return None


def _unavailable(entry: Entry) -> Dead:
    message = (
        f"No worker that has version {entry.version} of {entry.tool} took the call in time. "
        "It may work later."
    )
    return Dead(Error(code="retries_exhausted", message=message, retryable=True))
