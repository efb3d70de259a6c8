"""The arithmetic of limits and breakers. Times are on the ledger's clock."""

import hashlib
import math
from dataclasses import dataclass
from typing import NamedTuple

from .rules import BreakerRule, LimitRule, Rule

# Timers fire a little late, some later than others. This much slack between two starts absorbs it.
SLACK_SHARE, MAX_SLACK_SECONDS = 0.02, 0.01
STARVED_HOLD_SECONDS = 0.25  # a starved worker asks again well within this
# One tool's TryAgain stops all that share its limit for no longer. Its own call waits as it asked.
MAX_SHUT_SECONDS = 120


class Bucket(NamedTuple):
    """A limit for one scope, or a tool's breaker."""

    rule: Rule
    scope: tuple[str | None, ...] = ()

    @property
    def name(self) -> str:
        return f"{'limit' if isinstance(self.rule, LimitRule) else 'breaker'} {self.rule.name}"

    @property
    def concurrency(self) -> int | None:
        return self.rule.concurrency if isinstance(self.rule, LimitRule) else None

    @property
    def interval_seconds(self) -> float | None:
        return self.rule.interval_seconds if isinstance(self.rule, LimitRule) else None

    def id(self, namespace: str) -> int:
        digest = hashlib.sha256(ascii((namespace, self.name, self.scope)).encode()).digest()
        return int.from_bytes(digest[:8], signed=True)


def buckets_of(
    rules: tuple[Rule, ...], tenant: str | None, principal: str | None
) -> tuple[Bucket, ...]:
    """A principal's id is only unique within its tenant."""
    scopes = {None: (), "tenant": (tenant or None,), "principal": (tenant or None, principal)}
    return tuple(Bucket(r, scopes[r.per] if isinstance(r, LimitRule) else ()) for r in rules)


@dataclass(slots=True)
class Feedback:
    """What attempts have said of a bucket since it was last stored."""

    succeeded: bool = False
    failures: int = 0  # since the last success
    wait_seconds: float = 0

    def then(self, later: "Feedback") -> "Feedback":
        failures = later.failures + (0 if later.succeeded else self.failures)
        wait = max(self.wait_seconds, later.wait_seconds)
        return Feedback(self.succeeded or later.succeeded, failures, wait)


class BucketState(NamedTuple):
    """A bucket's row, and how many of its permits are out."""

    full_at: float = 0  # when it will have all its tokens again
    shut_until: float = 0
    failures: int = 0  # a breaker's, in a row
    starved: int = 0  # a worker that has gone without, and for whom the next free permit is kept
    starved_until: float = 0
    running: int = 0

    @property
    def times(self) -> tuple[float, float]:
        """What a token or a breaker's probe moves on."""
        return self.full_at, self.shut_until

    def is_tripped(self, rule: Rule) -> bool:
        return isinstance(rule, BreakerRule) and self.failures >= rule.failures

    def earliest(self, rule: Rule, now: float, worker: int) -> float:
        """When the next attempt may start, or infinity if it needs a permit and none is free."""
        if isinstance(rule, BreakerRule):
            return self.shut_until if self.is_tripped(rule) else 0
        if rule.concurrency:
            kept = self.starved != worker and self.starved_until > now
            if self.running + kept >= rule.concurrency:
                return math.inf
        token_at = self.full_at - (rule.burst - 1) * _spacing(rule) if rule.interval_seconds else 0
        return max(token_at, self.shut_until)

    def taken(self, rule: Rule, start: float, worker: int) -> "BucketState":
        if isinstance(rule, BreakerRule):  # one probe for each cooldown
            is_probe = self.is_tripped(rule)
            return self._replace(shut_until=start + rule.cooldown) if is_probe else self
        full_at = max(self.full_at, start) + _spacing(rule) if rule.interval_seconds else 0
        starved = (0, 0.0) if self.starved == worker else (self.starved, self.starved_until)
        running = self.running + bool(rule.concurrency)
        return BucketState(full_at, self.shut_until, 0, *starved, running)

    def starving(self, now: float, worker: int) -> "BucketState":
        """Ask that the next free permit be kept for this worker, unless another has asked."""
        renew_in = STARVED_HOLD_SECONDS / 2 if self.starved == worker else 0
        if self.starved_until > now + renew_in:
            return self
        return self._replace(starved=worker, starved_until=now + STARVED_HOLD_SECONDS)

    def after(self, rule: Rule, now: float, feedback: Feedback) -> "BucketState":
        if isinstance(rule, LimitRule):
            until = now + min(feedback.wait_seconds, MAX_SHUT_SECONDS)
            return self._replace(shut_until=max(self.shut_until, until))
        was_tripped = self.is_tripped(rule) and not feedback.succeeded
        failures = feedback.failures + (0 if feedback.succeeded else self.failures)
        if failures < rule.failures:
            return self._replace(failures=failures, shut_until=0)
        until = self.shut_until if was_tripped else now + rule.cooldown
        return self._replace(failures=rule.failures, shut_until=until)


class Reservation(NamedTuple):
    """What one attempt has taken of its buckets. Its start is on the core's clock."""

    buckets: tuple[Bucket, ...] = ()
    start_at: float = 0
    start_by: float = math.inf  # any later, and it would crowd the attempts that follow it
    states: tuple[tuple[BucketState, BucketState], ...] = ()  # each bucket's, before and after

    @property
    def is_probe(self) -> bool:
        pairs = zip(self.buckets, self.states, strict=True)
        return any(before.is_tripped(bucket.rule) for bucket, (before, _) in pairs)


UNLIMITED = Reservation()


def _spacing(limit: LimitRule) -> float:
    seconds = limit.interval_seconds or 0
    return seconds + min(seconds * SLACK_SHARE, MAX_SLACK_SECONDS)
