"""What an operator can see and decide. Decisions are written to the ledger, never to a topic."""

from .api import Admin

__all__ = ["Admin"]
