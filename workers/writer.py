"""The one task that changes the backlog. Each turn stores all that has gathered, in one commit."""

import asyncio
import itertools
import logging
import time
from dataclasses import dataclass, field

from ..infra.ledger import DB_ERRORS, Db, Ledger
from ..infra.ledger.database import terminate
from .admission import Admission, Batch
from .attempts import Attempts, Finished
from .backlog import Backlog
from .claims import Claims
from .endings import Ending, conclude
from .lease import Lease
from .limits import Limits
from .metrics import Metrics
from .outcomes import Unstarted
from .ownership import Owned, Ownership
from .paging import Paging
from .publisher import Publisher
from .recorder import Recorder
from .slots import Slots
from .survey import Survey
from .turn import MAX_ARRIVALS, Turn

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
    backlog: Backlog
    admission: Admission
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
    _db: Db | None = None
    _in_turn: bool = False
    _owned: dict[int, Owned] = field(default_factory=dict)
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
            if self._db:
                terminate(self._db)

    async def _step(self) -> bool:
        db = self._db or await self._connect()
        self._follow_ownership()
        found: list[Ending] = []
        if time.monotonic() >= self.survey.next_at:
            async with self.ledger.transaction(db):
                await self.ledger.forget_plans(db)
                findings = await self.survey.run(db, self._owned)
            self._check_epochs(findings.epochs)
            self.claims.paused, found = findings.paused, findings.endings
            self.admission.has_incoming = findings.incoming
            self.publisher.send(self.attempts.announce())
        now, term = time.monotonic(), self.lease.term()
        self.claims.allowed = term is not None and not self.attempts.closed
        self.backlog.wake(now)
        self.limits.wake(now)
        busy = bool(
            found
            or self._finished
            or self._batches
            or self.admission.has_incoming
            or self.limits.has_news
            or self.paging.is_due(self._owned, now)
            or self.claims.open_gates()
        )
        if busy:
            await self._turn(db, found, term)
        self.publisher.send(self.claims.notices(self.recorder.replies))
        if self.failing:
            self.failing = False
            log.info("the ledger is back")
        return busy

    async def _turn(self, db: Db, found: list[Ending], term: int | None) -> None:
        turn = Turn(db=db, owned={}, numbers=iter(()))
        self._in_turn, began = True, time.monotonic()
        try:
            async with self.ledger.transaction(db, keep_plans=True):
                await self._fence(turn)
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
                parcels = await self.publisher.keep_due(db, turn.records)
        except DB_ERRORS:
            # The commit may have happened, so give back every claim. None of them has started.
            for entry, grant in turn.claims.items():
                self._finished.append(Finished(conclude(entry, Unstarted()), Unstarted(), grant))
            raise
        finally:
            self._in_turn = False
        now = time.monotonic()
        self.limits.allow_for(now - drawn_at)
        del self._finished[: len(finished)]
        self.publisher.send_due(parcels, more_soon=not batches and _all_followed(turn))
        self.publisher.send(turn.notices)
        for entry, grant in turn.claims.items():
            self.attempts.start(entry, grant, term)
        for entry in turn.queued:
            if entry.state == "waiting":
                entry.lighten()
        for batch in batches:
            batch.owned.admitted = batch.next_offset
        self.backlog.trim(now)
        if self.metrics:
            self.metrics.committed(turn.ended, began)

    async def _fence(self, turn: Turn) -> None:
        epochs = [each.epoch for each in self._owned.values()]
        (row,) = await turn.db.fetch(self.ledger.sql.fence, self.toolset, epochs, self.worker)
        self._check_epochs(row["epochs"])
        self.claims.paused = row["paused"]
        turn.owned, turn.numbers = self._owned, itertools.count(row["first_number"])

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
        endings = {(each.entry.ident, each.token): each for each in found}
        endings.update({(f.ending.entry.ident, f.ending.token): f.ending for f in finished})
        stored = {each.ending for each in finished if each.stored}
        if unstored := [each for each in endings.values() if each not in stored]:
            stored |= await self.recorder.store(turn.db, unstored, turn.records, turn.notices)
        turn.ended += stored
        for each in finished:
            if each.holds_slot:
                each.holds_slot = False
                self.slots.give_back(each.ending.entry.tool)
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

    def _check_epochs(self, current: list[int]) -> None:
        if fenced := [each for each in self._owned.values() if each.epoch not in current]:
            self.ownership.lose(fenced, fenced=True)
            self._keep({n: each for n, each in self._owned.items() if each not in fenced})

    def _keep(self, owned: dict[int, Owned]) -> None:
        if owned is not self._owned:
            self.backlog.drop({n for n, each in self._owned.items() if owned.get(n) is not each})
            self._owned = owned

    async def _rest(self) -> None:
        until = min(self.survey.next_at, self.backlog.next_at, self.limits.next_at)
        delay = max(0.001, until - time.monotonic())
        timer = asyncio.get_running_loop().call_later(delay, self._work.set)
        await self._work.wait()
        timer.cancel()

    async def _connect(self) -> Db:
        db = await self.ledger.connect("writer")
        async with self.ledger.transaction(db):
            await db.execute(self.ledger.sql.end_earlier_turn)
        self._db = db
        return db

    def _fail(self, error: BaseException) -> None:
        if not self.failing:
            log.warning("can't write to the ledger, and will try again: %r", error)
        self.failing, self._db = True, None
        self._batches.clear()
        self._room.set()
        self.ownership.lose(self.ownership.owned.values())
        self._follow_ownership()


def _all_followed(turn: Turn) -> bool:
    """Whether each call that ended has made way for another in its lane."""
    lanes = {entry.lane for entry in turn.unclaimed}
    return bool(lanes) and all(ending.entry.lane in lanes for ending in turn.ended)


def _bounded(finished: list[Finished]) -> list[Finished]:
    sizes = itertools.accumulate(len(each.ending.output or b"") for each in finished)
    return finished[: sum(size <= MAX_TURN_BYTES for size in sizes)]
