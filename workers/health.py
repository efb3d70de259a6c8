"""Whether a worker lives, and whether it can take calls. Other threads read it."""

from dataclasses import dataclass

from .intake import Intake
from .watchdog import WARN_SECONDS, Watchdog
from .writer import Writer


@dataclass(eq=False)
class Health:
    """The worker adds its parts as it starts them."""

    toolset: str
    stuck_seconds: float
    writer: Writer | None = None
    watchdog: Watchdog | None = None
    intake: Intake | None = None
    started: bool = False
    failed: bool = False

    def fatal(self) -> list[str]:
        """Only what a restart would mend: an outage of Kafka or PostgreSQL is not."""
        checks = {"failed": self.failed, "loop": self._blocked_for(self.stuck_seconds / 2)}
        return [name for name, fails in checks.items() if fails]

    def unready(self) -> list[str]:
        if self.failed:
            return ["failed"]
        if not (self.started and self.writer and self.intake):
            return ["starting"]
        if self.writer.attempts.closed:
            return ["draining"]
        checks = {
            "consumer": not self.intake.is_consuming,
            "ledger": self.writer.failing or self.writer.lease.term() is None,
            "loop": self._blocked_for(min(WARN_SECONDS, self.stuck_seconds / 2)),
        }
        return [name for name, fails in checks.items() if fails]

    def _blocked_for(self, seconds: float) -> bool:
        return self.watchdog is not None and self.watchdog.blocked_seconds >= seconds
