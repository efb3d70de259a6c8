"""Declaring tools."""

from ..contracts.messages import Principal
from .autonomy import progressive
from .context import Context
from .errors import Cancelled, ToolError, TryAgain
from .limits import Limit
from .policies import Breaker, RetryPolicy
from .toolset import Toolset
from .waiting import Applied, NotApplied
from .workflows import CallFailed

__all__ = [
    "Applied",
    "Breaker",
    "CallFailed",
    "Cancelled",
    "Context",
    "Limit",
    "NotApplied",
    "Principal",
    "RetryPolicy",
    "ToolError",
    "Toolset",
    "TryAgain",
    "progressive",
]
