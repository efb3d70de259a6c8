"""Writing an operator's decision to the ledger, with the answers that follow from it."""

import contextlib
import getpass
from collections.abc import AsyncIterator

from ...contracts.jsontext import printable
from ...contracts.results import unicode
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...workers.for_ops import Decision
from .session import Session


class Deciding(Decision):
    """One transaction, which holds the call's row."""

    by: str

    async def note(self, kind: str, detail: str = "") -> None:
        values = [self.call.call_hash], kind, unicode(detail).encode(), self.by
        await self.db.execute(self._ledger.sql.add_decisions, *values)

    async def check_steps(self) -> None:
        """Closing a workflow frees its keys, on which its steps must not act any more."""
        if steps := await self.db.fetch(self._ledger.sql.open_steps, self.call.call_hash, 1):
            step = printable(steps[0]["id"].decode())
            raise ToolrailError(f"Its step {step} is still open. Settle that first.")


class AlreadyDecided(ToolrailError):
    def __init__(self) -> None:
        super().__init__("Someone else has just dealt with that call. Nothing was changed.")


@contextlib.asynccontextmanager
async def deciding(
    session: Session, seen: Row, by: str | None, *, same_state: bool = True
) -> AsyncIterator[Deciding]:
    """Refuses if the call has changed since it was `seen`."""
    ledger, redaction = session._ledger, await session._redaction()
    with ledger.explained():
        was_restored = await session._restores.was_restored(seen["toolset"])
    if was_restored:
        raise ToolrailError(
            "The ledger has lost commits, so that call may have gone further than it shows. "
            f"Start a worker of {seen['toolset']} first. Nothing was changed."
        )
    async with session._transaction() as db:
        await db.execute(ledger.sql.routing, seen["toolset"])  # waits out a restore
        rows = await db.fetch(ledger.sql.lock_call, seen["call_hash"])
        kept = ("state", "revision", "fencing_token") if same_state else ()
        if not rows or any(rows[0][column] != seen[column] for column in kept):
            raise AlreadyDecided
        decision = Deciding(ledger, db, rows[0], redaction)
        decision.by = actor(by)
        yield decision


def actor(by: str | None) -> str:
    """Unless it is named, the user who runs this process."""
    if by:
        return printable(by)
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return "operator"
