"""Drawing on the fleet's limits and breakers, in the transaction that claims."""

import math
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass

from aiolimiter import AsyncLimiter

from ..infra.ledger import Db, Ledger
from ..tools import Breaker, Limit
from .buckets import BREAKER_POLL_SECONDS, PERMIT_POLL_SECONDS, Bucket, Level, News
from .gates import Gate
from .outcomes import Busy, Failed, Outcome, Refused, Returned, Unstarted

# A token is reserved up to this far ahead, so that its attempt starts on time, not after a commit.
AHEAD_SECONDS = 0.1
LATE_SECONDS, LATE_SHARE = 0.05, 0.1  # how late it may start; the share is of the rate's interval
MAX_LEAD_SECONDS = 1
MAX_GATES = 100  # in one draw. Advisory locks share a table of a few thousand entries.
MAX_DRAWS_PER_SECOND = 500
LOCKED_SECONDS = 0.004  # how long another worker's turn takes, roughly
STARVING_SECONDS = 0.5
_COLUMNS = ("full_at", "shut_until", "failures", "starved", "starved_until")


@dataclass(slots=True, frozen=True)
class Grant:
    buckets: tuple[Bucket, ...] = ()
    start_at: float = 0
    start_by: float = math.inf  # any later, and it would crowd the attempts that follow it
    probe: bool = False  # it tests a tripped breaker, so its failure is not held against the call


class Limits:
    def __init__(self, ledger: Ledger, worker: int) -> None:
        self._ledger = ledger
        self._worker = worker
        self._pace = AsyncLimiter(MAX_DRAWS_PER_SECOND / 50, 1 / 50)
        self._shut: dict[Bucket, float] = {}  # not worth asking before then
        self._denied_since: dict[Bucket, float] = {}
        self._news: dict[Bucket, News] = {}
        self.throttling: set[Bucket] = set()  # those that denied the last draw on them
        self.lead_seconds = 0.0  # how long it takes from a draw to a start

    @property
    def next_at(self) -> float:
        return min(self._shut.values(), default=math.inf)

    @property
    def has_news(self) -> bool:
        return any(bucket not in self._shut for bucket in self._news)

    def wake(self, now: float) -> None:
        for bucket in [each for each, until in self._shut.items() if until <= now]:
            del self._shut[bucket]
            self.throttling.discard(bucket)

    def is_open(self, gate: Gate) -> bool:
        return not any(bucket in self._shut for bucket in gate.buckets)

    def allow_for(self, commit_seconds: float) -> None:
        lead = max(2 * commit_seconds, 0.95 * self.lead_seconds)
        self.lead_seconds = min(lead, MAX_LEAD_SECONDS)

    def hear(self, grant: Grant, outcome: Outcome) -> None:
        """Learn from an attempt that has ended."""
        if isinstance(outcome, Unstarted):
            self.lead_seconds = max(self.lead_seconds, min(outcome.needs_lead, MAX_LEAD_SECONDS))
        for bucket in grant.buckets:
            rule = bucket.rule
            if isinstance(rule, Limit):
                if isinstance(outcome, Busy) and outcome.after:
                    news = self._news.setdefault(bucket, News())
                    news.wait_seconds = max(news.wait_seconds, outcome.after)
                elif not rule.concurrency:
                    continue
            elif isinstance(outcome, Busy | Failed):
                self._news.setdefault(bucket, News()).failures += 1
            elif isinstance(outcome, Returned) or (
                isinstance(outcome, Refused) and outcome.error.source == "tool"
            ):
                self._news[bucket] = News(succeeded=True)
            self._shut.pop(bucket, None)

    async def draw(self, db: Db, gates: list[Gate]) -> "Draw":
        """Lock and read the buckets of these gates, and those of which there is news."""
        wanted = {bucket for gate in gates for bucket in gate.buckets}
        wanted.update(list(self._news)[:MAX_GATES])
        if not self._pace.has_capacity():
            self._defer(wanted, 1 / MAX_DRAWS_PER_SECOND)
            return Draw(self, {}, 0)
        await self._pace.acquire()
        sql = self._ledger.sql
        by_id = {bucket.id(self._ledger.namespace): bucket for bucket in wanted}
        locked = [row["id"] for row in await db.fetch(sql.try_buckets, list(by_id))]
        rows = await db.fetch(sql.read_buckets, locked) if locked else []
        levels = {
            by_id[row["id"]]: Level(
                rule=by_id[row["id"]].rule,
                running=row["running"],
                **{column: row[column] for column in _COLUMNS},
            )
            for row in rows
        }
        self._defer(wanted - levels.keys(), LOCKED_SECONDS * random.uniform(0.5, 1.5))
        draw = Draw(self, levels, rows[-1]["now"] if rows else 0)
        for bucket, level in levels.items():
            if news := self._news.pop(bucket, None):
                level.hear(draw.now, news)
        return draw

    async def save(self, db: Db, draw: "Draw", grants: dict[int, Grant]) -> None:
        """`grants` are those whose claims succeeded, by token."""
        sql, namespace = self._ledger.sql, self._ledger.namespace
        changed = [
            (bucket.id(namespace), bucket.name, *_columns(level))
            for bucket, level in draw.levels.items()
            if _columns(level) != draw.before[bucket]
        ]
        if changed:
            await db.execute(sql.save_buckets, *zip(*changed, strict=True))
        permits = [
            (token, bucket.id(namespace))
            for token, grant in grants.items()
            for bucket in grant.buckets
            if isinstance(bucket.rule, Limit) and bucket.rule.concurrency
        ]
        if permits:
            await db.execute(sql.add_permits, self._worker, *zip(*permits, strict=True))

    def _defer(self, buckets: Iterable[Bucket], seconds: float) -> None:
        until = time.monotonic() + seconds
        for bucket in buckets:
            self._shut.setdefault(bucket, until)


