"""The worker's one loop: events go to the core, its batch is committed, and the effects follow."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..infra.ledger import DB_ERRORS
from ..infra.retrying import retrying
from ..tools.waiting import Progress
from .core.call import OpenCall
from .core.protocol import Batch, Ended, Fetch, Partition, Report
from .core.scheduler import Scheduler
from .intake.consumer import MAX_RECORDS
from .intake.parse import Parser
from .observe.failures import Failures
from .observe.metrics import Metrics
from .publish.publisher import Publisher
from .run.attempt import Attempt
from .run.runner import Runner
from .store.commit import Committer, WentBack
from .store.partitions import Partitions

log = logging.getLogger("toolrail")

MAX_WAITING_BYTES = 1024 * 1024  # of fetched records, so that intake is never far ahead


@dataclass(kw_only=True)
class Loop:
    core: Scheduler
    parser: Parser
    committer: Committer
    publisher: Publisher
    failures: Failures
    metrics: Metrics | None
    runner: Runner = field(init=False)  # these two send their events here, so they are made later
    partitions: Partitions = field(init=False)
    _waiting_records: int = 0
    _waiting_bytes: int = 0
    _has_events: asyncio.Event = field(default_factory=asyncio.Event)
    _has_room: asyncio.Event = field(default_factory=asyncio.Event)

    async def run(self) -> None:
        with contextlib.closing(self.committer):
            while True:
                try:
                    await self._step()
                except DB_ERRORS as error:
                    log.warning("a batch was not committed, or may not have been: %r", error)
                    # After a restore, their prepared statements name types that are gone.
                    await self.runner.pool.expire_connections()
                    async for attempt in retrying(*DB_ERRORS, what="write to the ledger"):
                        with attempt:
                            await self._step()
                    log.info("the ledger is back")

    async def _step(self) -> None:
        try:
            await self.committer.connect()
        except DB_ERRORS:
            self.failures.failed()
            raise
        self._has_events.clear()
        generation = self.runner.lease_generation()
        self.core.has_lease = generation is not None
        batch = self.core.next_batch(time.monotonic())
        self._waiting_records = self._waiting_bytes = 0
        self._has_room.set()
        if batch:
            await self._commit(batch, generation)
        else:
            now = time.monotonic()
            delay = max(0.001, self.core.next_wake(now) - now)
            timer = asyncio.get_running_loop().call_later(delay, self._has_events.set)
            await self._has_events.wait()
            timer.cancel()

    async def _commit(self, batch: Batch, lease_generation: int | None) -> None:
        changes, began = batch.transitions + batch.refusals, time.monotonic()
        self.publisher.messages.render(changes, self.committer.ledger_time())
        try:
            committed = await self.committer.commit(batch)
        except WentBack as lost:
            self.publisher.marks.report_loss(lost.epoch)
            committed = None
        except DB_ERRORS:
            self.failures.failed()
            self._give_up(batch, fenced=False)
            raise
        self.failures.succeeded(with_work=bool(committed) and batch.has_work)
        if not committed:
            return self._give_up(batch, fenced=True)
        effects = self.core.committed(batch, committed.receipt, time.monotonic())
        self.publisher.publish(effects, committed.outbox_id, committed.refusals_outbox_id)
        self.runner.start(effects.start, lease_generation)
        for fencing_token in effects.cancel:
            self.runner.cancel(fencing_token)
        for fencing_token, is_stored in effects.reported:
            self.runner.relay.stored(fencing_token, is_stored)
        if committed.has_resends:
            self.publisher.resends.wake()
        if self.metrics and batch.has_work:
            self.metrics.committed(time.monotonic() - began)
            self.metrics.stored(effects.stored + effects.refusals)
        if effects.late:
            await self.committer.keep_late_results(effects.late)
        if effects.parse:
            self.core.on_parsed(await self.parser.read_again(effects.parse))
        if effects.start:  # tools that end at once then need no batch before their own
            await asyncio.sleep(0)

    def _give_up(self, batch: Batch, *, fenced: bool) -> None:
        self.core.failed(batch)
        self.partitions.give_up(fenced=fenced)

    # Events

    async def on_fetches(self, fetches: list[Fetch]) -> None:
        """Returns once there is room for more."""
        for fetch in fetches:
            if self.runner.workflows:  # one that is running here needs no mark in the ledger
                wake = self.runner.wake
                fetch.arrivals[:] = [a for a in fetch.arrivals if not (a.wakes and wake(a.call))]
            self.core.on_fetch(fetch)
            self._waiting_records += len(fetch.arrivals)
            self._waiting_bytes += sum(arrival.call.size for arrival in fetch.arrivals)
        self._has_events.set()
        while self._waiting_records >= MAX_RECORDS or self._waiting_bytes >= MAX_WAITING_BYTES:
            self._has_room.clear()
            await self._has_room.wait()

    def on_ended(self, attempt: Attempt, ended: Ended) -> None:
        self.core.on_ended(ended)
        self._has_events.set()
        if self.metrics:
            self.metrics.attempted(attempt, ended.outcome)
            self.metrics.stored([ended.transition] if ended.is_stored else [])

    def on_progress(self, call: OpenCall, progress: Progress, to_store: bool) -> None:
        shown = self.publisher.progress(call, *progress[:3])
        if to_store:
            self.core.on_report(
                Report(call.call_hash, call.fencing_token, shown, progress.checkpoint)
            )
            self._has_events.set()

    async def save(self, call: OpenCall, checkpoint: bytes) -> bool:
        """Store a workflow's journal in the next batch, and say whether that took it."""
        answers, token = self.runner.relay.answers, call.fencing_token
        answers[token] = asyncio.get_running_loop().create_future()
        self.core.on_report(Report(call.call_hash, token, None, checkpoint))
        self._has_events.set()
        try:
            return await answers[token]
        finally:
            del answers[token]

    def on_partitions(self, owned: Mapping[int, Partition]) -> None:
        self.core.on_partitions(owned)
        self._has_events.set()

    def wake(self) -> None:
        self._has_events.set()
