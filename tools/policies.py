"""What happens when a tool fails."""

from dataclasses import dataclass

from .checks import bounded, check_count, check_seconds


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """At most `attempts` attempts, with waits that double from `base` up to `cap` seconds."""

    attempts: int = 5
    base: float = 0.5
    cap: float = 30

    def __post_init__(self) -> None:
        check_count("RetryPolicy's attempts", self.attempts)
        check_seconds("RetryPolicy's base", self.base, zero=True)
        check_seconds("RetryPolicy's cap", self.cap, zero=True)


@dataclass(frozen=True, kw_only=True)
class Breaker:
    """Stop starting a tool's calls for `cooldown` seconds after `failures` failures in a row."""

    failures: int = 5
    cooldown: float = 30

    def __post_init__(self) -> None:
        check_count("Breaker's failures", self.failures)
        check_seconds("Breaker's cooldown", self.cooldown)
        object.__setattr__(self, "cooldown", bounded(self.cooldown))
