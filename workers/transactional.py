"""An attempt whose writes and result share one commit."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import asyncpg
from asyncpg.transaction import Transaction

from ..contracts.messages import Error
from ..infra.kafka.sending import Record
from ..infra.ledger import DB_ERRORS, Db, Ledger, Pool
from ..infra.ledger.database import terminate
from .attempt import Attempt
from .endings import Ending
from .handle import release
from .outcomes import Dead, Failed, Outcome, Returned, Unstarted
from .output import trace
from .publisher import Publisher
from .recorder import Recorder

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
    recorder: Recorder
    publisher: Publisher

    async def run(
        self, attempt: Attempt, work: Callable[[Db], Awaitable[Outcome]]
    ) -> tuple[Outcome, Ending | None]:
        """Give the outcome, and its ending if that was committed with the tool's writes.

        After a doubtful commit the outcome is a failure. Storing it is a compare-and-set, which
        changes nothing if the commit did happen.
        """
        db: Db | None = None
        try:
            try:
                async with asyncio.timeout(self.ledger.patience_seconds):
                    db = await self.pool.acquire()
                    transaction = await self._begin(db, attempt.tool.timeout)
            except DB_ERRORS:
                if db:
                    terminate(db)
                return Unstarted(RETRY_SECONDS), None
            outcome = await work(db)
            try:
                async with asyncio.timeout(self.ledger.patience_seconds):
                    return await self._end(db, transaction, attempt, outcome)
            except (*DB_ERRORS, asyncio.CancelledError) as error:
                terminate(db)
                return _uncommitted(error) if isinstance(outcome, Returned) else outcome, None
        finally:
            if db:
                await release(self.pool, db)

    async def _begin(self, db: Db, timeout: float) -> Transaction:
        transaction = db.transaction(isolation="read_committed")
        await transaction.start()
        most_ms = min(int((timeout + SPARE_SECONDS) * 1000), 2**31 - 1)
        await db.execute(self.ledger.sql.guard_transaction.replace("$timeout_ms", str(most_ms)))
        return transaction

    async def _end(
        self, db: Db, transaction: Transaction, attempt: Attempt, outcome: Outcome
    ) -> tuple[Outcome, Ending | None]:
        if isinstance(outcome, Returned):
            ending = attempt.conclude(outcome)
            records: list[Record] = []
            try:
                await self.ledger.adopt_settings(db, self.ledger.sql.lift_guard)
                stored = await self.recorder.store(db, [ending], records, [])
                parcels = await self.publisher.keep_due(db, records)
            except asyncpg.PostgresError as error:
                outcome = _uncommitted(error)
            else:
                if not stored:  # the call has been taken from this worker
                    await transaction.rollback()
                    return Unstarted(), None
                await transaction.commit()
                self.publisher.send_due(parcels)
                return outcome, ending
        try:
            await db.execute(self.ledger.sql.undo_tool)
        except _NOT_OURS:
            terminate(db)
            return Dead(_ESCAPED, doubtful=True, detail=getattr(outcome, "detail", "")), None
        await transaction.rollback()
        return outcome, None


def _uncommitted(error: BaseException) -> Failed:
    return Failed(f"The tool's transaction failed ({type(error).__name__}).", trace(error))
