"""Sending calls: the client and the agent loop."""

from ..contracts import Call, Notice, Principal, Result
from ..infra.errors import ToolrailError
from .agent.budget import Budget
from .agent.loop import Agent
from .agent.model import Conversation, Model, ToolCall, Turn
from .agent.run import Run
from .client import Client
from .pending import Pending, SendFailed, StillPending
from .providers import Provider

__all__ = [
    "Agent",
    "Budget",
    "Call",
    "Client",
    "Conversation",
    "Model",
    "Notice",
    "Pending",
    "Principal",
    "Provider",
    "Result",
    "Run",
    "SendFailed",
    "StillPending",
    "ToolCall",
    "ToolrailError",
    "Turn",
]
