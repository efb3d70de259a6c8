"""Declaring tools."""

from ..contracts.messages import Principal
from .autonomy import progressive
from .context import Context
from .errors import ToolError, TryAgain
from .limits import Limit
from .policies import Breaker, RetryPolicy
from .toolset import Toolset

__all__ = [
    "Breaker",
    "Context",
    "Limit",
    "Principal",
    "RetryPolicy",
    "ToolError",
    "Toolset",
    "TryAgain",
    "progressive",
]
