"""An attempt whose writes and result share one commit."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import asyncpg
from asyncpg.transaction import Transaction

from ...contracts.messages import Error
from ...infra.ledger import DB_ERRORS, Db, Ledger, Pool
from ...infra.ledger.database import terminate
from ..core.outcomes import Dead, Failed, Outcome, Returned, Unstarted
from ..core.rules import ToolRules
from ..core.transition import Transition
from .attempt import Attempt
from .connection import release
from .output import trace

LOCK_WAIT_SECONDS = 0.5  # after which an attempt gives way, and its connection to another call
LOCK_CHECK_SECONDS = 0.2
RETRY_SECONDS = 0.5  # when there is no connection to be had
SPARE_SECONDS = 2  # beside the tool's time-out, for the wait until a rate limit lets it start

_ESCAPED = Error(
    code="outcome_unknown",
    message="The tool ended the transaction that it was given, so some of its writes may have "
    "taken effect. Do not send it again: a person must check.",
)
_NOT_OURS = (asyncpg.NoActiveSQLTransactionError, asyncpg.InvalidSavepointSpecificationError)


@dataclass(kw_only=True)
class Transactions:
    ledger: Ledger
    pool: Pool
    # Stores a transition in a transaction. If it took hold, it gives what to do after the commit.
    store: Callable[[Db, Transition], Awaitable[Callable[[], None] | None]]
    _working: dict[str, Attempt] = field(default_factory=dict)  # by their sessions' names

    async def run(
        self, attempt: Attempt, rules: ToolRules, work: Callable[[Db], Awaitable[Outcome]]
    ) -> tuple[Outcome, Transition | None]:
        """Give the outcome, and its transition if that was committed with the tool's writes.

        After a doubtful commit the outcome is a failure. Storing it is a compare-and-set, which
        changes nothing if the commit did happen.
        """
        db: Db | None = None
        name = f"{self.ledger.label}:{attempt.call.fencing_token}"
        try:
            try:
                async with asyncio.timeout(self.ledger.timeout_seconds):
                    db = await self.pool.acquire()
                    transaction = await self._begin(db, name, attempt.tool.timeout)
            except DB_ERRORS:
                if db:
                    terminate(db)
                return Unstarted(RETRY_SECONDS), None
            self._working[name] = attempt
            outcome = await work(db)
            del self._working[name]
            try:
                async with asyncio.timeout(self.ledger.timeout_seconds):
                    return await self._end(db, transaction, attempt, rules, outcome)
            except (*DB_ERRORS, asyncio.CancelledError) as error:
                terminate(db)
                return _uncommitted(error) if isinstance(outcome, Returned) else outcome, None
        finally:
            if db:
                await release(self.pool, db)

    async def watch_locks(self) -> None:
        """Undo attempts that wait for a lock, since a few of them would take every connection."""
        sql = self.ledger.sql
        while True:
            await asyncio.sleep(LOCK_CHECK_SECONDS)
            early = time.monotonic() - LOCK_WAIT_SECONDS
            if not (slow := [n for n, each in self._working.items() if each.started_at < early]):
                continue
            with contextlib.suppress(*DB_ERRORS):  # the loop reports an outage
                rows = await self.ledger.fetch(sql.waiting_for_locks, slow, LOCK_WAIT_SECONDS)
                waiting = [name for (name,) in rows if name in self._working]
                for name in waiting:
                    self._working[name].interrupt(Unstarted(LOCK_WAIT_SECONDS * random.random()))
                if waiting:  # a thread can't be cancelled, but its statement can
                    await self.ledger.fetch(sql.cancel_statements, waiting)

    async def _begin(self, db: Db, name: str, timeout: float) -> Transaction:
        transaction = db.transaction(isolation="read_committed")
        await transaction.start()
        most_ms = min(int((timeout + SPARE_SECONDS) * 1000), 2**31 - 1)
        guard = self.ledger.sql.guard_transaction.replace("$name", name)
        await db.execute(guard.replace("$timeout_ms", str(most_ms)))
        return transaction

    async def _end(
        self, db: Db, transaction: Transaction, attempt: Attempt, rules: ToolRules, outcome: Outcome
    ) -> tuple[Outcome, Transition | None]:
        if isinstance(outcome, Returned):
            change = attempt.conclude(outcome, rules)
            try:
                await db.execute(f"{self.ledger.settings}; {self.ledger.sql.lift_guard}")
                publish = await self.store(db, change)
            except asyncpg.PostgresError as error:
                outcome = _uncommitted(error)
            else:
                if not publish:  # the call has been taken from this worker
                    await transaction.rollback()
                    return Unstarted(), None
                await transaction.commit()
                publish()
                return outcome, change
        try:
            await db.execute(self.ledger.sql.undo_tool)
        except _NOT_OURS:
            terminate(db)
            return Dead(
                _ESCAPED, may_have_applied=True, detail=getattr(outcome, "detail", "")
            ), None
        await transaction.rollback()
        return outcome, None


def _uncommitted(error: BaseException) -> Failed:
    return Failed(f"The tool's transaction failed ({type(error).__name__}).", trace(error))
