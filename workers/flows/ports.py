"""What a workflow's attempt needs of the world."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ...contracts.messages import Result
from ..core.outcomes import Outcome
from .journal import Journal


class Outgoing(NamedTuple):
    name: str  # its id, after the workflow's
    tool: str
    version: int | None
    arguments: Any  # as JSON's own types
    digest: str


class Past(NamedTuple):
    """What the ledger has of a workflow's steps, by name."""

    digests: Mapping[str, str | None] = {}  # None where the journal has it
    open: Collection[str] = ()
    results: Mapping[str, Result] = {}  # not the large ones
    is_cancelled: bool = False


class Leave(Exception):
    """The attempt ends here."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Port(Protocol):
    """Each coroutine may raise Leave."""

    def now(self) -> float:
        """Seconds since the workflow's admission."""

    def prepare(self, name: str, tool: str, arguments: Any, version: int | None) -> Outgoing:
        """Raises ValueError for a call that can't be sent."""

    async def save(self, journal: Journal) -> None: ...

    async def send(self, calls: Sequence[Outgoing], *, cancel: bool = False) -> None: ...

    async def read(self, names: Collection[str]) -> Mapping[str, Result]:
        """The results of those that have ended for good."""
