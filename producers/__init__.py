"""Sending calls: the client and the agent loop."""

from ..contracts import Call, Notice, Principal, Result
from ..infra.errors import ToolrailError
from .client import Client
from .pending import Pending, SendFailed, StillPending

__all__ = [
    "Call",
    "Client",
    "Notice",
    "Pending",
    "Principal",
    "Result",
    "SendFailed",
    "StillPending",
    "ToolrailError",
]
