"""Sending what a commit has put in the outbox, until Kafka has it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from uuid import UUID

from ...infra.kafka.names import Names
from ...infra.kafka.sending import Record
from ...infra.ledger import DB_ERRORS, Ledger
from ..core.transition import Transition
from .delivery import Delivery

DUE_SECONDS = 3  # after which any worker sends a row again
LINGER_SECONDS = 0.02  # the most that a result waits for others, while its lane is worked off
TIDY_SECONDS = 0.25
POLL_SECONDS = 1
MAX_SENDING_BYTES = 32 * 1024 * 1024  # in an outage the rest waits in the ledger
MAX_TAKEN_ROWS = 8
RECORD_OVERHEAD_BYTES = 1024  # what a record that is under way costs beside its value


class Outbox:
    def __init__(self, ledger: Ledger, delivery: Delivery, on_decision: Callable[[], None]) -> None:
        """`on_decision` hears of results that came in no batch of this worker."""
        self._ledger = ledger
        self._delivery = delivery
        self._on_decision = on_decision
        self._tasks: set[asyncio.Task[None]] = set()
        self._sending: set[UUID] = set()
        self._sending_bytes = 0
        self._delivered: list[UUID] = []
        self._gathered: dict[UUID, list[Record]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._sent_at = 0.0

    @property
    def is_idle(self) -> bool:
        return not (self._gathered or self._sending or self._delivered)

    def send_stored(
        self, row: UUID | None, changes: Iterable[Transition], *, more_soon: bool = False
    ) -> None:
        """With `more_soon` they may wait for others, since a send costs as much as a commit."""
        if not row:
            return
        self._gathered[row] = [record for each in changes for record in each.records or ()]
        loop = asyncio.get_running_loop()
        if not more_soon or loop.time() >= self._sent_at + LINGER_SECONDS:
            self._flush()
        elif not self._timer:
            self._timer = loop.call_at(self._sent_at + LINGER_SECONDS, self._flush)

    def send(self, records: list[Record], row: UUID | None = None) -> None:
        """Begin to send. What is in no row, such as a notice, is sent at best once."""
        if records and self._sending_bytes < MAX_SENDING_BYTES:
            size = sum(len(each.value or b"") + RECORD_OVERHEAD_BYTES for each in records)
            self._sending_bytes += size
            if row:
                self._sending.add(row)
            task = asyncio.create_task(self._deliver(records, row, size))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def run(self) -> None:
        poll_at = 0.0
        try:
            while True:
                with contextlib.suppress(*DB_ERRORS):  # the loop reports an outage
                    await self._tidy()
                    if time.monotonic() >= poll_at and not await self._take_due():
                        poll_at = time.monotonic() + POLL_SECONDS
                await asyncio.sleep(TIDY_SECONDS if poll_at > time.monotonic() else 0.02)
        finally:
            if self._timer:
                self._timer.cancel()
            for task in self._tasks:
                task.cancel()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        gathered, self._gathered, self._timer = self._gathered, {}, None
        self._sent_at = asyncio.get_running_loop().time()
        for row, records in gathered.items():
            self.send(records, row)

    async def _tidy(self) -> None:
        if ids := self._delivered[:]:
            await self._ledger.fetch(self._ledger.sql.delete_sent, ids)
            del self._delivered[: len(ids)]

    async def _take_due(self) -> bool:
        """Send what others, or an outage, left unsent. Says whether there may be more."""
        if self._sending_bytes > MAX_SENDING_BYTES // 2:
            return False
        most = 1 if self._delivery.is_failing else MAX_TAKEN_ROWS
        mine, results = [*self._sending, *self._delivered], Names(self._ledger.namespace).results
        rows = await self._ledger.fetch(self._ledger.sql.take_due_rows, DUE_SECONDS, mine, most)
        for id, *columns in rows:
            records = list(map(Record, *columns))
            self.send(records, id)
            if any(record.topic.startswith(results) for record in records):
                self._on_decision()
        return len(rows) == most

    async def _deliver(self, records: list[Record], row: UUID | None, size: int) -> None:
        try:
            unsent = await self._delivery.send(records)
            if row and not unsent:
                self._delivered.append(row)
            elif row and len(unsent) < len(records):
                columns = list(zip(*unsent, strict=True))[:4]  # all but the headers
                with contextlib.suppress(*DB_ERRORS):
                    await self._ledger.fetch(self._ledger.sql.keep_unsent, row, *columns)
        finally:
            self._sending_bytes -= size
            if row:
                self._sending.discard(row)
