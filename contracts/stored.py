"""A tool's spec as the ledger has it, where a later release may have put it."""

from .messages import ToolSpec


class StoredSpec(ToolSpec):
    """An effect that is not known here counts as a write, and such an `on_dead` as "hold"."""

    effect: str  # type: ignore[assignment]
    on_dead: str = "continue"  # type: ignore[assignment]
