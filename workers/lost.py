"""Attempts that the ledger has given up, and whose code may be running all the same.

A worker that is only cut off goes on with an outside write, so nothing else on that key may start.
The key is freed when that worker reports back, is known to be dead, or must have stopped the tool.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..infra.ledger import Db, Ledger
from .attempt import Attempt
from .backlog import Backlog
from .entry import Entry, encoded
from .liveness import has_died


@dataclass(kw_only=True)
class LostAttempts:
    ledger: Ledger
    toolset: str
    worker: int
    backlog: Backlog
    running: Mapping[int, Attempt]
    grace_seconds: float  # past its time-out, by when a worker has ended with any stuck attempt

    async def add(self, db: Db, attempts: Iterable[tuple[Entry, int]]) -> None:
        """Take each as a call and a token. One that the ledger has as running is not lost."""
        rows = [
            (entry.ident, token, encoded(entry.key), f"{entry.tool}@{entry.version}")
            for entry, token in attempts
            if _outlives_worker(entry)
        ]
        if rows:
            values = *zip(*rows, strict=True), self.grace_seconds, self.worker
            await db.execute(self.ledger.sql.add_lost_attempts, self.toolset, *values)
            await self.review(db)

    async def suspect(self, db: Db, calls: list[Entry], busy_at: dict[int, float]) -> None:
        """After a restore, any worker that was busy lately may be running any of these calls."""
        rows = [(encoded(e.key), f"{e.tool}@{e.version}") for e in calls if _outlives_worker(e)]
        workers = {worker: at for worker, at in busy_at.items() if not has_died(worker)}
        if rows and workers:
            values = *zip(*rows, strict=True), list(workers), list(workers.values())
            query = self.ledger.sql.add_suspected_attempts
            await db.execute(query, self.toolset, *values, self.grace_seconds)

    async def end(self, db: Db, tokens: list[int]) -> None:
        if tokens:
            await db.execute(self.ledger.sql.end_lost_attempts, tokens)

    async def review(self, db: Db) -> None:
        """Free the keys whose attempts are over, and tell the backlog of the others."""
        rows = await db.fetch(self.ledger.sql.lost_attempts, self.toolset)
        dead = set(filter(has_died, {row["worker"] for row in rows}))
        busy = {attempt.entry.lane for attempt in self.running.values()}
        over, shut = [], dict[bytes, bytes | None]()
        for token, key, retry, worker, overdue in rows:
            # After a restore this worker may have rows for attempts that it is not running.
            if overdue or worker in dead or (worker == self.worker and key not in busy):
                over.append(token)
            else:
                shut[key] = retry if shut.get(key, retry) == retry else None
        await self.end(db, over)
        self.backlog.shut = shut


def _outlives_worker(entry: Entry) -> bool:
    """Whether a lost attempt of it could come between the calls of a key."""
    return entry.key is not None and entry.effect not in ("read", "transactional")
