"""Whether a worker lives, and whether it can take calls. Other threads read it."""

from dataclasses import dataclass
from typing import Protocol

from .watchdog import WARN_SECONDS, Watchdog


class Parts(Protocol):
    """How a worker's parts stand."""

    @property
    def running(self) -> int: ...

    @property
    def owned(self) -> int: ...

    @property
    def is_consuming(self) -> bool: ...

    @property
    def reaches_ledger(self) -> bool: ...

    @property
    def refused_seconds(self) -> float:
        """For how long its batches have failed, while its lease could be renewed."""


@dataclass(eq=False)
class Health:
    """The worker fills it in as it starts and stops."""

    toolset: str
    stuck_seconds: float
    parts: Parts | None = None
    watchdog: Watchdog | None = None
    started: bool = False
    draining: bool = False
    failed: bool = False

    def fatal(self) -> list[str]:
        """Only what a restart might mend: an outage of Kafka or PostgreSQL is not."""
        checks = {
            "failed": self.failed,
            "ledger": self.parts and self.parts.refused_seconds >= self.stuck_seconds / 2,
            "loop": self._blocked_for(self.stuck_seconds / 2),
        }
        return [name for name, fails in checks.items() if fails]

    def unready(self) -> list[str]:
        if self.failed:
            return ["failed"]
        if not (self.started and self.parts):
            return ["starting"]
        if self.draining:
            return ["draining"]
        checks = {
            "consumer": not self.parts.is_consuming,
            "ledger": not self.parts.reaches_ledger,
            "loop": self._blocked_for(min(WARN_SECONDS, self.stuck_seconds / 2)),
        }
        return [name for name, fails in checks.items() if fails]

    def _blocked_for(self, seconds: float) -> bool:
        return self.watchdog is not None and self.watchdog.blocked_seconds >= seconds
