"""Erasing what toolrail keeps of a principal, or of a key."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from uuid import UUID

from pydantic import BaseModel

from ...contracts.sensitive.kept import erased_record, erased_result
from ...infra.errors import ToolrailError, Unreachable
from ...infra.kafka.topics import retentions
from ...infra.ledger import Row, decoded
from ...producers.agent.saved import SavedRun, saved_runs
from ...producers.agent.stores import ListedStore, RunBusy
from ...workers.for_ops import answerable
from .cancels import Cancels
from .decisions import actor
from .letters import Letters
from .session import LETTER, as_bytes

PAGE_CALLS = 200
WAIT_SECONDS = 5  # for calls that have started to end
MAX_NAMED_CALLS = 100


class Remainder(BaseModel):
    where: str
    what: str
    until: datetime | None = None
    """At the latest, by today's settings. None if toolrail can't tell."""


class Erasure(BaseModel):
    """What was erased, or would be."""

    calls: int = 0
    ended: int = 0
    """So many of them were open, and were cancelled or discarded first."""
    runs: int = 0
    left_calls: int = 0
    """They are under way, or may have taken effect. Settle them, and erase again."""
    left_ids: list[str] = []
    """The first of those that are open."""
    left_runs: list[str] = []
    """They are under way."""
    other_tenants: int | None = None
    """Calls that match but for their tenant, and are not touched."""
    remains: list[Remainder] = []


class PastErasure(BaseModel):
    at: datetime
    actor: str
    tenant: str | None
    principal: str | None
    key: str | None
    calls: int
    runs: int
    is_complete: bool
    """It was not interrupted, and left no call or run."""


Subject = tuple[bytes | None, bytes | None]  # a principal or a key


class Erasures(Letters, Cancels):
    async def erase(
        self,
        *,
        principal: str | None = None,
        key: str | None = None,
        tenant: str | None = None,
        stores: Sequence[ListedStore] = (),
        dry_run: bool = False,
        by: str | None = None,
    ) -> Erasure:
        """Remove a subject's arguments, outputs and messages, and its saved runs in `stores`.

        Its open calls are ended first. Their ids still act once. It is safe to repeat.
        """
        if bool(principal) == bool(key):
            raise ToolrailError("Name a principal or a key, and only one of the two.")
        sql, subject = self._ledger.sql, (as_bytes(principal or None), as_bytes(key or None))
        whose = as_bytes(tenant or None)
        opened = await self._report(sql.open_of_subject, *subject)
        finished = await self._report(sql.finished_of_subject, *subject, scans=False)
        runs = [
            run
            for store in stores
            async for run in saved_runs(store, self._ledger.namespace)
            if run.is_about(principal or None, key or None, tenant or None)
        ]
        report = Erasure(
            other_tenants=sum(row["tenant"] != whose for row in (*opened, *finished)),
            remains=await self._remains(has_stores=bool(stores)),
        )
        opened, finished = _of(whose, opened), _of(whose, finished)
        if dry_run:
            report.ended, report.runs = sum(map(_can_end, opened)), len(runs)
            report.calls = report.ended + len(finished)
            _leave(report, [row for row in opened if not _can_end(row)])
            return report
        await self._keyring()
        [(id,)] = await self._fetch(sql.begin_erasure, *subject, whose, actor(by))
        if opened:
            left = await self._end_open(subject, whose, by)
            report.ended = len({row[0] for row in opened} - {row[0] for row in left})
            _leave(report, left)
            finished = _of(
                whose, await self._report(sql.finished_of_subject, *subject, scans=False)
            )
        hashes = [row["call_hash"] for row in finished if not row["is_needed"]]
        report.left_calls += len(finished) - len(hashes)  # steps of a workflow that goes on
        for start in range(0, len(hashes), PAGE_CALLS):
            await self._erase_calls(id, hashes[start : start + PAGE_CALLS], by)
        await _delete(runs, report)
        is_complete = not (report.left_calls or report.left_runs)
        [(report.calls,)] = await self._fetch(sql.end_erasure, id, report.runs, is_complete)
        return report

    async def erasures(self, *, tenant: str | None = None) -> list[PastErasure]:
        """Who has erased whom, the oldest first. They are kept for good."""
        rows = await self._report(self._ledger.sql.erasures, as_bytes(tenant))
        return [PastErasure(**row) for row in rows]

    async def _end_open(self, subject: Subject, whose: bytes | None, by: str | None) -> list[Row]:
        """Give those that are still open."""
        give_up_at, tried = time.monotonic() + WAIT_SECONDS, set[tuple[bytes, bool]]()
        while True:
            rows = _of(whose, await self._report(self._ledger.sql.open_of_subject, *subject))
            fresh = [r for r in rows if _can_end(r) and (r[0], r["state"] in LETTER) not in tried]
            is_settled = all(row["state"] in LETTER for row in rows)
            if not fresh and (is_settled or time.monotonic() > give_up_at):
                return rows
            for row in fresh:
                tried.add((row[0], row["state"] in LETTER))
                await self._end(row, by)
            await asyncio.sleep(0 if fresh else 0.1)

    async def _end(self, row: Row, by: str | None) -> None:
        end = self.discard if row["state"] in LETTER else self.cancel
        tenant = decoded(row["tenant"]) or ""
        try:
            await end(row["id"].decode(), by=by, toolset=row["toolset"], tenant=tenant)
        except Unreachable:
            raise
        except ToolrailError:  # it has moved on, or a workflow needs it. The next look shows which.
            pass

    async def _erase_calls(self, erasure: UUID, hashes: list[bytes], by: str | None) -> None:
        sql, keys = self._ledger.sql, self._keys
        async with self._transaction() as db:
            await db.execute(sql.lock_finished, hashes)
            erased = []
            for row in await db.fetch(sql.calls_by_hash, hashes):
                sent = answerable(row["original"] or row["record"])
                record = erased_record(sent, keys.digest(sent) if sent else "")
                erased.append((row["call_hash"], record, erased_result(row["result"])))
            if erased:
                await db.execute(sql.save_erased, erasure, *zip(*erased, strict=True))
                await db.execute(sql.add_decisions, hashes, "erased", b"", actor(by))

    async def _remains(self, *, has_stores: bool) -> list[Remainder]:
        now, kept = datetime.now(UTC), dict[str, float | None]({"Kafka": None})

        def until(seconds: float | None) -> datetime | None:
            return None if seconds is None else now + timedelta(seconds=seconds)

        with contextlib.suppress(Unreachable):
            async with self._kafka() as kafka:
                kept = await retentions(kafka, self._ledger.namespace)
        [(seconds,)] = await self._fetch(self._ledger.sql.longest_keep)
        ids = "ids, keys, times, error codes and hashes, so that each id still acts once"
        runs = [] if has_stores else [Remainder(where="saved runs", what="all: no store was named")]
        return [
            Remainder(where="the ledger", what=ids, until=until(seconds)),
            *(
                Remainder(where=topic, what="the records, as they were sent", until=until(each))
                for topic, each in kept.items()
            ),
            *runs,
            Remainder(where="your databases", what="outputs in `applied`, and calls in `enqueued`"),
            Remainder(where="backups, logs and traces", what="whatever they had"),
        ]


def _of(tenant: bytes | None, rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["tenant"] == tenant]


def _can_end(row: Row) -> bool:
    """A step is its workflow's to end, and a person must first find out what a letter has done."""
    return row["applied"] in ("no", None) if row["state"] in LETTER else not row["parent"]


def _leave(report: Erasure, rows: list[Row]) -> None:
    report.left_calls = len(rows)
    report.left_ids = [row["id"].decode() for row in rows[:MAX_NAMED_CALLS]]


async def _delete(runs: list[SavedRun], report: Erasure) -> None:
    for run in runs:
        try:
            await run.delete()
        except RunBusy:
            report.left_runs.append(run.run_id)
        else:
            report.runs += 1
