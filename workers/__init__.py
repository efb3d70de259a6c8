"""Running calls. Start reading at loop.py, with docs/explanation/architecture.md as the map."""

from .worker import Worker

__all__ = ["Worker"]