class Draw:
    """Locked buckets, from which one turn takes what it can."""

    def __init__(self, limits: Limits, levels: dict[Bucket, Level], now: float) -> None:
        self._limits = limits
        self._offset = time.monotonic() - now
        self.levels = levels
        self.before = {bucket: _columns(level) for bucket, level in levels.items()}
        self.now = now

    def grant(self, gate: Gate) -> Grant | None:
        """Take from all of the gate's buckets, or from none."""
        limits, worker = self._limits, self._limits._worker
        if not all(bucket in self.levels for bucket in gate.buckets):
            return None
        levels = [self.levels[bucket] for bucket in gate.buckets]
        rules = [bucket.rule for bucket in gate.buckets if isinstance(bucket.rule, Limit)]
        interval = min((rule.interval_seconds or math.inf for rule in rules), default=math.inf)
        soonest = self.now + (limits.lead_seconds if interval < math.inf else 0)
        times = [level.earliest(self.now, worker) for level in levels]
        if max(times) > soonest + AHEAD_SECONDS:
            for bucket, at in zip(gate.buckets, times, strict=True):
                if at > soonest + AHEAD_SECONDS:
                    self._deny(bucket, at - soonest)
            return None
        start, probe = max(soonest, *times), any(level.tripped for level in levels)
        for bucket, level in zip(gate.buckets, levels, strict=True):
            level.take(start, worker)
            limits._denied_since.pop(bucket, None)
        start += self._offset
        return Grant(gate.buckets, start, start + max(LATE_SECONDS, LATE_SHARE * interval), probe)

    def _deny(self, bucket: Bucket, wait: float) -> None:
        limits = self._limits
        if wait == math.inf:
            wait = PERMIT_POLL_SECONDS * random.uniform(0.5, 1.5)
            if self.now - limits._denied_since.setdefault(bucket, self.now) > STARVING_SECONDS:
                self.levels[bucket].starve(self.now, limits._worker)
        else:  # By chance each worker is sometimes the first to ask.
            wait -= AHEAD_SECONDS * random.uniform(0.4, 1)
            if isinstance(bucket.rule, Breaker):
                wait = min(wait, BREAKER_POLL_SECONDS)
        limits._defer([bucket], wait)
        limits.throttling.add(bucket)


def _columns(level: Level) -> tuple[float, ...]:
    return tuple(getattr(level, column) for column in _COLUMNS)
