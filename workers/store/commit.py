"""From a batch to one statement, and from its answer to a receipt."""

import asyncio
import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from ...contracts.sensitive.kept import SEARCHED
from ...infra.ledger import Db, Ledger, Row
from ...infra.ledger.database import terminate
from ..core.buckets import Bucket, BucketState
from ..core.protocol import (
    Batch,
    Change,
    Findings,
    Grant,
    Joined,
    LostAttempt,
    Poll,
    Receipt,
    Sighting,
)
from ..core.transition import Transition
from . import rows

# A worker's row in `batches` is kept for a day, so for this long a missing one is a lost one.
FOLLOW_SECONDS = 3600


class WentBack(Exception):
    """The ledger lacks a batch that it had acknowledged, under this epoch."""

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch


class Committed(NamedTuple):
    receipt: Receipt
    outbox_id: UUID | None  # of the row with the transitions' records
    refusals_outbox_id: UUID | None
    has_resends: bool  # some sender of a known id is to be answered


class Stored(NamedTuple):
    outdated: list[bytes]
    outbox_id: UUID | None
    has_resends: bool


class Committer:
    def __init__(
        self, ledger: Ledger, toolset: str, worker: int, *, grace_seconds: float, due_seconds: float
    ) -> None:
        """`grace_seconds` past its time-out, a worker has ended with any attempt that is stuck.

        After `due_seconds`, any worker sends what this one has left in the outbox.
        """
        self._due_seconds = due_seconds
        self._ledger = ledger
        self._toolset = toolset
        self._worker = worker
        self._grace_seconds = grace_seconds
        self._db: Db | None = None
        self._last_work, self._last_work_at, self._last_epoch = 0, 0.0, 0
        self._offset = time.time() - time.monotonic()
        self._id_of = functools.lru_cache(4096)(lambda bucket: bucket.id(ledger.namespace))

    def ledger_time(self) -> float:
        return time.monotonic() + self._offset

    async def connect(self) -> None:
        if self._db is None:
            db = await self._ledger.connect("batches")
            async with self._ledger.transaction(db):
                await db.execute(self._ledger.sql.end_earlier_batch)
            self._db = db

    def close(self) -> None:
        if self._db:
            terminate(self._db)
        self._db = None

    async def commit(self, batch: Batch) -> Committed | None:
        """None if it was fenced, and did nothing. After an error it may have been committed."""
        values, sent_at = self._values(batch), time.monotonic()
        try:
            (row,) = await self._send(values)
        except BaseException:
            self.close()
            raise
        if row["went_back"]:
            self._last_work = 0
            raise WentBack(self._last_epoch)
        if row["fenced"]:
            return None
        now = time.monotonic()
        if batch.has_work and batch.epochs:
            self._last_work, self._last_work_at = batch.number, now
            self._last_epoch = max(batch.epochs)
        # The ledger read its clock at some moment of the trip. Each trip narrows that down.
        self._offset = min(max(self._offset, row["now"] - now), row["now"] - sent_at)
        outbox = row["outbox_id"], row["refusals_outbox_id"], bool(row["has_resends"])
        return Committed(self._receipt(batch, row, now), *outbox)

    async def keep_late_results(self, changes: Sequence[Transition]) -> None:
        """As evidence, of writes that had been given another outcome by the time they ended."""
        if late := [
            (new.call.call_hash, new.revision, new.attempts, new.result)
            for new in changes
            if new.result and new.call.writes
        ]:
            columns = zip(*late, strict=True)
            await self._ledger.fetch(self._ledger.sql.add_late_results, *columns, SEARCHED)

    async def _send(self, values: rows.Values) -> list[Row]:
        """It commits by itself, so that no lock is held across a round trip."""
        ledger, db = self._ledger, self._db
        assert db
        if ledger.reads_committed:
            async with asyncio.timeout(ledger.timeout_seconds):
                return await db.fetch(ledger.sql.commit_batch, *values)
        async with ledger.transaction(db):
            return await db.fetch(ledger.sql.commit_batch, *values)

    def _values(self, batch: Batch) -> rows.Values:
        changes, id_of = batch.transitions + batch.refusals, self._id_of
        follows = self._last_work if time.monotonic() < self._last_work_at + FOLLOW_SECONDS else 0
        sender = self._toolset, self._worker, batch.number, follows, batch.stores, batch.marks
        parts = (
            list(batch.entered),
            [rows.attempt(call, batch.last_token, call.lane) for call in batch.released],
            batch.returned_permits,
            batch.reports,
            list(map(rows.completion, batch.completions)),
            list(map(rows.transition, batch.transitions)),
            rows.messages(changes),
            list(rows.notes(changes, self._grace_seconds)),
            list(map(rows.placement, batch.placements)),
            list(map(rows.arrival, batch.arrivals)),
            list(map(rows.transition, batch.refusals)),
            list(map(rows.model_call, batch.model_calls)),
            list(map(rows.cancel, batch.cancels)),
            batch.wakes,
            [(number, *fetch[2:]) for number, fetch in batch.progress.items()],
            [rows.bucket_update(each, id_of(each.bucket)) for each in batch.buckets],
            batch.buckets and rows.bucket_uses(batch.claims, id_of),
            list(map(rows.claim, batch.claims)),
            [call.call_hash for call in batch.cached],
            [call.call_hash for call in batch.queued],
            batch.pages,
            batch.scans,
            batch.poll and self._poll(batch.poll),
        )
        followers = batch.has_followers, batch.most_followers
        header = *sender, batch.isolated, self._due_seconds, *followers
        # A null takes far less time to send than an empty array.
        return header, batch.epochs, list(batch.touched), *[part or None for part in parts]

    def _poll(self, poll: Poll) -> rows.Values:
        running = [rows.attempt(c, c.fencing_token, lane) for c in poll.running for lane in c.lanes]
        return *poll[:5], running, self._grace_seconds, poll.over

    def _receipt(self, batch: Batch, row: Row, now: float) -> Receipt:
        buckets: dict[int, Bucket] = {self._id_of(b.bucket): b.bucket for b in batch.buckets}
        return Receipt(
            clock_offset=self._offset,
            paused=row["paused"],
            reported=set(row["reported"] or ()),
            outdated=set(row["outdated"] or ()),
            overtaken=set(row["overtaken"] or ()),
            positions=row["positions"] or (),
            known=set(row["known"] or ()),
            set_aside=set(row["set_aside"] or ()),
            blocked=set(row["blocked"] or ()),
            joined=[Joined(*each) for each in row["joined"] or ()],
            has_lent=bool(row["has_lent"]),
            refused_buckets={buckets[id] for id in row["refused_buckets"] or ()},
            buckets={buckets[id]: BucketState(*s) for id, *s in row["bucket_states"] or ()},
            claimed={call: Grant(*grant) for call, *grant in row["claimed"] or ()},
            last_writes=row["last_writes"] or (),
            blockers=dict(row["waits"] or ()),
            paged=rows.open_calls(row["paged"], now),
            scanned=_pairs(row["scanned"]),
            findings=_findings(row["findings"], now) if batch.poll else None,
            new_epochs=_pairs(row["new_epochs"]),
        )


async def store(
    ledger: Ledger, db: Db, changes: Sequence[Transition], due_seconds: float = 0
) -> Stored:
    """Store transitions in the caller's transaction, as a batch does. None may be of a crash."""
    values = list(map(rows.transition, changes)), rows.messages(changes)
    notes = list(rows.notes(changes, 0))
    (row,) = await db.fetch(ledger.sql.store_transitions, *values, notes, due_seconds)
    return Stored(*row)


def _findings(row: Any, now: float) -> Findings:
    return Findings(
        changed=[Change(*each) for each in row["changed"] or ()],
        due=rows.open_calls(row["due"], now),
        incoming=rows.open_calls(row["incoming"], now),
        watched=[Sighting(rows.open_call(c, now), *rest) for c, *rest in row["watched"] or ()],
        cancelled=row["cancelled"],
        lost=[LostAttempt(*each) for each in row["lost"]],
        has_more_changes=row["has_more_changes"],
    )


def _pairs(found: Sequence[Any] | None) -> list[tuple[int, int]]:
    return [(first, second) for first, second in found or ()]
