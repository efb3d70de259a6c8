"""How much one run may spend."""

from dataclasses import dataclass

# A call's deadline is a date, so the time must be finite.
MAX_SECONDS = 365 * 86_400


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The defaults leave room for a long task, and stop a model that goes round in circles."""

    calls: int = 50
    seconds: float = 300
    tokens: int = 500_000  # every turn reads the whole conversation again
    turns: int = 30

    def __post_init__(self) -> None:
        if not self.calls >= 0:
            raise ValueError(f"Budget calls must be 0 or more, not {self.calls}")
        for name in ("seconds", "tokens", "turns"):
            if not getattr(self, name) > 0:
                raise ValueError(f"Budget {name} must be more than 0, not {getattr(self, name)}")
        if self.seconds > MAX_SECONDS:
            raise ValueError(f"Budget seconds must be at most {MAX_SECONDS:,}, which is a year")
