"""What happens when a tool fails."""

from dataclasses import dataclass

from tenacity import RetryCallState, Retrying, wait_exponential, wait_random_exponential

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

    def delay(self, failures: int) -> float:
        """Seconds to wait after this many failures: half of the step, and up to half again."""
        state = RetryCallState(Retrying(), None, (), {})
        # 2**1023 is the largest power of two that a float holds.
        state.attempt_number = min(max(failures, 1), 1024)
        base, cap = bounded(self.base) / 2, bounded(self.cap) / 2
        wait = wait_exponential(base, cap) + wait_random_exponential(base, cap)
        return wait(state)


@dataclass(frozen=True, kw_only=True)
class Breaker:
    """Stop starting a tool's calls for `cooldown` seconds after `failures` failures in a row."""

    failures: int = 5
    cooldown: float = 30

    def __post_init__(self) -> None:
        check_count("Breaker's failures", self.failures)
        check_seconds("Breaker's cooldown", self.cooldown)
        object.__setattr__(self, "cooldown", bounded(self.cooldown))
