"""Sending calls: the client and the agent loop."""

from ..contracts import Call, Notice, Principal, Result
from ..infra.errors import ToolrailError
from .agent.agent import Agent
from .agent.budget import Budget, Prices
from .agent.events import Event
from .agent.model import Answer, Conversation, Model, Step, ToolCall, Turn
from .agent.run import Run
from .agent.stores import FolderStore, MemoryStore, RunBusy, Store
from .blocking import BlockingClient, BlockingPending
from .client import Client
from .completing import BadToken
from .pending import NotSent, Pending, SendFailed, StillPending
from .providers.provider import Provider

__all__ = [
    "Agent",
    "Answer",
    "BadToken",
    "BlockingClient",
    "BlockingPending",
    "Budget",
    "Call",
    "Client",
    "Conversation",
    "Event",
    "FolderStore",
    "MemoryStore",
    "Model",
    "NotSent",
    "Notice",
    "Pending",
    "Prices",
    "Principal",
    "Provider",
    "Result",
    "Run",
    "RunBusy",
    "SendFailed",
    "Step",
    "StillPending",
    "Store",
    "ToolCall",
    "ToolrailError",
    "Turn",
]
