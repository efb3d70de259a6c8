"""An attempt whose writes commit once in the user's own database, with a row that says so.

The ledger hears of it afterwards. If it does not, the call is reconciled by that row.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...infra.ledger import DB_ERRORS, Db
from ..core.call import OpenCall
from ..core.outcomes import Confirmed, Failed, Outcome, Returned, Unapplied, Unstarted
from ..core.rules import ToolRules
from .attempt import Attempt
from .transaction import RETRY_SECONDS, Transactions, short_name

_FENCED = "The database has seen a later attempt of this call."


@dataclass(kw_only=True)
class OwnTransactions(Transactions):
    toolset: str

    async def ask(self, call: OpenCall) -> Outcome:
        """It is asked for as long as it takes, since a late commit could pass the next write."""
        sql, token = self.database.sql, call.fencing_token
        try:
            async with self.database.transaction() as db:
                await db.execute(sql.end_earlier_attempts, short_name(call), token)
                (row,) = await db.fetch(sql.fence_call, token, call.call_hash, self.toolset)
        except DB_ERRORS:
            return Unstarted(RETRY_SECONDS)
        return Confirmed(row["output"]) if row["is_applied"] else Unapplied()

    async def _begin(self, db: Db, call: OpenCall, guard: str) -> Outcome | None:
        sql = self.database.sql
        take = sql.take_call.replace("$token", str(call.fencing_token))
        take = take.replace("$hash", call.call_hash.hex()).replace("$toolset", self.toolset)
        if await db.execute(f"{guard}; {take}") == "INSERT 0 1":
            return None
        found = await db.fetchrow(sql.applied_output, call.call_hash)
        return Returned(found["output"]) if found else Failed(_FENCED)

    async def _record(
        self, db: Db, attempt: Attempt, rules: ToolRules, returned: Returned
    ) -> tuple[None, Callable[[], None]]:
        await db.execute(self.database.sql.note_applied, attempt.call.call_hash, returned.output)
        return None, lambda: None
