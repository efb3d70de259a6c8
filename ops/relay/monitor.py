"""A relay's metrics and health."""

import asyncio
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from ...infra.ledger import DB_ERRORS, OwnDatabase
from ...infra.telemetry.endpoint import Endpoint

COUNT_SECONDS = 2
BLOCKED_SECONDS = 30  # of its event loop, after which a restart may help
STATES = ("new", "sent", "waiting", "set_aside")


class Monitor:
    problem: str | None = "starting"
    is_sending = False

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.sent = Counter(
            "toolrail_relay_sent_calls", "Calls that Kafka has confirmed.", registry=registry
        )
        sending = Gauge("toolrail_relay_sending", "1 if it holds the lease.", registry=registry)
        sending.set_function(lambda: self.is_sending)
        self._calls = Gauge(
            "toolrail_enqueued_calls", "Rows of the table.", ["state"], registry=registry
        )
        self._oldest = Gauge(
            "toolrail_enqueued_oldest_seconds", "The oldest's age.", ["state"], registry=registry
        )
        self._alive_at = time.monotonic()

    def serve(self, host: str, port: int) -> Endpoint:
        return Endpoint(
            host, port, self._registry, {"/healthz": self._fatal, "/readyz": self._unready}
        )

    async def watch(self, database: OwnDatabase, *, counts: bool) -> None:
        while counts:
            self._alive_at = time.monotonic()
            try:
                async with database.transaction() as db:
                    await db.execute(database.sql.allow_scans)
                    found = {row[0]: row for row in await db.fetch(database.sql.count_enqueued)}
            except DB_ERRORS:  # an old figure would say more than is known
                self._calls.clear()
                self._oldest.clear()
            else:
                for state in STATES:
                    _, count, oldest = found.get(state, (state, 0, 0))
                    self._calls.labels(state).set(count)
                    self._oldest.labels(state).set(oldest)
            await asyncio.sleep(COUNT_SECONDS)

    def _fatal(self) -> list[str]:
        return ["loop"] if time.monotonic() > self._alive_at + BLOCKED_SECONDS else []

    def _unready(self) -> list[str]:
        return [self.problem] if self.problem else self._fatal()
