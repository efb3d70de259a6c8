"""Making a ledger that has lost commits agree with Kafka, without running anything.

All of it is one transaction, during which nobody can take or work on the toolset's partitions.
The offsets stay where they are. Intake then meets each record as a resend, and answers its sender.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from pydantic_core import from_json

from ..contracts.jsontext import printable
from ..contracts.messages import Error, Result
from ..contracts.records import identify
from ..infra.kafka.connection import KAFKA_ERRORS, Connection
from ..infra.kafka.headers import tolerate_broken_names
from ..infra.kafka.names import Names
from ..infra.kafka.ranges import bounds, offset_after, open_reader, read_range
from ..infra.kafka.sending import Record
from ..infra.kafka.topics import all_topics
from ..infra.ledger import DB_ERRORS, Db, Ledger, Row
from ..infra.telemetry import traces
from .admission import Admission
from .endings import Ending, conclude
from .entry import Entry
from .lost import LostAttempts
from .marks import MarkReader
from .outcomes import Dead, Refused
from .output import encode
from .publisher import keep_due
from .reader import Reader
from .recorder import Recorder
from .repeats import await_receipts

log = logging.getLogger("toolrail")

PAGE_CALLS = 200
SKEW_MS = 3_600_000  # results have their workers' times, and calls the broker's

_UNKNOWN = Dead(
    Error(
        code="outcome_unknown",
        message="The ledger has lost what became of this call. It may or may not have taken "
        "effect. Do not send it again: a person must check.",
    ),
    doubtful=True,
)
_ROLLED_BACK = Dead(
    Error(
        code="rolled_back",
        message="The database went back to an earlier time, so this call has no effect now, "
        "whatever an earlier result said. Do not send it again: an operator can replay it.",
    )
)
_PASSED = Refused(
    Error(
        code="expired",
        message="The ledger has lost this read's result, and a later write may have run since.",
        retryable=True,
    )
)


class News(NamedTuple):
    """What Kafka knows of a call. With no result, that this revision has started."""

    ident: bytes
    revision: int
    result: Result | None = None
    text: bytes | None = None  # the result, as the ledger keeps it


@dataclass(kw_only=True)
class Recovery:
    ledger: Ledger
    kafka: Connection
    toolset: str
    marks: MarkReader
    own_marks: dict[int, int]  # those of this worker, which Kafka may not have yet
    lost: LostAttempts
    reader: Reader
    admission: Admission
    recorder: Recorder

    async def marked_epochs(self) -> dict[int, int]:
        epochs = await self.marks.latest()
        return epochs | {n: max(epoch, epochs.get(n, 0)) for n, epoch in self.own_marks.items()}

    async def run(self, epochs: dict[int, int]) -> None:
        """Does nothing if another worker has done it meanwhile."""
        ledger, sql = self.ledger, self.ledger.sql
        db = await ledger.connect("recovery")  # it may outlast the ledger's patience
        try:
            async with db.transaction(isolation="read_committed"):
                await db.execute(f"{ledger.settings}; {sql.no_idle_limit}")
                routing = await db.fetchval(sql.hold_toolset, self.toolset)
                await db.execute(sql.hold_partitions, self.toolset)
                if await self.marks.is_behind(db, epochs):
                    await self._recover(db, epochs, routing)
        except (*DB_ERRORS, *KAFKA_ERRORS) as error:
            log.warning("can't bring the ledger up to date, and will try again: %r", error)
            raise
        finally:
            db.terminate()

    async def _recover(self, db: Db, epochs: dict[int, int], routing: int) -> None:
        sql = self.ledger.sql
        log.error("the ledger has lost commits, so %s waits for what Kafka knows", self.toolset)
        tolerate_broken_names()
        progress = {row["number"]: row for row in await db.fetch(sql.progress, self.toolset)}
        async with self.ledger.transaction() as brief:
            await brief.execute(sql.lock_name, f"{self.ledger.namespace}.numbers")
            await brief.execute(sql.skip_numbers, max(epochs.values()))
        await db.execute(sql.release_claims, self.toolset)
        specs = [row["spec"] for row in await db.fetch(sql.tools_of, self.toolset)]
        self.reader.place([], specs)
        async for records in self._unread(progress):
            await self._insert(db, records, specs, routing)
        replays, busy_at = list[News](), dict[int, float]()
        async for record, mark in self.marks.read():
            busy_at[mark.worker] = max(record.timestamp / 1000, busy_at.get(mark.worker, 0))
            if mark.revision:
                replays.append(News(bytes.fromhex(record.key.decode()), mark.revision))
        await self._take(db, replays)
        known_ms = max((row["appended_ms"] for row in progress.values()), default=0)
        async for news in self._published(max(0, known_ms - SKEW_MS)):
            await self._take(db, news)
        # With nothing left of the ledger, nothing says that the tools' tables went back with it.
        was_restored = any(row["epoch"] for row in progress.values())
        count, if_transactional = 0, _ROLLED_BACK if was_restored else _UNKNOWN
        async for writes in self._open(db, reads=False):
            outcomes = (
                if_transactional if e.effect == "transactional" else _UNKNOWN for e in writes
            )
            await self._end(db, map(conclude, writes, outcomes))
            await self.lost.suspect(db, writes, busy_at)
            count += len(writes)
        async for reads in self._open(db, reads=True):
            await self._end(db, (conclude(entry, _PASSED) for entry in reads))
        await db.execute(sql.add_partitions, self.toolset, max(epochs) + 1)
        await db.execute(sql.set_routing, self.toolset, routing)
        log.error("%d writes of %s are in doubt. See `toolrail dlq summary`.", count, self.toolset)

    async def _unread(self, progress: dict[int, Row]) -> AsyncIterator[list[ConsumerRecord]]:
        topic = Names(self.ledger.namespace).calls(self.toolset)
        async with self._reading(lambda name: name == topic) as consumer:
            for partition, offsets in (await bounds(consumer)).items():
                start, row = offsets.start, progress.get(partition.partition)
                if row and row["next_offset"]:
                    # A topic that was made anew has later records at offsets that were read.
                    later = await offset_after(consumer, partition, row["appended_ms"])
                    read_to = (
                        row["next_offset"] if later is None else min(row["next_offset"], later)
                    )
                    start = max(start, read_to)
                async for records in read_range(consumer, partition, start, offsets.stop):
                    yield records

    async def _insert(
        self, db: Db, records: list[ConsumerRecord], specs: list[bytes], routing: int
    ) -> None:
        """Add the calls that may have run. Those that could not have are left to intake."""
        arrivals = [self.reader.read(each.value or b"", each.partition, "") for each in records]
        self.reader.place([each for each in arrivals if each.foreign], specs)
        sql, found = self.ledger.sql, dict[bytes, tuple[Entry, float]]()
        first_number = await db.fetchval(sql.next_numbers)
        for seq, (record, arrival) in enumerate(zip(records, arrivals, strict=True), first_number):
            entry, refusal = arrival.entry, arrival.refusal
            is_call = entry.sent().receipt is None and not (
                refusal and refusal.error.code == "malformed"
            )
            if is_call and (entry.writes or not refusal):
                entry.state, entry.seq, entry.trace = "waiting", seq, traces.stored(record.headers)
                entry.partition = entry.home(routing)
                found.setdefault(entry.ident, (entry, record.timestamp / 1000))
        new = await self.admission.insert(db, {entry: None for entry, _ in found.values()}, [])
        await db.execute(sql.backdate, [e.ident for e in new], [found[e.ident][1] for e in new])
        await await_receipts(self.ledger, db, new)

    async def _published(self, since_ms: int) -> AsyncIterator[Iterable[News]]:
        names = Names(self.ledger.namespace)
        async with self._reading(lambda t: t == names.results or names.is_private(t)) as consumer:
            for partition, offsets in (await bounds(consumer)).items():
                if (start := await offset_after(consumer, partition, since_ms)) is not None:
                    async for records in read_range(consumer, partition, start, offsets.stop):
                        yield filter(None, (self._news(record.value) for record in records))

    def _news(self, record: bytes | None) -> News | None:
        with contextlib.suppress(ValueError):  # its call then stays in doubt
            fields = from_json(record or b"")
            result = Result.model_validate(fields)
            if result.toolset == self.toolset and result.status != "rejected":
                kept = {k: v for k, v in fields.items() if k not in ("run_id", "metadata", "reply")}
                ident = identify(self.toolset, result.tenant, result.id)
                return News(ident, result.revision, result, encode(kept))
        return None

    async def _take(self, db: Db, news: Iterable[News]) -> None:
        """Store what is later than the ledger's own knowledge."""
        latest = {each.ident: each for each in sorted(news, key=lambda each: each.revision)}
        changes = [
            self._change(row, each)
            for row in await db.fetch(self.ledger.sql.revisions, list(latest))
            if ((each := latest[row["ident"]]).revision, bool(each.result))
            > (row["revision"], row["answered"])
        ]
        if changes:
            await db.execute(self.ledger.sql.take_outcomes, *zip(*changes, strict=True))

    def _change(self, row: Row, news: News) -> tuple[Any, ...]:
        result = news.result
        if not result or (row["effect"] == "transactional" and result.applied == "yes"):
            attempts = result.attempts if result else 0
            return news.ident, news.revision, "waiting", None, None, None, attempts, None
        holds = (row["tool"], row["version"]) in self.reader.holders
        state = "done" if result.status != "dead" else "held" if holds else "dead"
        code = printable(result.error.code) if result.error else None
        outcome = news.text, code, result.applied, result.attempts, result.finished_at
        return news.ident, news.revision, state, *outcome

    async def _open(self, db: Db, *, reads: bool) -> AsyncIterator[list[Entry]]:
        """The writes that still have no outcome, or the reads that would now see too much."""
        query, after = self.ledger.sql.revise_open_calls, b""
        while rows := await db.fetch(query, self.toolset, after, PAGE_CALLS, reads):
            yield list(map(Entry.of, rows))
            after = max(row["ident"] for row in rows)

    async def _end(self, db: Db, given: Iterable[Ending]) -> None:
        endings, records = list(given), list[Record]()
        for ending in endings:
            if (ending.entry.tool, ending.entry.version) in self.reader.holders:
                ending.hold_if_dead()
        await self.recorder.store(db, endings, records, [])
        await keep_due(self.ledger, db, records, 0)

    @contextlib.asynccontextmanager
    async def _reading(self, is_wanted: Callable[[str], bool]) -> AsyncIterator[AIOKafkaConsumer]:
        topics = await all_topics(self.kafka)
        counts = {name: len(partitions) for name, partitions in topics.items() if is_wanted(name)}
        if not counts:
            raise ConnectionError("a topic is missing")  # until the janitor has made it
        consumer = await open_reader(self.kafka, counts)
        try:
            yield consumer
        finally:
            await consumer.stop()
