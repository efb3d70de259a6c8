"""Noticing a `transactional` tool that never uses `ctx.db`, and so must write some other way."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...infra.ledger import DB_ERRORS, Ledger

NOTE_SECONDS = 60  # between two notes of one kind in the ledger


class Use(NamedTuple):
    tool: str
    version: int
    has_used_db: bool


class DbUse:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.seen: dict[Use, float] = {}  # with when it may be noted again
        self._unnoted = asyncio.Queue[Use]()

    def succeeded(self, use: Use) -> None:
        if self.seen.get(use, 0) <= (now := time.monotonic()):
            self.seen[use] = now + NOTE_SECONDS
            self._unnoted.put_nowait(use)

    async def run(self) -> None:
        while use := await self._unnoted.get():
            with contextlib.suppress(*DB_ERRORS):  # the loop reports an outage
                await self._ledger.fetch(self._ledger.sql.note_db_use, *use)


def statement_counter(db: Any) -> Callable[[], int]:
    """Counts what it has run, also once it is closed.

    asyncpg's query loggers would miss prepared statements and COPY.
    """
    protocol = db._protocol
    return lambda: int(protocol.queries_count)
