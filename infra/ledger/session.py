"""The connection on which a worker's turns run."""

import asyncio
import contextlib
import time
from typing import Any, Self

from .database import Db, Ledger, Row, terminate

PLAN_SECONDS = 0.25  # a plan that was made while a table was small must not be kept for long


class Session:
    """Unless a pooler stands between, it keeps its settings and plans from turn to turn."""

    def __init__(self, ledger: Ledger, db: Db) -> None:
        self._ledger = ledger
        self.db = db
        self._replan_at = 0.0

    @classmethod
    async def open(cls, ledger: Ledger, worker: int) -> Self:
        db = await ledger.connect("writer")
        async with ledger.transaction(db):
            await db.execute(ledger.sql.end_earlier_turn, ledger.pooled)
            if not ledger.pooled:
                await db.execute(ledger.sql.outlive_earlier_session, worker)
                await db.execute(ledger.settings.replace("SET LOCAL", "SET"))
                await db.execute(ledger.sql.session_settings)
        return cls(ledger, db)

    def transaction(self) -> contextlib.AbstractAsyncContextManager[Db]:
        if self._ledger.pooled:
            return self._ledger.transaction(self.db)
        opening, now = "", time.monotonic()
        if now >= self._replan_at:
            opening, self._replan_at = self._ledger.sql.forget_plans, now + PLAN_SECONDS
        return self._ledger.transaction(self.db, opening=opening)

    async def commit_one(self, query: str, *values: Any) -> Row | None:
        """Run a statement that commits by itself, and finds its rows by their keys. Not pooled."""
        try:
            async with asyncio.timeout(self._ledger.patience_seconds):
                return await self.db.fetchrow(query, *values)
        except BaseException:
            terminate(self.db)
            raise
