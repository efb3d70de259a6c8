"""A call's life cycle: one table from its state, an outcome and its effect to its next state.

incoming   handed to its partition's owner, who puts it at the back of its lane
waiting    in its lane
running    at the front of its lane, with an attempt under way
awaiting   out of its lane, until someone approves it
dead       an open dead letter
held       one that is still in its lane, which waits for an operator
done       it has its final answer, and is in the archive
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...contracts.jsontext import printable
from ...contracts.messages import Applied, Error, Status
from .call import OpenCall, State
from .outcomes import (
    Approved,
    Awaiting,
    Claimed,
    Crashed,
    Dead,
    Discarded,
    Failed,
    Interrupted,
    Misplaced,
    Outcome,
    Placed,
    Refused,
    Replayed,
    Returned,
    Reused,
    TryLater,
    Unstarted,
)
from .rules import ToolRules


class Step(NamedTuple):
    state: State
    in_doubt: bool = False  # from now on the write may have taken effect


INCOMING, WAITING, RUNNING = Step("incoming"), Step("waiting"), Step("running")
AWAITING, DONE, DEAD = Step("awaiting"), Step("done"), Step("dead")
WAITING_IN_DOUBT, DEAD_IN_DOUBT = Step("waiting", True), Step("dead", True)

_OPEN = "incoming waiting running awaiting"
# fmt: off
_ROWS: tuple[tuple[type, str, Step, Step, Step], ...] = (
    # outcome     from                   read, or        idempotent        at_most_once
    #                                    transactional
    (Placed,      "incoming",            WAITING,        WAITING,          WAITING),
    (Claimed,     "waiting",             RUNNING,        RUNNING,          RUNNING),
    (Returned,    "running dead held",   DONE,           DONE,             DONE),
    (Reused,      "running",             DONE,           DONE,             DONE),
    (Refused,     f"{_OPEN} dead held",  DONE,           DONE,             DONE),
    (TryLater,    "running",             WAITING,        WAITING,          WAITING),
    (Unstarted,   "running",             WAITING,        WAITING,          WAITING),
    (Failed,      "running",             WAITING,        WAITING_IN_DOUBT, DEAD_IN_DOUBT),
    (Interrupted, "running",             WAITING,        WAITING_IN_DOUBT, DEAD_IN_DOUBT),
    (Crashed,     "running",             WAITING,        WAITING_IN_DOUBT, DEAD_IN_DOUBT),
    (Misplaced,   "running",             INCOMING,       INCOMING,         INCOMING),
    (Awaiting,    "running",             AWAITING,       AWAITING,         AWAITING),
    (Dead,        _OPEN,                 DEAD,           DEAD,             DEAD),
    (Approved,    "awaiting",            INCOMING,       INCOMING,         INCOMING),
    (Replayed,    "dead",                INCOMING,       INCOMING,         INCOMING),
    (Replayed,    "held",                WAITING,        WAITING,          WAITING),
    (Discarded,   "dead held",           DONE,           DONE,             DONE),
)
# fmt: on
# Three rules come on top of it. A call that has used up its attempts is dead. So is one that is
# refused while it is in doubt. And a dead call whose tool holds its key is held, if it has the key.
TABLE = {(kind, was): steps for kind, states, *steps in _ROWS for was in states.split()}

# From its second crash on, a call starts apart from others like it. See slots.py.
ISOLATED_CRASHES = 2
MAX_CRASHES = 10  # even if it was never found to be the cause
MAX_DELAY_SECONDS = 10 * 365 * 86_400  # more would overflow the ledger's times

_UNAVAILABLE = ("retries_exhausted", "worker_crashed", "expired")
_CHECK_FIRST = "It may or may not have taken effect. Do not send it again: a person must check."
_CRASHED = "The worker was lost while the call was running."


@dataclass(slots=True, eq=False)
class Transition:
    """A change to a call, to be made if it still has this state, fencing token and revision."""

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
    approved: bool = False
    informed: str | None = None  # the preview
    retrying: str | None = None  # why, for the sender
    lost: bool = False  # the attempt's worker may be running it still
    # publish/messages.py fills these in, once, before the transition is stored.
    result: bytes | None = None
    is_plain: bool = False  # the result says nothing that the archive's columns don't
    finished_at: float | None = None  # on the ledger's clock
    request: bytes | None = None  # for approval
    records: Sequence[Any] | None = None  # for Kafka

    @property
    def code(self) -> str | None:
        return printable(self.error.code) if self.error else None


def step_of(call: OpenCall, kind: type) -> Step:
    """An effect that only a later release knows is taken for at_most_once."""
    fenced, idempotent, at_most_once = TABLE[kind, call.state]
    if call.effect in ("read", "transactional"):
        return fenced
    return idempotent if call.effect == "idempotent" else at_most_once


def next_state(
    call: OpenCall, outcome: Outcome, rules: ToolRules | None = None, chance: float = 0
) -> Transition:
    """`rules` is None if this process lacks the tool. `chance`, from 0 to 1, spreads retries."""
    state, in_doubt = step_of(call, type(outcome))
    new = Transition(
        *(call, call.state, call.fencing_token, call.revision, state, call.revision),
        *(call.attempts, call.failures, call.crashes, call.may_have_applied or in_doubt),
    )
    if new.was in ("dead", "held") and not isinstance(outcome, Discarded):
        new.revision += 1
    _fill_in(new, outcome, rules, chance)
    if rules and new.error and new.was in ("waiting", "running"):
        if rules.holds_key and new.state == "dead":
            new.state = "held"
        if rules.fallback:
            _suggest(new, new.error, rules.fallback)
    return new


def _fill_in(new: Transition, outcome: Outcome, rules: ToolRules | None, chance: float) -> None:
    was_claimed = new.was == "running"  # and so has counted an attempt, which it may not have made
    match outcome:
        case Returned():
            new.status, new.output = "ok", outcome.output
            new.applied = "yes" if new.call.writes else None
            if outcome.problem:
                _note(new, "output_omitted", outcome.problem)
        case Reused(output, error, duplicate_of):
            new.attempts -= 1
            new.output, new.error = output, error
            new.duplicate_of, new.cached = duplicate_of, not duplicate_of
            new.state, new.status = ("dead", "dead") if error else ("done", "ok")
            new.applied = None if not new.call.writes else "unknown" if error else "yes"
        case Refused(error, detail, duplicate_of):
            new.duplicate_of = duplicate_of
            _note(new, error.code, detail)
            new.attempts -= was_claimed and error.source == "toolrail"
            if new.may_have_applied:
                why = f"{error.message} An earlier attempt of this call did not end cleanly."
                _unknown(new, why)
            else:
                _fail(new, "error", error)
        case TryLater(message, after, detail, was_probe):
            _note(new, "try_again", detail or message)
            # An outage is no fault of the call that probes it, but that call must end some time.
            if was_probe and rules and new.attempts <= 2 * rules.retry.attempts:
                new.failures -= 1
            _retry(new, message or "The tool asked to be tried again.", rules, chance, after)
        case Failed(message, detail):
            _note(new, "failed", detail or message)
            if _goes_on(new, message):
                _retry(new, message, rules, chance)
        case Interrupted(message, detail):
            _note(new, "interrupted", detail or message)
            if _goes_on(new, message):
                new.retrying = message
        case Crashed(was_isolated):
            _note(new, "crashed", _CRASHED)
            new.crashes, new.lost = new.crashes + 1, new.call.outlives_worker
            if _goes_on(new, _CRASHED):
                _after_crash(new, was_isolated)
        case Unstarted(delay):
            new.attempts, new.delay = new.attempts - 1, delay
        case Misplaced():
            new.attempts -= 1
        case Awaiting(autonomy, preview, seconds):
            _note(new, "awaiting_approval", f"{autonomy}: {preview}")
            new.attempts, new.awaiting = new.attempts - 1, outcome
            new.delay = min(seconds, MAX_DELAY_SECONDS)
        case Dead(error, may_have_applied, detail):
            _note(new, error.code, detail)
            new.may_have_applied |= may_have_applied and new.call.writes
            _fail(new, "dead", error)
        case Replayed():
            new.failures = new.crashes = 0


def _note(new: Transition, kind: str, detail: str) -> None:
    if detail:
        new.events = [*new.events, (printable(kind), detail)]


def _goes_on(new: Transition, why: str) -> bool:
    """After an attempt whose work is not known, the table says whether another is safe."""
    if new.state == "dead":
        _unknown(new, why)
    return new.state == "waiting"


def _retry(
    new: Transition, why: str, rules: ToolRules | None, chance: float, after: float | None = None
) -> None:
    assert rules
    new.failures += 1
    if new.failures >= rules.retry.attempts:
        advice = _CHECK_FIRST if new.may_have_applied else "It may work later."
        message = f"Gave up after {_times(new.failures)}. The last said: {why} {advice}"
        _fail(new, "dead", Error(code="retries_exhausted", message=message, retryable=True))
    else:
        delay = rules.retry.delay(new.failures, chance) if after is None else after
        new.delay, new.retrying = min(delay, MAX_DELAY_SECONDS), why


def _after_crash(new: Transition, was_isolated: bool) -> None:
    if was_isolated or new.crashes >= MAX_CRASHES:
        advice = _CHECK_FIRST if new.may_have_applied else "Do not send it again."
        message = f"The worker was lost in {_times(new.crashes)} of this call. {advice}"
        _fail(new, "dead", Error(code="worker_crashed", message=message))
    else:
        new.retrying = _CRASHED


def _unknown(new: Transition, why: str) -> None:
    _fail(new, "dead", Error(code="outcome_unknown", message=f"{why} {_CHECK_FIRST}"))


def _fail(new: Transition, status: Status, error: Error) -> None:
    if new.call.writes:
        new.applied = "unknown" if new.may_have_applied else "no"
    if new.may_have_applied:
        error = error.model_copy(update={"retryable": False})
    new.state = "dead" if status == "dead" else "done"
    new.status, new.error = status, error


def _suggest(new: Transition, error: Error, fallback: str) -> None:
    if error.source == "toolrail" and error.code in _UNAVAILABLE and not new.may_have_applied:
        message = f"{error.message} This tool is unavailable. Use {fallback} instead."
        new.error = error.model_copy(update={"message": message, "details": {"fallback": fallback}})


def _times(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count} attempts"
