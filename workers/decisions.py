"""An operator's decisions, as transitions. They are stored by the code that stores a batch's."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable

from ..contracts.messages import Error
from ..infra.kafka.connection import CONNECT_SECONDS, KAFKA_ERRORS, Connection
from ..infra.kafka.names import Names
from ..infra.kafka.topics import partition_counts
from ..infra.ledger import Db, Ledger, Row
from ..infra.settings import Settings
from .core.call import OpenCall
from .core.lifecycle import next_state
from .core.outcomes import Approved, Discarded, Outcome, Replayed, Returned, cancelled, refused
from .core.replay_order import ReplayOrder
from .core.transition import Transition
from .publish.marks import MarkReader
from .publish.messages import Messages
from .publish.redaction import Redaction
from .store import rows
from .store.commit import store
from .store.partitions import is_behind


class Decision:
    """About one call, whose row the caller's transaction has locked with the query `lock_call`."""

    def __init__(self, ledger: Ledger, db: Db, row: Row, redaction: Redaction) -> None:
        self._ledger = ledger
        self._messages = Messages(Names(ledger.namespace), row["toolset"], redaction)
        self.db, self.row = db, row
        self.call: OpenCall = rows.open_call(row, time.monotonic())

    async def approve(self) -> str:
        """Give the autonomy for which it was approved."""
        await self._decide(Approved())
        return str(await self.db.fetchval(self._ledger.sql.approve, self.call.call_hash))

    async def deny(self, message: str) -> None:
        # In the order in which a batch may need the two rows.
        await self.db.execute(self._ledger.sql.reset_trust, self.call.tool, self.call.who)
        await self._decide(refused("denied", message))

    async def cancel(self) -> bool:
        """Say whether it is certain now that the call has no effect."""
        call = self.call
        await self.db.execute(self._ledger.sql.mark_cancelled, call.call_hash)
        # Its owner ends a call in doubt, since only a worker knows how its tool settles that.
        is_in_doubt = call.state == "waiting" and call.may_have_applied
        if call.state in ("running", "deferred") or is_in_doubt or call.completion:
            return False
        await self._decide(cancelled())
        return not call.may_have_applied

    async def resolve(self, returned: Returned | None) -> None:
        """Settle a letter: with what it returned, or as having had no effect."""
        self.call.may_have_applied = bool(returned) and self.call.writes  # for `dedupe` to count
        undone = refused("cancelled", "An operator has found that the call did not take effect.")
        await self._decide(returned or undone)

    async def discard(self) -> None:
        change = next_state(self.call, Discarded())
        change.result, change.applied = self.row["result"], self.row["applied"]
        change.error = Error(code=self.row["code"], message="")  # only for its code
        await _store(self._ledger, self.db, [change])

    async def _decide(self, outcome: Outcome) -> None:
        change = next_state(self.call, outcome)
        self._messages.render([change])
        await _store(self._ledger, self.db, [change])


class Replayer:
    """Hands letters back to the workers, page after page."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._orders = defaultdict[str, ReplayOrder](ReplayOrder)  # by toolset

    async def replay(self, db: Db, letters: Iterable[Row]) -> None:
        """Those that the query `prepare_replays` has given."""
        changes, pairs, now = [], list[tuple[bytes, bytes]](), time.monotonic()
        for row in sorted(letters, key=lambda row: row["position"]):
            call = rows.open_call(row, now)
            changes.append(change := next_state(call, Replayed()))
            if change.state == "incoming":
                after = self._orders[row["toolset"]].after(call)
                pairs += [(call.call_hash, each) for each in after]
        await _store(self._ledger, db, changes)
        if pairs:
            await db.execute(self._ledger.sql.add_following_replays, *zip(*pairs, strict=True))


class RestoreCheck:
    """It keeps its connection, since making one would take most of a decision's time."""

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._kafka: Connection | None = None
        self._readers: dict[str, MarkReader] = {}
        self._turn = asyncio.Lock()

    async def was_restored(self, toolset: str) -> bool:
        """Whether the ledger has lost commits, and no worker has noticed yet.

        Only Kafka can tell, and an outage of it stops no decision.
        """
        try:
            async with asyncio.timeout(CONNECT_SECONDS), self._turn:
                epochs = await self._marked_epochs(Names(self._ledger.namespace).marks(toolset))
        except KAFKA_ERRORS:
            return False
        async with self._ledger.transaction() as db:
            return await is_behind(self._ledger, db, toolset, epochs)

    async def _marked_epochs(self, topic: str) -> dict[int, int]:
        try:
            if not self._kafka:
                self._kafka = Connection(self._settings)
                await self._kafka.start()
            if not await partition_counts(self._kafka, [topic]):
                return {}
            return await self._readers.setdefault(topic, MarkReader(self._kafka, topic)).latest()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        kafka, self._kafka, self._readers = self._kafka, None, {}
        if kafka:
            await kafka.stop()


async def _store(ledger: Ledger, db: Db, changes: list[Transition]) -> None:
    """Any worker then publishes the results, and the lanes' owners read them again."""
    await db.execute(ledger.sql.note_changes, [each.call.call_hash for each in changes])
    await db.reload_schema_state()  # a restore or a migration makes the function's types anew
    await store(ledger, db, changes)
