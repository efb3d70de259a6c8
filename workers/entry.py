"""A call as a worker holds it in memory."""

import time
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

from ..contracts.keys import partition_for
from ..contracts.messages import Call, Effect
from ..contracts.records import Malformed, identify, read_call
from ..infra.ledger import Row

State = Literal["incoming", "waiting", "running", "awaiting", "done", "dead", "held"]

MAX_KEPT_RECORD_BYTES = 2048  # of a call that waits


class Counts(Protocol):
    token: int
    attempts: int
    failures: int
    crashes: int
    doubtful: bool


@dataclass(slots=True, eq=False, kw_only=True)
class Entry:
    """The fields are the ledger's columns, but times are on this process's monotonic clock."""

    ident: bytes
    partition: int
    tool: str
    tenant: str | None
    principal: str | None
    version: int = 1
    effect: Effect | None = None  # None if there is no such tool
    key: str | None = None
    state: State = "incoming"
    seq: int = 0
    token: int = 0
    revision: int = 0
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    doubtful: bool = False
    forced: bool = False
    action: int | None = None  # in memory, a cached read has one too
    cached: bool = False  # its output was in the cache when it joined its gate
    trace: str | None = None
    admitted_at: float = 0
    ready_at: float = 0
    # A call that waits may let go of these. Its claim fetches the record again.
    record: bytes | None = None
    call: Call | None = None
    arguments: dict[str, Any] | None = None

    @classmethod
    def of(cls, row: Row) -> Self:
        now = time.monotonic()
        return cls(
            ident=row["ident"],
            partition=row["partition"],
            tool=row["tool"],
            tenant=decoded(row["tenant"]),
            principal=decoded(row["principal"]),
            version=row["version"],
            effect=row["effect"],
            key=decoded(row["key"]),
            state=row["state"],
            seq=row["seq"],
            token=row["token"],
            revision=row["revision"],
            attempts=row["attempts"],
            failures=row["failures"],
            crashes=row["crashes"],
            doubtful=row["doubtful"],
            forced=row["forced"],
            action=row["action"],
            trace=row["trace"],
            admitted_at=now - row["age"],
            ready_at=now + (row["ready_in"] or 0),
            record=row.get("record"),
        )

    @property
    def writes(self) -> bool:
        return self.effect != "read"

    @property
    def lane(self) -> bytes:
        """A keyless call has a lane to itself, under a name that no UTF-8 key can have."""
        return b"\xff" + self.ident if self.key is None else self.key.encode()

    @property
    def who(self) -> bytes | None:
        """Stands for its principal, whose id is unique only within the tenant."""
        return identify("", self.tenant, self.principal) if self.principal else None

    def home(self, routing: int) -> int:
        """The partition that it belongs in, when keys are hashed over so many."""
        return self.partition % routing if self.key is None else partition_for(self.key, routing)

    def sent(self) -> Call:
        """The call as it was first sent."""
        if self.call is None:
            assert self.record is not None
            self.call = answerable(self.record)
            assert self.call is not None
        return self.call

    def take_counts(self, other: Counts) -> None:
        self.token, self.doubtful = other.token, other.doubtful
        self.attempts, self.failures, self.crashes = other.attempts, other.failures, other.crashes

    def lighten(self) -> None:
        if self.record and len(self.record) > MAX_KEPT_RECORD_BYTES:
            self.record = self.call = self.arguments = None


def answerable(record: bytes) -> Call | None:
    """A record's call, or as much of it as an answer needs."""
    try:
        return read_call(record)
    except Malformed as error:
        return error.call


def encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def decoded(data: bytes | None) -> str | None:
    return None if data is None else data.decode()
