"""The time for which one relay holds the lease.

The lease only spares work. Whoever sends begins with the lowest number that is left, and ids act
once, so an old relay that goes on sending changes no order.

A row stays until its call is answered. A new term sends those again, and so its client knows which
calls the next ones must follow.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator
from functools import partial

from ...contracts.jsontext import printable
from ...infra.ledger import DB_ERRORS, Db, OwnDatabase
from ...producers import Client, NotSent, Pending
from ...producers.unanswered import MAX_SENDS
from .monitor import Monitor
from .page import Enqueued, Held, Offered, in_waves

log = logging.getLogger("toolrail")

LEASE_SECONDS, RENEW_SECONDS, LEAVE_SECONDS = 3, 0.5, 1
# LISTEN does not pass through a pooler, and NOTIFY would make the user's commits take turns.
BUSY_POLL_SECONDS, QUIET_POLL_SECONDS, QUIET_AFTER_SECONDS = 0.002, 0.01, 10
PAGE_CALLS, PAGE_BYTES = 1000, 4 * 1024 * 1024
ANSWER_SECONDS = 86_400  # after which a row goes without one, as does any past MAX_SENDS


class _Over(Exception):
    """Another relay has the lease."""


class Term:
    def __init__(
        self, number: int, database: OwnDatabase, db: Db, client: Client, monitor: Monitor
    ) -> None:
        self._number, self._database, self._db, self._sql = number, database, db, database.sql
        self._client, self._monitor = client, monitor
        self._offered = Offered([])
        self._unanswered: dict[int, tuple[Pending, float]] = {}
        self._done: list[int] = []
        self._held: list[Held] = []
        self._renew_at = 0.0

    async def run(self) -> None:
        try:
            await self._requeue("sent", None)
            log.info("this relay now sends")
            self._monitor.is_sending, self._monitor.problem = True, None
            await self._send_while_leading()
        except _Over:
            log.info("another relay has taken over")
        finally:
            self._monitor.is_sending = False
            await self._leave()

    async def _send_while_leading(self) -> None:
        busy_at = 0.0
        while True:
            async with asyncio.timeout(self._database.timeout_seconds):
                has_calls = await self._db.fetchval(self._sql.first_enqueued)
            now = time.monotonic()
            if has_calls or now > self._renew_at:
                for wave in in_waves(await self._take_page(), self._offered):
                    await self._send(wave)
                    busy_at = time.monotonic()
            else:
                is_quiet = now > busy_at + QUIET_AFTER_SECONDS
                await asyncio.sleep(QUIET_POLL_SECONDS if is_quiet else BUSY_POLL_SECONDS)

    async def _take_page(self) -> list[Enqueued]:
        if (entries := self._client._catalog.entries()) != self._offered.entries:
            await self._requeue("waiting", [entry.name for entry in entries])
            self._offered = Offered(entries)
        async with self._transaction() as db:
            page = await db.fetch(self._sql.enqueued_page, PAGE_CALLS, PAGE_BYTES)
            calls, held = self._offered.sort(page)
            if held and await self._client.tools() != self._offered.entries:
                return []  # a tool may have been deployed just now
            await self._hold_back(db, held)
            if calls:
                await db.execute(self._sql.note_sending, [each.number for each in calls])
            return calls

    async def _requeue(self, state: str, tools: list[str] | None) -> None:
        while True:
            async with self._transaction() as db:
                if len(await db.fetch(self._sql.requeue, state, tools, PAGE_CALLS)) < PAGE_CALLS:
                    return

    async def _send(self, wave: list[Enqueued]) -> None:
        if time.monotonic() > self._renew_at:  # a page of many waves may outlast the lease
            async with self._transaction():
                pass
        try:
            pendings = await self._client.submit_many(each.call for each in wave)
        except NotSent as refusal:
            if len(wave) == 1:
                self._held.append(Held.refused(wave[0].number, refusal))
            for each in wave if len(wave) > 1 else ():
                await self._send([each])
            return
        self._monitor.sent.inc(len(wave))
        now = time.monotonic()
        for each, pending in zip(wave, pendings, strict=True):
            if each.call.not_before:  # it is in no order with the others
                self._done.append(each.number)
            else:
                self._unanswered[each.number] = pending, now
                pending._when_settled(partial(self._answered, each.number))

    def _answered(self, number: int) -> None:
        pending, _ = self._unanswered.pop(number, (None, 0))
        if pending and (result := pending._result):
            if result.status == "rejected" and result.error:
                self._held.append(Held(number, "set_aside", result.error.message))
            else:
                self._done.append(number)

    @contextlib.asynccontextmanager
    async def _transaction(
        self, lease_seconds: float = LEASE_SECONDS, *, on_own: bool = True
    ) -> AsyncIterator[Db]:
        """It renews the lease, and stores what has become of the calls since the last."""
        async with self._database.transaction(self._db if on_own else None) as db:
            self._renew_at = time.monotonic() + RENEW_SECONDS
            if await db.fetchval(self._sql.renew_relay_lease, self._number, lease_seconds):
                self._forget_oldest()
                done, held, self._done, self._held = self._done, self._held, [], []
                if done:
                    await db.execute(self._sql.delete_enqueued, done)
                await self._hold_back(db, held)
                yield db
                return
        raise _Over

    def _forget_oldest(self) -> None:
        excess, early = len(self._unanswered) - MAX_SENDS, time.monotonic() - ANSWER_SECONDS
        oldest = itertools.takewhile(
            lambda each: each[0] < excess or self._unanswered[each[1]][1] < early,
            enumerate(self._unanswered),
        )
        for _, number in list(oldest):
            del self._unanswered[number]
            self._done.append(number)

    async def _hold_back(self, db: Db, held: list[Held]) -> None:
        if held:
            rows = ((n, state, printable(why), printable(tool)) for n, state, why, tool in held)
            await db.execute(self._sql.hold_back, *zip(*rows, strict=True))
        for (state, problem), alike in itertools.groupby(held, lambda each: each[1:3]):
            first, *others = alike
            log.warning(
                "enqueued call number %d and %d more are %s: %s",
                *(first.number, len(others), state.replace("_", " "), problem),
            )

    async def _leave(self) -> None:
        """Let another relay take over at once."""
        with contextlib.suppress(_Over, *DB_ERRORS):
            async with asyncio.timeout(LEAVE_SECONDS), self._transaction(0, on_own=False):
                pass
