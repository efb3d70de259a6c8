"""How much one run may spend."""

import math
from dataclasses import dataclass

from .model import Turn


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The defaults leave room for a long task, and stop a model that goes round in circles."""

    calls: int = 50
    """The run stops before a turn whose calls would exceed it."""
    seconds: float = 300
    """Counted anew when the run is resumed, less the time spent in `decide`. Calls that were sent
    are not cancelled when it runs out."""
    tokens: int = 500_000
    """Read and written, over all turns. They are counted after a turn, so a run can go over."""
    turns: int = 30
    """The run stops if the model still makes calls in this turn."""
    cost: float | None = None
    """Counted as tokens are. It needs the agent's `prices`."""

    def __post_init__(self) -> None:
        if not self.calls >= 0:
            raise ValueError(f"Budget calls must be 0 or more, not {self.calls}")
        for name in ("seconds", "tokens", "turns", *(() if self.cost is None else ("cost",))):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise ValueError(f"Budget {name} must be finite and more than 0, not {value}")


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Of a million tokens, in any currency. Cached tokens cost `input` unless they have a price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 <= value < math.inf:
                raise ValueError(f"Prices {name} must be finite and 0 or more, not {value}")


def cost_of(turn: Turn, prices: Prices) -> float:
    parts = [
        (turn.output_tokens, prices.output),
        (turn.cache_read_tokens, prices.cache_read),
        (turn.cache_write_tokens, prices.cache_write),
    ]
    parts.append((max(turn.tokens - sum(count for count, _ in parts), 0), prices.input))
    return sum(count * (prices.input if price is None else price) for count, price in parts) / 1e6
