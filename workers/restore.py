"""Making a ledger that has lost commits agree with Kafka, without running anything.

All of it is one transaction, during which nobody can take or work on the toolset's partitions.
The offsets stay where they are. Intake then meets each record as a resend, and answers its sender.
"""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from pydantic_core import from_json

from ..contracts.messages import Error, Result
from ..contracts.records import identify
from ..contracts.results import encode
from ..infra.kafka.connection import Connection
from ..infra.kafka.names import Names
from ..infra.kafka.ranges import bounds, offset_after, open_reader, read_range
from ..infra.kafka.topics import all_topics
from ..infra.ledger import Db, Ledger, Row, encoded
from ..infra.telemetry import traces
from .core.call import OpenCall, lane_of
from .core.lifecycle import is_settled_step, next_state
from .core.outcomes import Dead, Outcome, Refused
from .core.protocol import Arrival
from .core.transition import Transition
from .intake.parse import Parser, Unread
from .peers import Peers
from .publish.marks import MarkReader
from .publish.publisher import Publisher
from .restored_order import RestoredOrder
from .store import rows
from .store.commit import store
from .store.liveness import has_died
from .store.partitions import is_behind

log = logging.getLogger("toolrail")

PAGE_CALLS = 200
SKEW_MS = 3_600_000  # results have their workers' times, and calls the broker's

