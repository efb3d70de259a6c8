"""Everything that can happen to a call. lifecycle.py says what follows from each."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...contracts.messages import Applied, Error, Status

CANCELLED = "The call was cancelled."


@dataclass(slots=True)
class Delayed:
    """Its time has not come."""


@dataclass(slots=True)
class Placed:
    """It joins the back of its lane."""


@dataclass(slots=True)
class Claimed:
    """An attempt is counted, and may start."""


@dataclass(slots=True)
class Returned:
    output: bytes | None  # as JSON, if it can be kept
    problem: str = ""  # why the result can't carry it


@dataclass(slots=True)
class Refused:
    """A final error: the tool's own, or toolrail's before the tool ran."""

    error: Error
    detail: str = ""  # for the operator
    duplicate_of: str | None = None  # the call that it repeats


@dataclass(slots=True)
class TryLater:
    """TryAgain: nothing happened."""

    message: str
    after: float | None = None
    detail: str = ""
    was_probe: bool = False  # of an open breaker


@dataclass(slots=True)
class Failed:
    """An unexpected exception or a time-out: what the tool did is not known."""

    message: str
    detail: str = ""
    may_have_committed: bool = False  # a transactional tool's COMMIT got no answer


@dataclass(slots=True)
class Interrupted:
    """The worker stopped the attempt, through no fault of the tool."""

    message: str
    detail: str = ""


@dataclass(slots=True)
class Crashed:
    """The attempt's worker is lost."""

    was_isolated: bool = False  # no other call that had been in crashes was running there
    ran_seconds: float = 0  # since its start


@dataclass(slots=True)
class Stopped:
    """The tool was told that its call is cancelled, and gave up where it was."""


@dataclass(slots=True)
class Unstarted:
    """It was claimed, but its tool did not run, or was undone while it waited for a lock."""

    delay: float = 0
    late_by: float = 0  # by how long it missed the time that a rate limit gave it


@dataclass(slots=True)
class Misplaced:
    """Its key is not the one under which an older worker admitted it."""


@dataclass(slots=True)
class Reused:
    """Answered by the cache, or with the outcome of the call that it repeats."""

    output: bytes | None
    error: Error | None = None  # then that call's outcome is unknown
    duplicate_of: str | None = None


@dataclass(slots=True)
class Awaiting:
    """Someone must agree first."""

    autonomy: Literal["confirm", "escalate"]
    preview: str
    seconds: float


@dataclass(slots=True)
class Dead:
    """Only a person can take it further."""

    error: Error
    may_have_applied: bool = False
    detail: str = ""
    otherwise: Refused | None = None  # if it is found to have had no effect


@dataclass(slots=True)
class Deferred:
    """The work goes on elsewhere."""

    seconds: float


@dataclass(slots=True)
class Completed:
    """Whoever has the call's token has said how that work ended."""

    output: bytes | None
    error: Error | None = None


@dataclass(slots=True)
class CompletedEarly:
    """Its completion has come while it runs. It is answered now, and its keys wait for the tool."""


@dataclass(slots=True)
class Overdue:
    """No completion came in time."""


@dataclass(slots=True)
class Confirmed(Returned):
    """Reconciling has found that it took effect."""


@dataclass(slots=True)
class Unapplied:
    """Reconciling has found no effect."""

    early_by: float = 0  # it was asked so much too soon to rule out a late request


@dataclass(slots=True)
class Undecided:
    """Reconciling can't tell."""

    detail: str
    after: float | None = None


@dataclass(slots=True)
class Suspended:
    """A workflow waits in the ledger, until a step wakes it or the time has passed."""

    seconds: float
    detail: str = ""  # of a failure that it has begun to undo


@dataclass(slots=True)
class Resumed:
    """A workflow is to be run again from the top."""


@dataclass(slots=True)
class Undone:
    """A workflow has failed, and none of its steps stands."""

    error: Error
    detail: str = ""


@dataclass(slots=True)
class Stuck:
    """A workflow can neither go on nor be undone. None of its steps is running."""

    error: Error
    applied: Applied
    detail: str = ""


@dataclass(slots=True)
class Approved:
    """An operator lets it run."""


@dataclass(slots=True)
class Replayed:
    """An operator gives a dead letter another revision, with new attempts."""


@dataclass(slots=True)
class Discarded:
    """An operator closes a dead letter, whose result stays."""


Outcome = (
    Returned
    | Refused
    | TryLater
    | Failed
    | Interrupted
    | Crashed
    | Unstarted
    | Misplaced
    | Reused
    | Awaiting
    | Stopped
    | Dead
    | Deferred
    | Completed
    | CompletedEarly
    | Overdue
    | Confirmed
    | Unapplied
    | Undecided
    | Suspended
    | Resumed
    | Undone
    | Stuck
    | Approved
    | Replayed
    | Discarded
)


class Ending(NamedTuple):
    status: Status
    error: Error


class Doubt(NamedTuple):
    """Of a write that is being reconciled: how it ends, unless it is found to have applied."""

    if_unknown: Ending
    if_unapplied: Ending | None  # None says that it is tried again
    failures: int = 0  # to get an answer


_NAMES = {Returned: "ok", Refused: "error", TryLater: "try_again", Undone: "error", Stuck: "dead"}


def name_of(outcome: Outcome) -> str:
    """In metrics and spans."""
    return _NAMES.get(type(outcome)) or type(outcome).__name__.lower()


def refused(code: str, message: str, detail: str = "") -> Refused:
    return Refused(Error(code=code, message=message), detail)


def expired() -> Refused:
    return refused("expired", "The call's deadline passed before it could run.")


def undecided() -> Refused:
    return refused("expired", "Nobody approved the call in time. Nothing was run.")


def cancelled() -> Refused:
    return refused("cancelled", CANCELLED)
