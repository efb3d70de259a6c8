"""A call as a worker holds it in memory."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ...contracts.keys import Keys
from ...contracts.messages import Call, Effect
from ...contracts.records import Malformed, identify, read_call
from .outcomes import Completed, Doubt

if TYPE_CHECKING:
    from .ready import ReadyQueue

State = Literal[
    "incoming", "delayed", "waiting", "running", "deferred", "awaiting", "done", "dead", "held"
]

# The ledger refuses whatever an attempt of these does once it has been given up.
FENCED = ("read", "transactional", "workflow")
# The tool of a record so broken that nobody can be answered. No call can have an empty name.
UNREADABLE = ""


@dataclass(slots=True, eq=False)
class Payload:
    """What the sender wrote. The core never looks inside, and lets go of a large one that waits."""

    record: bytes
    parsed: Call | None = None
    plain: Call | None = None  # with the real arguments, where those of the record are masked
    arguments: dict[str, Any] | None = None  # validated


@dataclass(slots=True, eq=False, kw_only=True)
class OpenCall:
    """The fields are the ledger's columns, but times are on this process's monotonic clock."""

    call_hash: bytes
    id: str
    partition: int
    tool: str
    tenant: str | None = None
    principal: str | None = None
    version: int = 1
    effect: Effect | None = None  # None if there is no such tool
    key: str | None = None
    further_keys: Keys = ()  # only the ledger knows its places in their lanes
    parent: bytes | None = None  # the workflow that it is a step of
    hold: bytes | None = None  # the nearest one above it that has keys
    lane: int = 0  # of its first key; see `lane_of`
    state: State = "incoming"
    position: int = 0  # 0 until the ledger has admitted it
    fencing_token: int = 0
    revision: int = 0
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    may_have_applied: bool = False
    cancelled: bool = False
    forced: bool = False
    priority: int = 0  # from -1 to 1: its own, or what a later call on its keys has lent it
    completion: Completed | None = None  # which has come, and is yet to end it
    doubt: Doubt | None = None  # while its claims are for reconciling
    fingerprint: int | None = None  # in memory, a read that may be cached has one too
    duplicate_of: str | None = None
    trace: str | None = None
    size: int = 0  # of its record
    admitted_at: float = 0
    first_started_at: float = 0
    started_at: float = 0
    ready_at: float = 0
    quiet_at: float = 0  # from then on no request of its attempts can land
    checkpoint: bytes | None = None  # from its claim, for the attempt
    payload: Payload | None = None
    queue: "ReadyQueue | None" = None  # while it is ready to start
    blocker: bytes | None = None  # the call that it waits for, through a further key of either
    cached: bool = False  # its output was in the cache when it became ready

    @property
    def keys(self) -> Keys:
        return () if self.key is None else (self.key, *self.further_keys)

    @keys.setter
    def keys(self, keys: Keys) -> None:
        self.key, self.further_keys = keys[0] if keys else None, keys[1:]

    @property
    def lanes(self) -> list[int]:
        """Those outside any hold, by which a lost attempt shuts its keys everywhere."""
        first = lane_of(self.key, self.call_hash) if self.hold else self.lane
        return [first, *(lane_of(key, self.call_hash) for key in self.further_keys)]

    @property
    def writes(self) -> bool:
        return self.effect != "read"

    @property
    def reconciles(self) -> bool:
        return self.doubt is not None and self.state == "running"

    @property
    def is_under_way(self) -> bool:
        """A workflow that may have sent a step. Only its own code can end it cleanly."""
        return self.may_have_applied and self.effect == "workflow"

    @property
    def may_be_claimed(self) -> bool:
        """Otherwise the ledger has it as due, for its owner to end."""
        return not (self.completion or (self.cancelled and not (self.doubt or self.is_under_way)))

    @property
    def passes_own_lost_attempt(self) -> bool:
        return self.effect == "idempotent" or self.doubt is not None

    @property
    def outlives_worker(self) -> bool:
        """Whether an attempt that was given up could still come between the calls of its keys."""
        return self.key is not None and self.effect not in FENCED

    @property
    def who(self) -> bytes | None:
        """Stands for its principal, whose id is unique only within the tenant."""
        return identify("", self.tenant, self.principal) if self.principal else None

    def sent(self) -> Call:
        """The call as it was first sent. Not for the core, which may have no payload."""
        payload = self.payload
        assert payload
        if payload.parsed is None:
            unreadable = Call.model_construct(id=self.id, tool=UNREADABLE)
            payload.parsed = answerable(payload.record) or unreadable
        return payload.parsed

    def plain(self) -> Call:
        """With its real arguments, once its seal has been opened."""
        return (self.payload and self.payload.plain) or self.sent()


def lane_of(key: str | None, call_hash: bytes, hold: bytes | None = None) -> int:
    """A lane's name, as the ledger computes it. A call with no key has a lane to itself."""
    name = b"\xff" + call_hash if key is None else (hold or b"") + key.encode()
    return int.from_bytes(hashlib.sha256(name).digest()[:8], signed=True)


def answerable(record: bytes) -> Call | None:
    """A record's call, or as much of it as an answer needs."""
    try:
        return read_call(record)
    except Malformed as error:
        return error.call
