"""An attempt whose writes commit once: here with its result, in the ledger's database."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import asyncpg
from asyncpg.transaction import Transaction

from ...contracts.messages import Error
from ...infra.ledger import DB_ERRORS, Database, Db, Pool
from ...infra.ledger.database import terminate
from ..core.call import OpenCall
from ..core.outcomes import Dead, Failed, Outcome, Returned, Unapplied, Unstarted
from ..core.rules import ToolRules
from ..core.transition import Transition
from .attempt import Attempt
from .connection import release
from .db_use import DbUse, Use, statement_counter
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

Ending = tuple[Outcome, Transition | None]  # with a transition, if that is stored already


@dataclass(kw_only=True)
class Transactions:
    database: Database
    pool: Pool
    uses: DbUse
    # Stores a transition in a transaction. If it took hold, it gives what to do after the commit.
    store: Callable[[Db, Transition], Awaitable[Callable[[], None] | None]]
    _working: dict[str, Attempt] = field(default_factory=dict)  # by their sessions' names

    async def run(
        self, attempt: Attempt, rules: ToolRules, work: Callable[[Db], Awaitable[Outcome]]
    ) -> Ending:
        """After a doubtful commit the outcome is a failure, which says so.

        In the ledger's database, storing that is a compare-and-set, which changes nothing if the
        commit did happen.
        """
        db: Db | None = None
        call = attempt.call
        name = f"{self.database.label}:{call.fencing_token}:{short_name(call)}"
        try:
            try:
                async with asyncio.timeout(self.database.timeout_seconds):
                    db = await self.pool.acquire()
                    transaction = db.transaction(isolation="read_committed")
                    statements = statement_counter(db)
                    await transaction.start()
                    if settled := await self._begin(db, call, self._guard(name, attempt)):
                        await transaction.rollback()
                        return settled, None
            except DB_ERRORS:
                if db:
                    terminate(db)
                return Unstarted(RETRY_SECONDS), None
            self._working[name], before = attempt, statements()
            outcome = await work(db)
            del self._working[name]
            try:
                async with asyncio.timeout(self.database.timeout_seconds):
                    if isinstance(outcome, Returned):
                        has_used_db = statements() > before
                        self.uses.succeeded(Use(call.tool, call.version, has_used_db))
                    return await self._end(db, transaction, attempt, rules, outcome)
            except (*DB_ERRORS, asyncio.CancelledError) as error:
                terminate(db)
                if isinstance(outcome, Returned):
                    outcome = _uncommitted(error)
                    outcome.may_have_committed = True
                return outcome, None
        finally:
            if db:
                await release(self.pool, db)

    async def ask(self, call: OpenCall) -> Outcome:
        """Whether an earlier attempt has committed. Here the ledger would then have its result."""
        return Unapplied()

    async def watch_locks(self) -> None:
        """Undo attempts that wait for a lock, since a few of them would take every connection."""
        database, sql = self.database, self.database.sql
        while True:
            await asyncio.sleep(LOCK_CHECK_SECONDS)
            early = time.monotonic() - LOCK_WAIT_SECONDS
            if not (slow := [n for n, each in self._working.items() if each.started_at < early]):
                continue
            with contextlib.suppress(*DB_ERRORS):  # the loop or the upkeep reports an outage
                rows = await database.fetch(sql.waiting_for_locks, slow, LOCK_WAIT_SECONDS)
                waiting = [name for (name,) in rows if name in self._working]
                for name in waiting:
                    self._working[name].interrupt(Unstarted(LOCK_WAIT_SECONDS * random.random()))
                if waiting:  # a thread can't be cancelled, but its statement can
                    await database.fetch(sql.cancel_statements, waiting)

    def _guard(self, name: str, attempt: Attempt) -> str:
        most_ms = min(int((attempt.tool.timeout + SPARE_SECONDS) * 1000), 2**31 - 1)
        guard = self.database.sql.guard_transaction.replace("$name", name)
        return guard.replace("$timeout_ms", str(most_ms))

    async def _begin(self, db: Db, call: OpenCall, guard: str) -> Outcome | None:
        """Give an outcome if the tool must not run."""
        await db.execute(guard)
        return None

    async def _end(
        self, db: Db, transaction: Transaction, attempt: Attempt, rules: ToolRules, outcome: Outcome
    ) -> Ending:
        if isinstance(outcome, Returned):
            try:
                await db.execute(f"{self.database.settings}; {self.database.sql.lift_guard}")
                change, committed = await self._record(db, attempt, rules, outcome)
            except asyncpg.PostgresError as error:
                outcome = _uncommitted(error)
            else:
                if not committed:  # the call has been taken from this worker
                    await transaction.rollback()
                    return Unstarted(), None
                await transaction.commit()
                committed()
                return outcome, change
        try:
            await db.execute(self.database.sql.undo_tool)
        except _NOT_OURS:
            terminate(db)
            detail = getattr(outcome, "detail", "")
            return Dead(_ESCAPED, may_have_applied=True, detail=detail), None
        await transaction.rollback()
        return outcome, None

    async def _record(
        self, db: Db, attempt: Attempt, rules: ToolRules, returned: Returned
    ) -> tuple[Transition | None, Callable[[], None] | None]:
        """Write down that it has applied. Give what was stored, and what follows the commit."""
        change = attempt.conclude(returned, rules)
        return change, await self.store(db, change)


def short_name(call: OpenCall) -> str:
    """A session's name has room for 63 characters."""
    return call.call_hash[-7:].hex()


def _uncommitted(error: BaseException) -> Failed:
    return Failed(f"The tool's transaction failed ({type(error).__name__}).", trace(error))
