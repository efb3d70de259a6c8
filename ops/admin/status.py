"""The state of the fleet."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime

from pydantic import BaseModel

from ...infra.kafka.offsets import Share
from ...infra.ledger import Row
from .session import Session, Unread

MAX_HOT_KEYS = 10
KAFKA_SECONDS = 8  # the rest of the report is wanted most in an outage


class WorkerStatus(BaseModel):
    toolset: str
    host: str
    pid: int
    tools: list[str]
    partitions: int
    started_at: datetime
    alive: bool
    """False once its lease has run out."""


class OldestWait(BaseModel):
    id: str
    seconds: float
    """Since it was first admitted."""


class ToolsetStatus(BaseModel):
    name: str
    partitions: int
    unowned_partitions: int
    unread: int | None
    """Records in Kafka that no worker has admitted, or None if Kafka did not answer."""
    lost_records: int
    waiting: int
    running: int
    delayed: int
    deferred: int
    awaiting_approval: int
    dead_letters: int
    oldest_wait: OldestWait | None


class HotKey(BaseModel):
    toolset: str
    key: str
    calls: int
    held: bool
    """A dead letter keeps it waiting."""


class LimitStatus(BaseModel):
    name: str
    rate: str | None
    concurrency: int | None
    per: str | None
    tools: list[str]
    running: int
    waiting: int
    """Calls of its tools, whatever they wait for."""
    shut_until: datetime | None = None
    """If a tool has asked to be tried later. `resume` reopens it."""


class OpenBreaker(BaseModel):
    toolset: str
    tool: str
    failures: int
    probe_at: datetime


class Pause(BaseModel):
    toolset: str
    tool: str | None
    since: datetime


class FleetStatus(BaseModel):
    toolsets: list[ToolsetStatus]
    workers: list[WorkerStatus]
    hot_keys: list[HotKey]
    limits: list[LimitStatus]
    open_breakers: list[OpenBreaker]
    pauses: list[Pause]
    kafka_error: str | None


class Status(Session):
    async def status(self) -> FleetStatus:
        """The workers, the backlog and what holds it up. It needs no answer from Kafka."""
        return await self._status(lambda names: self._unread(names, KAFKA_SECONDS))

    async def _status(self, unread: Callable[[list[str]], Awaitable[Unread]]) -> FleetStatus:
        sql = self._ledger.sql
        toolsets = await self._report(sql.toolset_progress)
        (counts, kafka_error), groups, lanes = await asyncio.gather(
            unread([row["name"] for row in toolsets]),
            self._report(sql.open_call_counts),
            self._report(sql.longest_lanes, MAX_HOT_KEYS),
        )
        return FleetStatus(
            toolsets=[_toolset(row, groups, counts.get(row["name"])) for row in toolsets],
            workers=[WorkerStatus(**row) for row in await self._report(sql.every_worker)],
            hot_keys=[HotKey(**row) for row in lanes],
            limits=[LimitStatus(**row) for row in await self._report(sql.every_limit)],
            open_breakers=[OpenBreaker(**row) for row in await self._report(sql.open_breakers)],
            pauses=[Pause(**row) for row in await self._report(sql.every_pause)],
            kafka_error=kafka_error,
        )


def _toolset(row: Row, groups: list[Row], in_kafka: Share | None) -> ToolsetStatus:
    def having(*states: str) -> list[Row]:
        return [g for g in groups if g["toolset"] == row["name"] and g["state"] in states]

    def count(*states: str) -> int:
        return sum(group["count"] for group in having(*states))

    waits = [
        OldestWait(id=g["oldest"], seconds=g["age"].total_seconds())
        for g in having("incoming", "waiting")
    ]
    return ToolsetStatus(
        name=row["name"],
        partitions=row["partitions"],
        unowned_partitions=row["partitions"] - row["owned"],
        unread=in_kafka.calls if in_kafka else None,
        lost_records=row["lost_records"],
        waiting=count("incoming", "waiting"),
        running=count("running"),
        delayed=count("delayed"),
        deferred=count("deferred"),
        awaiting_approval=count("awaiting"),
        dead_letters=count("dead", "held"),
        oldest_wait=max(waits, key=lambda wait: wait.seconds, default=None),
    )
