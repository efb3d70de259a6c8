"""Chores in the user's own database."""

from ...infra.ledger import Database, Ledger

# Long after its lease, by when no attempt that a row has fenced can start any more.
KEEP_SECONDS = 900
PAGE_ROWS = 1000


class OwnUpkeep:
    def __init__(self, ledger: Ledger, own: Database, toolset: str, lease_seconds: float) -> None:
        self._ledger, self._own, self._toolset = ledger, own, toolset
        self._keep_seconds = KEEP_SECONDS + lease_seconds
        self._workers: set[str] = set()

    async def end_lost_transactions(self) -> None:
        """Those of workers whose leases have been revoked, so that their locks hold up nobody."""
        rows = await self._ledger.fetch(self._ledger.sql.unrevoked_workers, self._toolset)
        workers = {id for (id,) in rows}
        if lost := self._workers - workers:
            await self._own.fetch(self._own.sql.end_transactions_of, list(lost))
        self._workers = workers

    async def prune(self) -> None:
        """A call's row goes only once the ledger has its final answer."""
        sql = self._own.sql
        while True:
            async with self._own.transaction() as db:
                rows = await db.fetch(sql.old_applied, self._toolset, self._keep_seconds, PAGE_ROWS)
                if old := [call_hash for (call_hash,) in rows]:
                    kept = await self._ledger.fetch(sql.still_open, old)
                    await db.execute(sql.prune_applied, old, [call_hash for (call_hash,) in kept])
            if len(old) < PAGE_ROWS:
                return