_UNKNOWN = Dead(
    Error(
        code="outcome_unknown",
        message="The ledger has lost what became of this call. It may or may not have taken "
        "effect. Do not send it again: a person must check.",
    ),
    may_have_applied=True,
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

    call_hash: bytes
    revision: int
    result: Result | None = None
    text: bytes | None = None  # the result, as the ledger keeps it


@dataclass
class Restore:
    ledger: Ledger
    kafka: Connection
    toolset: str
    parser: Parser
    peers: Peers
    publisher: Publisher
    grace_seconds: float  # past its time-out, by when a lost attempt has surely stopped
    own_is_ledgers: bool  # the toolset's `database` names the one that the ledger is in

    def __post_init__(self) -> None:
        self._marks = MarkReader(self.kafka, Names(self.ledger.namespace).marks(self.toolset))

    async def marked_epochs(self) -> dict[int, int]:
        """With this worker's own marks, which Kafka may not have yet."""
        epochs, own = await self._marks.latest(), self.publisher.marks.epochs
        return epochs | {n: max(epoch, epochs.get(n, 0)) for n, epoch in own.items()}

    async def run(self, epochs: dict[int, int]) -> None:
        """Does nothing if another worker has done it meanwhile."""
        ledger, sql = self.ledger, self.ledger.sql
        db = await ledger.connect("restore")  # it may outlast the ledger's time-out
        try:
            async with db.transaction(isolation="read_committed"):
                await db.execute(f"{ledger.settings}; {sql.no_idle_limit}")
                routing = await db.fetchval(sql.hold_toolset, self.toolset)
                await db.execute(sql.hold_partitions, self.toolset)
                if await is_behind(ledger, db, self.toolset, epochs):
                    await self._catch_up(db, epochs, routing)
        finally:
            db.terminate()

    async def _catch_up(self, db: Db, epochs: dict[int, int], routing: int) -> None:
        sql = self.ledger.sql
        log.error("the ledger has lost commits, so %s waits for what Kafka knows", self.toolset)
        progress = {row["number"]: row for row in await db.fetch(sql.progress, self.toolset)}
        async with self.ledger.transaction() as brief:
            await brief.execute(sql.lock_name, f"{self.ledger.namespace}.numbers")
            await brief.execute(sql.skip_numbers, max(epochs.values()))
        await db.execute(sql.release_reads, self.toolset)
        await db.execute(sql.doubt_deferred_calls, self.toolset)
        await self.peers.specs()
        order = RestoredOrder(await db.fetchval(sql.next_number))
        await order.adopt_followers(self.ledger, db, self.toolset)
        async for records in self._unread(progress):
            await self._insert(db, records, routing, order)
        await order.store(self.ledger, db, self.toolset)
        replays, busy_at = list[News](), dict[int, float]()
        async for record, mark in self._marks.read():
            busy_at[mark.worker] = max(record.timestamp / 1000, busy_at.get(mark.worker, 0))
            if mark.revision:
                replays.append(News(bytes.fromhex(record.key.decode()), mark.revision))
        await self._take(db, replays, busy_at)
        known_ms = max((row["appended_ms"] for row in progress.values()), default=0)
        async for news in self._published(max(0, known_ms - SKEW_MS)):
            await self._take(db, news, busy_at)
        await db.execute(sql.resume_workflows, self.toolset)
        # With nothing left of the ledger, nothing says that the tools' tables went back with it.
        was_restored = any(row["epoch"] for row in progress.values())
        count, if_transactional = 0, _ROLLED_BACK if was_restored else _UNKNOWN
        async for writes in self._in_doubt(db, reads=False):
            outcomes = [if_transactional if self._goes_back(w) else _UNKNOWN for w in writes]
            await self._end(db, writes, outcomes)
            await self._suspect(db, writes, busy_at)
            count += len(writes)
        async for reads in self._in_doubt(db, reads=True):
            await self._end(db, reads, [_PASSED] * len(reads))
        await db.execute(sql.add_partitions, self.toolset, max(epochs) + 1)
        await db.execute(sql.set_routing, self.toolset, routing)
        log.error("%d writes of %s are in doubt. See `toolrail dlq summary`.", count, self.toolset)

    def _goes_back(self, call: OpenCall) -> bool:
        """Whether its writes are in the ledger's database."""
        rules = self.peers.rules.get((call.tool, call.version))
        is_apart = rules and rules.reconciles and not self.own_is_ledgers
        return call.effect == "transactional" and not is_apart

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
        self, db: Db, records: list[ConsumerRecord], routing: int, order: RestoredOrder
    ) -> None:
        """Add the calls that may have run. Those that could not have are left to intake."""
        sql, found = self.ledger.sql, dict[bytes, Arrival]()
        arrivals = await self.parser.read([Unread(r.value or b"", r.partition) for r in records])
        for record, arrival in zip(records, arrivals, strict=True):
            call, refusal = arrival.call, arrival.refusal
            is_call = arrival.is_call and not (refusal and refusal.error.code == "malformed")
            if is_call and (call.writes or not refusal):
                call.state = "delayed" if arrival.not_before and not refusal else "waiting"
                call.trace = traces.stored(record.headers)
                arrival.route(routing)
                arrival.by_fingerprint = call.writes
                found.setdefault(call.call_hash, arrival)
        for (known,) in await db.fetch(sql.known_hashes, list(found)):
            del found[known]
        for record, arrival in zip(records, arrivals, strict=True):
            if found.get(arrival.call.call_hash) is arrival:
                order.add(arrival, record.partition, record.timestamp / 1000)
        await db.execute(sql.admit, self.toolset, list(map(rows.arrival, found.values())))
        await db.execute(sql.backdate, list(found), [each.sent_at for each in found.values()])
        if unanswered := [
            (each.call.call_hash, each.call.fingerprint, encoded(each.model_turn))
            for each in found.values()
            if each.model_turn and each.call.writes and each.call.fingerprint is not None
        ]:
            await db.execute(sql.add_unanswered, *zip(*unanswered, strict=True))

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
                call_hash = identify(self.toolset, result.tenant, result.id)
                return News(call_hash, result.revision, result, encode(kept))
        return None

    async def _take(self, db: Db, news: Iterable[News], busy_at: dict[int, float]) -> None:
        """Store what is later than the ledger's own knowledge."""
        latest = {each.call_hash: each for each in sorted(news, key=lambda each: each.revision)}
        found = await db.fetch(self.ledger.sql.lock_open_calls, list(latest))
        if changes := [
            self._as_published(call, each)
            for call in rows.open_calls(found, time.monotonic())
            if ((each := latest[call.call_hash]).revision, bool(each.result))
            > (call.revision, call.state in ("dead", "held"))
        ]:
            await store(self.ledger, db, changes)
            # An attempt of these may have been given up, and be running still.
            unsure = [each.call for each in changes if each.may_have_applied or each.attempts > 1]
            await self._suspect(db, unsure, busy_at)

    def _as_published(self, call: OpenCall, news: News) -> Transition:
        """This repeats a transition that was lost, so it need not be one of the life cycle's."""
        result = news.result
        attempts = max(call.attempts, result.attempts if result else 0)
        was = call, call.state, call.fencing_token, call.revision
        change = Transition(*was, "waiting", news.revision, attempts, 0, 0, False)
        if result and not (self._goes_back(call) and result.applied == "yes"):
            rules = self.peers.rules.get((call.tool, call.version))
            is_workflow = call.effect == "workflow"
            holds = rules and rules.holds_key and not call.parent
            letter = "held" if holds or (is_workflow and result.applied == "unknown") else "dead"
            is_letter = result.status == "dead" and not is_settled_step(
                call, result.applied, result.error.code if result.error else None
            )
            change.state = letter if is_letter else "done"  # type: ignore[assignment]
            change.result, change.error, change.applied = news.text, result.error, result.applied
            change.may_have_applied = result.applied == "unknown" or (is_workflow and is_letter)
            change.finished_at = result.finished_at.timestamp()
        return change

    async def _in_doubt(self, db: Db, *, reads: bool) -> AsyncIterator[list[OpenCall]]:
        """The writes that still have no outcome, or the reads that would now see too much."""
        query, after = self.ledger.sql.calls_in_doubt, b""
        # A workflow's steps in another toolset are not back in the ledger until that catches up.
        topics = filter(Names(self.ledger.namespace).is_calls, await all_topics(self.kafka))
        is_alone = len(list(topics)) == 1
        while found := await db.fetch(query, self.toolset, after, PAGE_CALLS, reads, is_alone):
            yield rows.open_calls(found, time.monotonic())
            after = max(row["call_hash"] for row in found)

    async def _end(self, db: Db, calls: list[OpenCall], outcomes: Iterable[Outcome]) -> None:
        changes = [
            next_state(call, outcome, self.peers.rules.get((call.tool, call.version)))
            for call, outcome in zip(calls, outcomes, strict=True)
        ]
        for change in changes:
            change.revision += 1  # its sender may have heard of the one that it has
        self.publisher.messages.render(changes)
        await store(self.ledger, db, changes)

    async def _suspect(self, db: Db, calls: list[OpenCall], busy_at: dict[int, float]) -> None:
        """Any worker that was busy lately may be running any of these calls."""
        writes = (
            call
            for call in calls
            if call.outlives_worker
            or (call.effect == "transactional" and not self._goes_back(call))
        )
        lanes = [(lane_of(key, b""), c.tool, c.version) for c in writes for key in c.keys]
        workers = {worker: at for worker, at in busy_at.items() if not has_died(worker)}
        if lanes and workers:
            values = *zip(*lanes, strict=True), list(workers), list(workers.values())
            query = self.ledger.sql.add_suspected_attempts
            await db.execute(query, self.toolset, *values, self.grace_seconds)

    @contextlib.asynccontextmanager
    async def _reading(self, is_wanted: Callable[[str], bool]) -> AsyncIterator[AIOKafkaConsumer]:
        topics = await all_topics(self.kafka)
        counts = {name: len(partitions) for name, partitions in topics.items() if is_wanted(name)}
        if not counts:
            raise ConnectionError("a topic is missing")  # until upkeep has made it
        consumer = await open_reader(self.kafka, counts)
        try:
            yield consumer
        finally:
            await consumer.stop()
