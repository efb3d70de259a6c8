"""Running calls: intake, ledger, lanes, attempt, publish."""

from .worker import Worker

__all__ = ["Worker"]
