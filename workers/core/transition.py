"""A change to a call, and the ways in which one is filled in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...contracts.jsontext import printable
from ...contracts.messages import Applied, Error, Status
from .call import OpenCall, State
from .outcomes import Awaiting, Doubt
from .rules import RetryRule

MAX_DELAY_SECONDS = 10 * 365 * 86_400  # more would overflow the ledger's times
CHECK_FIRST = "It may or may not have taken effect. Do not send it again: a person must check."


@dataclass(slots=True, eq=False)
class Transition:
    """To be made if the call still has this state, fencing token and revision."""

    call: OpenCall
    was: State
    fencing_token: int
    was_revision: int
    state: State
    revision: int
    attempts: int
    failures: int
    crashes: int
    may_have_applied: bool
    delay: float = 0
    status: Status | None = None  # None if there is no new result
    applied: Applied | None = None
    error: Error | None = None
    output: bytes | None = None
    events: Sequence[tuple[str, str]] = ()  # kinds and details, for operators
    duplicate_of: str | None = None
    cached: bool = False
    awaiting: Awaiting | None = None
    defers: bool = False  # its senders must hear so
    approved: bool = False
    informed: str | None = None  # the preview
    retrying: str | None = None  # why, for the sender
    lost: bool = False  # the attempt's worker may be running it still
    doubt: Doubt | None = None
    quiet_in: float | None = None  # seconds until no request of the attempt can land any more
    # publish/messages.py fills these in, once, before the transition is stored.
    result: bytes | None = None
    is_plain: bool = False  # the result says nothing that the archive's columns don't
    finished_at: float | None = None  # on the ledger's clock
    request: bytes | None = None  # for approval
    records: Sequence[Any] | None = None  # for Kafka

    @property
    def code(self) -> str | None:
        return printable(self.error.code) if self.error else None

    def note(self, kind: str, detail: str) -> None:
        if detail:
            self.events = [*self.events, (printable(kind), detail)]

    def wait(self, seconds: float) -> None:
        self.delay = min(seconds, MAX_DELAY_SECONDS)

    def succeed(self, output: bytes | None) -> None:
        self.status, self.output = "ok", output
        self.applied = "yes" if self.call.writes else None

    def fail(self, status: Status, error: Error) -> None:
        if self.call.writes:
            self.applied = "unknown" if self.may_have_applied else "no"
        if self.may_have_applied:
            error = error.model_copy(update={"retryable": False})
        self.state = "dead" if status == "dead" else "done"
        self.status, self.error, self.doubt = status, error, None

    def leave_unknown(self, why: str) -> None:
        self.fail("dead", Error(code="outcome_unknown", message=_both(why, CHECK_FIRST)))

    def retry(self, why: str, rule: RetryRule, chance: float, after: float | None = None) -> None:
        self.failures += 1
        if self.failures >= rule.attempts:
            advice = CHECK_FIRST if self.may_have_applied else "It may work later."
            message = _both(f"Gave up after {times(self.failures)}. The last said: {why}", advice)
            self.fail("dead", Error(code="retries_exhausted", message=message, retryable=True))
        else:
            self.wait(rule.delay(self.failures, chance) if after is None else after)
            self.retrying = why


def times(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count} attempts"


def _both(said: str, advice: str) -> str:
    """A tool's own message may lack a full stop."""
    return f"{said}{'.' * said[-1:].isalnum()} {advice}"
