"""Writing an operator's decision to the ledger, with the answers that follow from it."""

import contextlib
import getpass
from collections.abc import AsyncIterator

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError, Unreachable
from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.kafka.topics import partition_counts
from ...infra.ledger import Db, Row
from ...workers.endings import Ending
from ...workers.marks import MarkReader
from ...workers.output import unicode
from ...workers.publisher import keep_due
from ...workers.recorder import Recorder
from ...workers.replies import Replies
from ...workers.secrets import Secrets
from .session import Session


class Decision:
    """One transaction, which holds the call's row."""

    def __init__(self, session: Session, db: Db, row: Row, secrets: Secrets, by: str) -> None:
        self._ledger = session._ledger
        self.db, self.row, self.secrets, self._by = db, row, secrets, by

    async def note(self, kind: str, detail: str = "") -> None:
        text = unicode(detail).encode()
        await self.db.execute(
            self._ledger.sql.add_decisions, [self.row["ident"]], kind, text, self._by
        )

    async def end(self, ending: Ending) -> None:
        """Store it. Any worker then publishes the result, and the lane's owner moves on."""
        ledger, records = self._ledger, list[Record]()
        replies = Replies(Names(ledger.namespace), self.row["toolset"])
        await self.db.execute(ledger.sql.nudge, [self.row["ident"]])
        await Recorder(ledger, replies, self.secrets).store(self.db, [ending], records, [])
        await keep_due(ledger, self.db, records, 0)


@contextlib.asynccontextmanager
async def deciding(
    session: Session, seen: Row, by: str | None, *, same_state: bool = True
) -> AsyncIterator[Decision]:
    """Refuses if the call has changed since it was `seen`."""
    secrets = await session._secrets()
    if await _was_restored(session, seen["toolset"]):
        raise ToolrailError(
            "The ledger has lost commits, so that call may have gone further than it shows. "
            f"Start a worker of {seen['toolset']} first. Nothing was changed."
        )
    async with session._transaction() as db:
        await db.execute(session._ledger.sql.routing, seen["toolset"])  # waits out a recovery
        rows = await db.fetch(session._ledger.sql.lock_call, seen["ident"])
        kept = ("state", "revision", "token") if same_state else ()
        if not rows or any(rows[0][column] != seen[column] for column in kept):
            raise ToolrailError("Someone else has just dealt with that call. Nothing was changed.")
        yield Decision(session, db, rows[0], secrets, actor(by))


async def _was_restored(session: Session, toolset: str) -> bool:
    """A worker that owns a partition notices by itself. An outage of Kafka stops no decision."""
    ledger = session._ledger
    if await session._fetch(ledger.sql.working_owner, toolset):
        return False
    with contextlib.suppress(Unreachable):
        async with session._kafka() as kafka:
            if await partition_counts(kafka, [Names(ledger.namespace).marks(toolset)]):
                marks = MarkReader(ledger, kafka, toolset)
                epochs = await marks.latest()
                async with session._transaction() as db:
                    return await marks.is_behind(db, epochs)
    return False


def actor(by: str | None) -> str:
    """Unless it is named, the user who runs this process."""
    if by:
        return printable(by)
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return "operator"
