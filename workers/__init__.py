"""Running calls. loop.py is the place to start reading, and docs/architecture.md the map."""

from .worker import Worker

__all__ = ["Worker"]
