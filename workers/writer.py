"""The one task that changes the backlog. Each turn stores all that has gathered, in one commit."""

import asyncio
import itertools
import logging
import operator
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..infra.ledger import DB_ERRORS, Ledger
from ..infra.ledger.database import terminate
from ..infra.ledger.session import Session
from .admission import Admission, Batch
from .attempts import Attempts, Finished
from .backlog import Backlog
from .claims import Claims
from .endings import Ending, conclude
from .lease import Lease
from .limits import Limits
from .lost import LostAttempts
from .marks import Marks
from .metrics import Metrics
from .outcomes import Unstarted
from .ownership import Owned, Ownership
from .paging import Paging
from .publisher import Publisher
from .recorder import Recorder
from .slots import Slots
from .solo import Solo
from .survey import Survey
from .turn import BLOCK_NUMBERS, MAX_ARRIVALS, Turn

log = logging.getLogger("toolrail")

RETRY_SECONDS = 0.25
MAX_TURN_BYTES = 32 * 1024 * 1024  # of outputs, or a turn that is too slow would fail for ever


@dataclass(kw_only=True)
class Writer:
    """Memory is changed as the turn goes. If the turn fails, memory is dropped and loaded anew."""

    ledger: Ledger
    toolset: str
    worker: int
    lease: Lease
    ownership: Ownership
    marks: Marks
    lost: LostAttempts
    backlog: Backlog
    admission: Admission
    solo: Solo
    paging: Paging
    survey: Survey
    claims: Claims
    slots: Slots
    limits: Limits
    recorder: Recorder
    attempts: Attempts
    publisher: Publisher
    metrics: Metrics | None
    failing: bool = False
    _session: Session | None = None
    _in_turn: bool = False
    _owned: dict[int, Owned] = field(default_factory=dict)
    # Drawn since the last of those was taken, so above any that an earlier owner has used.
    _numbers: Iterator[int] = field(default_factory=lambda: iter(()))
    _batches: list[Batch] = field(default_factory=list)
    _finished: list[Finished] = field(default_factory=list)
    _work: asyncio.Event = field(default_factory=asyncio.Event)
    _room: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_idle(self) -> bool:
        """Whether every claim that it has made has been given back or has its outcome stored."""
        return not (self._finished or self._in_turn)

    def wake(self) -> None:
        self._work.set()

    def finish(self, finished: Finished) -> None:
        self._finished.append(finished)
        self._work.set()

    async def take(self, batches: list[Batch]) -> None:
        """Returns once there is room for more, so that intake is never far ahead."""
        self._batches += batches
        self._work.set()
        while sum(len(batch.arrivals) for batch in self._batches) >= MAX_ARRIVALS:
            self._room.clear()
            await self._room.wait()

    async def run(self) -> None:
        try:
            while True:
                self._work.clear()
                try:
                    busy = await self._step()
                except DB_ERRORS as error:
                    self._fail(error)
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                if not busy:
                    await self._rest()
        finally:
            if self._session:
                terminate(self._session.db)

    async def _step(self) -> bool:
        session = self._session = self._session or await Session.open(self.ledger, self.worker)
        self._follow_ownership()
        found = await self._look_around(session) if time.monotonic() >= self.survey.next_at else []
        now, term = time.monotonic(), self.lease.term()
        self.claims.allowed = term is not None and not self.attempts.closed
        self.backlog.wake(now)
        self.limits.wake(now)
        has_chores = bool(
            found
            or self.admission.has_incoming
            or self.limits.has_news
            or self.paging.is_due(self._owned, now)
            or self.claims.open_gates()
        )
        if busy := bool(has_chores or self._finished or self._batches):
            await self._turn(session, found, term, has_chores)
        if self.attempts.closed or time.monotonic() >= self.marks.next_at:
            await self._mark(session)
        self.publisher.send(self.claims.notices(self.recorder.replies))
        if self.failing:
            self.failing = False
            log.info("the ledger is back")
        return busy

    async def _mark(self, session: Session) -> None:
        if self.marks.is_owed:
            self.publisher.send_due(await self.marks.write(session), more_soon=True)

    async def _look_around(self, session: Session) -> list[Ending]:
        async with self.ledger.transaction(session.db):
            findings = await self.survey.run(session.db, self._owned)
        self._learn(findings.epochs, findings.paused, findings.first_number)
        self.admission.has_incoming = findings.incoming
        self.publisher.send(self.attempts.announce())
        return findings.endings

    async def _turn(
        self, session: Session, found: list[Ending], term: int | None, has_chores: bool
    ) -> None:
        turn = Turn(db=session.db, owned=self._owned, numbers=self._numbers)
        self._in_turn, began = True, time.monotonic()
        try:
            if has_chores or not await self._store_one(session, turn):
                await self._store_all(session, turn, found)
        except DB_ERRORS:
            # The commit may have happened, so give back every claim. None of them has started.
            for entry, grant in turn.claims.items():
                self._finished.append(Finished(conclude(entry, Unstarted()), Unstarted(), grant))
            raise
        finally:
            self._in_turn = False
        self.marks.note(turn.owned, turn.claims)
        self.publisher.send_due(turn.parcels, more_soon=turn.is_followed)
        self.publisher.send(turn.notices)
        for entry, grant in turn.claims.items():
            self.attempts.start(entry, grant, term)
        for entry in turn.queued:
            if entry.state == "waiting":
                entry.lighten()
        self.backlog.trim(time.monotonic())
        if self.metrics:
            self.metrics.committed(turn.ended, began)

    async def _store_one(self, session: Session, turn: Turn) -> bool:
        """Say whether what has gathered was a single call, and solo.py has stored it."""
        if self.ledger.pooled or self.claims.paused or operator.length_hint(turn.numbers) < 2:
            return False
        if len(self._finished) + len(self._batches) > 1:
            return False
        if self._finished:
            if stored := await self.solo.end(session, turn, self._finished[0]):
                del self._finished[0]
        elif stored := await self.solo.admit(session, turn, batch := self._batches[0]):
            batch.owned.admitted = self._batches.pop(0).next_offset
            self._room.set()
        return stored

    async def _store_all(self, session: Session, turn: Turn, found: list[Ending]) -> None:
        async with session.transaction() as db:
            epochs = [each.epoch for each in self._owned.values()]
            (row,) = await db.fetch(self.ledger.sql.fence, self.toolset, epochs, self.worker)
            self._learn(row["epochs"], row["paused"], row["first_number"])
            turn.owned, turn.numbers = self._owned, self._numbers
            finished = _bounded(self._finished)
            batches = self._take_batches(turn)
            await self._end(turn, finished, found)
            if self.paging.nudged:
                await self.paging.follow_nudges(turn)
            if self.admission.has_incoming:
                await self.admission.adopt(turn)
            if batches:
                await self.admission.admit(turn, batches)
            await self.paging.page(turn)
            drawn_at = time.monotonic()
            await self.claims.claim(turn)
            turn.parcels = await self.publisher.keep_due(db, turn.records)
        self.limits.allow_for(time.monotonic() - drawn_at)
        del self._finished[: len(finished)]
        for batch in batches:
            batch.owned.admitted = batch.next_offset

    def _take_batches(self, turn: Turn) -> list[Batch]:
        """One from a partition that was taken since the turn began is left for the next turn."""
        taken, left = [], []
        for batch in self._batches:
            if turn.owned.get(batch.owned.number) is batch.owned:
                taken.append(batch)
            elif self.ownership.owned.get(batch.owned.number) is batch.owned:
                left.append(batch)
        self._batches = left
        self._room.set()
        return taken

    async def _end(self, turn: Turn, finished: list[Finished], found: list[Ending]) -> None:
        # Only a key's owner may give up its attempt, or the next owner would not know to wait.
        mine = (each for each in found if each.entry.partition in turn.owned)
        endings = {(each.entry.ident, each.token): each for each in mine}
        endings.update({(f.ending.entry.ident, f.ending.token): f.ending for f in finished})
        stored = {each.ending for each in finished if each.stored}
        if unstored := [each for each in endings.values() if each not in stored]:
            stored |= await self.recorder.store(turn.db, unstored, turn.records, turn.notices)
        turn.ended += stored
        await self.lost.add(turn.db, [(each.entry, each.token) for each in stored if each.lost])
        await self.lost.end(turn.db, [f.ending.token for f in finished if f.ending not in stored])
        for each in finished:
            each.free_slot(self.slots)
        if limited := [each for each in finished if each.grant.buckets]:
            tokens = [each.ending.token for each in limited]
            await turn.db.execute(self.ledger.sql.return_permits, tokens)
            for each in limited:
                self.limits.hear(each.grant, each.outcome)
        for ending in endings.values():
            entry = self.backlog.entries.get(ending.entry.ident)
            if entry is None:
                continue
            if ending not in stored:
                self.backlog.watched.add(entry.ident)
            elif ending.state == "waiting":
                self.backlog.requeue(entry, ending, time.monotonic() + ending.delay)
                turn.queued.append(entry)
            elif ending.state == "held":
                self.backlog.hold(entry)
            else:
                self.backlog.remove(entry.ident)

    def _follow_ownership(self) -> None:
        self._keep(self.ownership.owned)

    def _learn(self, epochs: list[int], paused: list[str], first_number: int) -> None:
        if fenced := [each for each in self._owned.values() if each.epoch not in epochs]:
            self.ownership.lose(fenced, fenced=True)
            self._keep({n: each for n, each in self._owned.items() if each not in fenced})
        self.claims.paused = paused
        self._numbers = iter(range(first_number, first_number + BLOCK_NUMBERS))

    def _keep(self, owned: dict[int, Owned]) -> None:
        if owned is not self._owned:
            self.backlog.drop({n for n, each in self._owned.items() if owned.get(n) is not each})
            self._owned, self._numbers = owned, iter(())
            self.survey.next_at = 0  # no call of a new partition may start before it has looked

    async def _rest(self) -> None:
        until = min(e.next_at for e in (self.survey, self.backlog, self.limits, self.marks))
        delay = max(0.001, until - time.monotonic())
        timer = asyncio.get_running_loop().call_later(delay, self._work.set)
        await self._work.wait()
        timer.cancel()

    def _fail(self, error: BaseException) -> None:
        if not self.failing:
            log.warning("can't write to the ledger, and will try again: %r", error)
        self.failing, self._session = True, None
        self._batches.clear()
        self._room.set()
        self.ownership.lose(self.ownership.owned.values())
        self._follow_ownership()


def _bounded(finished: list[Finished]) -> list[Finished]:
    sizes = itertools.accumulate(len(each.ending.output or b"") for each in finished)
    return finished[: sum(size <= MAX_TURN_BYTES for size in sizes)]
