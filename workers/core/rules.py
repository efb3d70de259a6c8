"""What the core knows of a tool: its options, and none of its functions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...contracts.messages import Effect


class LimitRule(NamedTuple):
    name: str
    per: Literal["tenant", "principal"] | None = None
    interval_seconds: float | None = None
    burst: int = 1
    concurrency: int | None = None


class BreakerRule(NamedTuple):
    name: str  # the tool's
    failures: int
    cooldown: float


Rule = LimitRule | BreakerRule


class RetryRule(NamedTuple):
    attempts: int = 5
    base: float = 0.5
    cap: float = 30

    def delay(self, failures: int, chance: float) -> float:
        """Half of a step that doubles, and up to half again. `chance` is from 0 to 1."""
        doublings = min(max(failures, 1) - 1, 1023)  # a float holds no larger power of two
        return min(self.base * 2.0**doublings, self.cap) * (1 + chance) / 2


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRules:
    name: str
    effect: Effect
    retry: RetryRule = RetryRule()  # noqa: RUF009
    limits: tuple[Rule, ...] = ()
    holds_key: bool = False  # when it is dead
    fallback: str | None = None
    cache_seconds: float | None = None
    timeout: float = 30
    reconciles: bool = False  # as does a transactional tool in a database of its own


Tools = Mapping[tuple[str, int], ToolRules]  # by name and version


class Bounds(NamedTuple):
    """How much one worker takes on."""

    slots: int = 500  # attempts of each tool
    connections: int = 20
    deploy_wait_seconds: float = 300
    # Past this, lanes that can't move are paged out. Half of it must hold a read of four pages.
    calls_in_memory: int = 10_000
    # Behind the front of one lane.
    lane_window: int = 500
    # Lanes, or calls that others have changed, in one read. More would hold up the batch's calls.
    page: int = 500
    batch_claims: int = 1000
    # Each of: outputs, and records that are read. A batch that is too slow would fail for ever.
    batch_bytes: int = 2 * 1024 * 1024
    batch_buckets: int = 100
    # Of large records. A running call takes about four times its record's size.
    running_bytes: int = 32 * 1024 * 1024
