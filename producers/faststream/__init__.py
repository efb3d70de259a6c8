"""FastStream applications that turn events into calls, and follow results."""

from .broker import Broker
from .results import ToolResult

__all__ = ["Broker", "ToolResult"]
