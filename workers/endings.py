"""From an outcome to the call's next state: the table of effects in docs/guarantees.md."""

from dataclasses import dataclass, field
from typing import assert_never

from ..contracts.jsontext import printable
from ..contracts.messages import Applied, Error, Status
from ..tools import RetryPolicy
from ..tools.tool import Tool
from .entry import Entry, State
from .outcomes import (
    Awaiting,
    Busy,
    Crashed,
    Dead,
    Failed,
    Interrupted,
    Misplaced,
    Outcome,
    Recalled,
    Refused,
    Returned,
    Unstarted,
)
from .output import encode_output

# From its second crash on a call runs alone, so the third is its own doing.
SUSPECT_CRASHES = 2
MAX_DELAY_SECONDS = 10 * 365 * 86_400  # more would overflow the ledger's times

_UNAVAILABLE = ("retries_exhausted", "worker_crashed", "expired")
_CHECK_FIRST = "It may or may not have taken effect. Do not send it again: a person must check."


@dataclass(slots=True, eq=False, kw_only=True)
class Ending:
    """A change to a call's row, to be made if the row still has the state `was` and this token."""

    entry: Entry
    was: State
    token: int
    state: State = "waiting"
    attempts: int
    failures: int
    crashes: int
    doubtful: bool
    delay: float = 0
    status: Status | None = None  # None if the call goes on
    applied: Applied | None = None
    error: Error | None = None
    output: bytes | None = None
    events: list[tuple[str, str]] = field(default_factory=list)  # kinds and details
    duplicate_of: str | None = None
    cached: bool = False
    awaiting: Awaiting | None = None
    approved: bool = False
    informed: str | None = None  # the preview
    redacted: bool = False
    retrying: str | None = None  # why, for the sender
    result: bytes | None = None  # once it is encoded
    witnessed: bool = False  # this worker ran the attempt
    lost: bool = False  # the attempt's worker lost its lease, and may be running it still

    @property
    def code(self) -> str | None:
        return printable(self.error.code) if self.error else None

    def hold_if_dead(self) -> None:
        if self.state == "dead" and self.was in ("waiting", "running"):
            self.state = "held"


def conclude(
    entry: Entry, outcome: Outcome, tool: Tool | None = None, *, probe: bool = False
) -> Ending:
    """`tool` is None if this process lacks it. A breaker's probe spends none of its attempts."""
    retry = tool.retry if tool and not probe else None
    ending = Ending(
        entry=entry,
        was=entry.state,
        token=entry.token,
        attempts=entry.attempts,
        failures=entry.failures,
        crashes=entry.crashes,
        doubtful=entry.doubtful,
    )
    claimed = entry.state == "running"
    match outcome:
        case Returned(output):
            ending.output, problem = encode_output(output)
            _note(ending, "output_omitted", problem)
            ending.state, ending.status = "done", "ok"
            ending.applied = "yes" if entry.writes else None
        case Refused(error, detail, duplicate_of):
            ending.duplicate_of = duplicate_of
            _note(ending, error.code, detail)
            if error.source == "toolrail":
                ending.attempts -= claimed
            if ending.doubtful:
                message = f"{error.message} An earlier attempt of this call did not end cleanly."
                _unknown(ending, message)
            else:
                _finish(ending, "error", error)
        case Busy(message, after, detail):
            _note(ending, "try_again", detail or message)
            _retry(ending, message or "The tool asked to be tried again.", retry, after)
        case Failed(message, detail):
            _note(ending, "failed", detail or message)
            if _may_repeat(ending, message):
                _retry(ending, message, retry)
        case Interrupted(message, detail):
            _note(ending, "interrupted", detail or message)
            if _may_repeat(ending, message):
                ending.retrying = message
        case Crashed():
            _crashed(ending)
        case Unstarted(delay):
            ending.attempts -= claimed
            ending.delay = delay
        case Misplaced():
            ending.attempts -= claimed
            ending.state = "incoming"
        case Recalled(output, error, duplicate_of):
            ending.attempts -= claimed
            ending.output, ending.error = output, error
            ending.duplicate_of, ending.cached = duplicate_of, not duplicate_of
            ending.state, ending.status = ("dead", "dead") if error else ("done", "ok")
            ending.applied = None if not entry.writes else "unknown" if error else "yes"
        case Awaiting(autonomy, preview, _, seconds):
            _note(ending, "awaiting_approval", f"{autonomy}: {preview}")
            ending.attempts -= claimed
            ending.state, ending.awaiting = "awaiting", outcome
            ending.delay = min(seconds, MAX_DELAY_SECONDS)
        case Dead(error, doubtful, detail):
            _note(ending, error.code, detail)
            ending.doubtful |= doubtful and entry.writes
            _finish(ending, "dead", error)
        case _:
            assert_never(outcome)
    if tool and ending.error:
        _follow_options(ending, ending.error, tool)
    return ending


def _follow_options(ending: Ending, error: Error, tool: Tool) -> None:
    in_lane = ending.was in ("waiting", "running")
    if tool.spec.on_dead == "hold":
        ending.hold_if_dead()
    unavailable = error.source == "toolrail" and error.code in _UNAVAILABLE and in_lane
    if tool.fallback and unavailable and not ending.doubtful:
        message = f"{error.message} This tool is unavailable. Use {tool.fallback} instead."
        details = {"fallback": tool.fallback}
        ending.error = error.model_copy(update={"message": message, "details": details})


def _note(ending: Ending, kind: str, detail: str) -> None:
    if detail:
        ending.events.append((printable(kind), detail))


def _may_repeat(ending: Ending, why: str) -> bool:
    """After an attempt whose work is not known, go on only if its effect makes that safe."""
    effect = ending.entry.effect
    if effect in ("read", "transactional"):
        return True
    ending.doubtful = True
    if effect != "idempotent":  # at_most_once, or one that only a later release knows
        _unknown(ending, why)
    return effect == "idempotent"


def _retry(ending: Ending, why: str, retry: RetryPolicy | None, after: float | None = None) -> None:
    if retry:
        ending.failures += 1
        if ending.failures >= retry.attempts:
            advice = _CHECK_FIRST if ending.doubtful else "It may work later."
            message = f"Gave up after {_times(ending.failures)}. The last said: {why} {advice}"
            _finish(
                ending, "dead", Error(code="retries_exhausted", message=message, retryable=True)
            )
            return
        ending.delay = retry.delay(ending.failures)
    if after is not None:
        ending.delay = after
    ending.delay = min(ending.delay, MAX_DELAY_SECONDS)
    ending.retrying = why


def _crashed(ending: Ending) -> None:
    why = "The worker was lost while the call was running."
    _note(ending, "crashed", why)
    ending.crashes, ending.lost = ending.crashes + 1, True
    if not _may_repeat(ending, why):
        return
    if ending.crashes <= SUSPECT_CRASHES:
        ending.retrying = why
        return
    advice = _CHECK_FIRST if ending.doubtful else "Do not send it again."
    message = f"The worker was lost in {_times(ending.crashes)} of this call. {advice}"
    _finish(ending, "dead", Error(code="worker_crashed", message=message))


def _unknown(ending: Ending, why: str) -> None:
    _finish(ending, "dead", Error(code="outcome_unknown", message=f"{why} {_CHECK_FIRST}"))


def _finish(ending: Ending, status: Status, error: Error) -> None:
    if ending.entry.writes:
        ending.applied = "unknown" if ending.doubtful else "no"
    if ending.doubtful:
        error = error.model_copy(update={"retryable": False})
    ending.state = "dead" if status == "dead" else "done"
    ending.status, ending.error = status, error


def _times(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count} attempts"
