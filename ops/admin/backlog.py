"""The work that waits for workers, for an autoscaler. It needs no worker to be running."""

import asyncio
import json
import math
from collections import Counter
from typing import Any

from pydantic import BaseModel

from ...infra.errors import Unreachable
from ...infra.kafka.offsets import Share
from ...infra.ledger import Db, Row
from ...workers.for_ops import BreakerRule, Bucket
from .policies import buckets_for, state_of
from .session import Session

# Prometheus waits 10 s for a scrape, and must hear which server is silent.
QUESTION_SECONDS = 3
COUNT_SECONDS = 8
SOON_SECONDS = 1  # a limit that lets a call through this often keeps one worker busy
STATES = ("incoming", "delayed", "waiting", "running", "deferred", "awaiting", "held", "dead")


class ToolsetBacklog(BaseModel):
    name: str
    calls: int | None
    """Those that run, and those that a worker could move now. None if Kafka did not answer."""
    oldest_wait_seconds: float | None
    """Of those that a worker could move now."""
    unread: int | None
    open_calls: dict[str, int]
    """By their state in the ledger."""
    workers: int
    open_breakers: int
    pauses: int
    lost_records: int


class FleetBacklog(BaseModel):
    toolsets: list[ToolsetBacklog]
    """Empty if the ledger did not answer."""
    kafka_error: str | None = None
    ledger_error: str | None = None


class Backlog(Session):
    async def backlog(self) -> FleetBacklog:
        """What more workers could help with. An outage is reported, and not raised."""
        report, names = FleetBacklog(toolsets=[]), list[str]()
        try:
            async with asyncio.timeout(QUESTION_SECONDS):
                names = [row["name"] for row in await self._fetch(self._ledger.sql.toolsets)]
        except (Unreachable, TimeoutError) as error:
            report.ledger_error = str(error) or "PostgreSQL did not answer in time."
        # Kafka first, so that a call which is admitted meanwhile is counted twice, and not missed.
        in_kafka, report.kafka_error = await self._unread(names, QUESTION_SECONDS)
        try:
            if not report.ledger_error:
                async with asyncio.timeout(COUNT_SECONDS), self._transaction() as db:
                    report.toolsets = await self._in_ledger(db, in_kafka)
        except (Unreachable, TimeoutError) as error:
            report.ledger_error = str(error) or "PostgreSQL did not answer in time."
        return report

    async def _in_ledger(self, db: Db, in_kafka: dict[str, Share]) -> list[ToolsetBacklog]:
        sql = self._ledger.sql
        policies = {(r[0], r[1]): json.loads(r[2]) for r in await db.fetch(sql.backlog_policies)}
        scopes = [
            (tool, limit["per"])
            for (tool, _), policy in policies.items()
            for limit in policy["limits"]
            if limit["per"]
        ]
        by_principal = [tool for tool, per in scopes if "{principal.id}" in per]
        groups = await db.fetch(sql.backlog_groups, [tool for tool, _ in scopes], by_principal)
        shares = await self._movable(db, groups, policies)
        tripped = Counter(row["toolset"] for row in await db.fetch(sql.open_breakers))
        states = Counter[tuple[str, str]]()
        for group in groups:
            states[group["toolset"], group["state"]] += group["count"]

        def report(row: Row) -> ToolsetBacklog:
            name = row["name"]
            unread = in_kafka.get(name)
            parts = [unread or Share(), *shares.get(name, ())]
            calls = max(sum(count for count, _ in parts), int(row["stranded_results"]))
            return ToolsetBacklog(
                name=name,
                calls=calls if unread else None,
                oldest_wait_seconds=max(seconds for _, seconds in parts) if unread else None,
                unread=unread.calls if unread else None,
                open_calls={state: states[name, state] for state in STATES},
                open_breakers=tripped[name],
                **{column: row[column] for column in ("workers", "pauses", "lost_records")},
            )

        return list(map(report, await db.fetch(sql.backlog_toolsets)))

    async def _movable(
        self, db: Db, groups: list[Row], policies: dict[tuple[str, int], Any]
    ) -> dict[str, list[Share]]:
        """By toolset. Of the calls that need a start, as many as their limits would let through."""
        namespace = self._ledger.namespace
        draws = [
            (g, buckets_for(g, policies.get((g["tool"], g["version"]))) if need == "start" else ())
            for g in groups
            if (need := g["need"])
        ]
        buckets = {each.id(namespace): each for _, wanted in draws for each in wanted}
        states = await db.fetch(self._ledger.sql.read_buckets, list(buckets))
        rooms = {buckets[row["id"]]: _room(buckets[row["id"]], row) for row in states}
        # Toolsets may share a limit, and a worker of each could take what is left of it.
        taken = Counter[tuple[str, Bucket]]()
        shares: dict[str, list[Share]] = {}
        for group, wanted in draws:
            toolset = group["toolset"]
            left = (rooms[each] - taken[toolset, each] for each in wanted)
            if (count := int(min([group["count"], *left]))) > 0:
                taken.update({(toolset, each): count for each in wanted})
                shares.setdefault(toolset, []).append(Share(count, group["seconds"] or 0))
        return shares


def _room(bucket: Bucket, row: Row) -> float:
    """How many attempts it would let start now."""
    rule, state, now = bucket.rule, state_of(row), row["now"]
    if state.earliest(rule, now, worker=0) > now + SOON_SECONDS:
        return 0
    if isinstance(rule, BreakerRule):
        return 1 if state.is_tripped(rule) else math.inf
    permits = rule.concurrency - state.running if rule.concurrency else math.inf
    if state.shut_until > now:
        return 1
    if not rule.interval_seconds:
        return permits
    spent = math.ceil(max(0, state.full_at - now) / rule.interval_seconds)
    return min(permits, max(1, rule.burst - spent))
