"""The arithmetic of limits and breakers. No I/O; limits.py keeps the levels in the ledger."""

import hashlib
import math
from dataclasses import dataclass
from typing import NamedTuple

from ..tools import Breaker, Limit
from ..tools.tool import Tool

# Timers fire a little late, some later than others. This much slack between two starts absorbs it.
SLACK_SHARE, MAX_SLACK_SECONDS = 0.02, 0.01
PERMIT_POLL_SECONDS = 0.02  # another worker's attempt may end at any time
BREAKER_POLL_SECONDS = 0.5  # and so may its probe
STARVED_HOLD_SECONDS = 0.25  # a starved worker asks again well within this


class Bucket(NamedTuple):
    """A limit for one scope, or a tool's breaker."""

    name: str
    scope: tuple[str | None, ...]
    rule: Limit | Breaker

    def id(self, namespace: str) -> int:
        """Also the key of its advisory lock, and those are shared by the whole database."""
        digest = hashlib.sha256(ascii((namespace, self.name, self.scope)).encode()).digest()
        return int.from_bytes(digest[:8], signed=True)


def buckets_of(tool: Tool, tenant: str | None, principal: str | None) -> tuple[Bucket, ...]:
    found = [
        Bucket(f"limit {each.name}", each.scope(tenant, principal), each) for each in tool.limits
    ]
    if tool.breaker:
        found.append(Bucket(f"breaker {tool.spec.name}", (), tool.breaker))
    return tuple(found)


def per_principal(tool: Tool) -> bool:
    return any("{principal.id}" in (limit.per or "") for limit in tool.limits)


@dataclass(slots=True, kw_only=True)
class Level:
    """A bucket's row, and how many permits are out. Times are the database's."""

    rule: Limit | Breaker
    full_at: float = 0
    shut_until: float = 0
    failures: int = 0
    starved: int = 0
    starved_until: float = 0
    running: int = 0

    @property
    def tripped(self) -> bool:
        return isinstance(self.rule, Breaker) and self.failures >= self.rule.failures

    def earliest(self, now: float, worker: int) -> float:
        """When the next attempt may start, or infinity if it needs a permit and none is free."""
        rule = self.rule
        if isinstance(rule, Breaker):
            return self.shut_until if self.tripped else 0
        if rule.concurrency:
            kept = self.starved != worker and self.starved_until > now
            if self.running + kept >= rule.concurrency:
                return math.inf
        token_at = self.full_at - (rule.burst - 1) * _interval(rule) if rule.rate else 0
        return max(token_at, self.shut_until)

    def take(self, start: float, worker: int) -> None:
        rule = self.rule
        if isinstance(rule, Breaker):
            if self.tripped:  # one probe for each cooldown
                self.shut_until = start + rule.cooldown
            return
        if rule.rate:
            self.full_at = max(self.full_at, start) + _interval(rule)
        self.running += 1
        if self.starved == worker:
            self.starved, self.starved_until = 0, 0

    def starve(self, now: float, worker: int) -> None:
        """Ask that the next free permit be kept for this worker, unless another has asked."""
        if self.starved == worker or self.starved_until <= now:
            self.starved, self.starved_until = worker, now + STARVED_HOLD_SECONDS

    def hear(self, now: float, news: "News") -> None:
        if isinstance(self.rule, Breaker):
            was_tripped = self.tripped and not news.succeeded
            self.failures = news.failures + (0 if news.succeeded else self.failures)
            self.failures = min(self.failures, self.rule.failures)
            if not self.tripped:
                self.shut_until = 0
            elif not was_tripped:
                self.shut_until = now + self.rule.cooldown
        elif news.wait_seconds:
            self.shut_until = max(self.shut_until, now + news.wait_seconds)


@dataclass(slots=True)
class News:
    """What attempts have said of a bucket since it was last saved."""

    succeeded: bool = False
    failures: int = 0  # since the last success
    wait_seconds: float = 0


def _interval(limit: Limit) -> float:
    seconds = limit.interval_seconds or 0
    return seconds + min(seconds * SLACK_SHARE, MAX_SLACK_SECONDS)
