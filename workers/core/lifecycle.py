"""A call's life cycle: one table from its state, an outcome and its effect to its next state.

incoming     handed to its partition's owner, who puts it at the back of its lane
delayed      out of its lane, until its time comes
waiting      in its lane
running      at the front of its lane, with an attempt under way
reconciling  the same, but its tool's `reconcile=` runs instead. The ledger has it as running.
deferred     at the front of its lane with no attempt, until its completion or its time-out,
             or for a workflow until a step wakes it
awaiting     out of its lane, until someone approves it
dead         an open dead letter
held         one that is still in its lane, which waits for an operator
done         it has its final answer, and is in the archive
"""

from dataclasses import replace
from typing import NamedTuple

from ...contracts.messages import DIVERGED, Error
from . import doubts
from .call import FENCED, OpenCall, State
from .outcomes import (
    CANCELLED,
    Approved,
    Awaiting,
    Claimed,
    Completed,
    CompletedEarly,
    Confirmed,
    Crashed,
    Dead,
    Deferred,
    Delayed,
    Discarded,
    Failed,
    Interrupted,
    Misplaced,
    Outcome,
    Overdue,
    Placed,
    Refused,
    Replayed,
    Resumed,
    Returned,
    Reused,
    Stopped,
    Stuck,
    Suspended,
    TryLater,
    Unapplied,
    Undecided,
    Undone,
    Unstarted,
)
from .rules import RetryRule, ToolRules
from .transition import CHECK_FIRST, Transition, times


class Step(NamedTuple):
    state: State
    in_doubt: bool = False  # from now on the write may have taken effect


INCOMING, DELAYED, WAITING = Step("incoming"), Step("delayed"), Step("waiting")
RUNNING, DEFERRED, AWAITING = Step("running"), Step("deferred"), Step("awaiting")
DONE, DEAD = Step("done"), Step("dead")
WAITING_IN_DOUBT, DEFERRED_IN_DOUBT = Step("waiting", True), Step("deferred", True)
DONE_IN_DOUBT, DEAD_IN_DOUBT = Step("done", True), Step("dead", True)

_OPEN = "incoming delayed waiting running awaiting"
_AT_REST = "incoming delayed waiting deferred awaiting dead held"
# fmt: off
_ROWS: tuple[tuple[type, str, Step, Step, Step], ...] = (
    # outcome        from                   read, workflow, idempotent        at_most_once
    #                                       transactional
    (Delayed,        "incoming",            DELAYED,       DELAYED,           DELAYED),
    (Placed,         "incoming delayed",    WAITING,       WAITING,           WAITING),
    (Claimed,        "waiting",             RUNNING,       RUNNING,           RUNNING),
    (Returned,       "running dead held",   DONE,          DONE,              DONE),
    (Reused,         "running",             DONE,          DONE,              DONE),
    (Refused,        f"{_OPEN} dead held",  DONE,          DONE,              DONE),
    (TryLater,       "running",             WAITING,       WAITING,           WAITING),
    (Unstarted,      "running reconciling", WAITING,       WAITING,           WAITING),
    (Failed,         "running",             WAITING,       WAITING_IN_DOUBT,  DEAD_IN_DOUBT),
    (Interrupted,    "running",             WAITING,       WAITING_IN_DOUBT,  DEAD_IN_DOUBT),
    (Crashed,        "running",             WAITING,       WAITING_IN_DOUBT,  DEAD_IN_DOUBT),
    (Stopped,        "running",             DONE,          DONE_IN_DOUBT,     DONE_IN_DOUBT),
    (Misplaced,      "running",             INCOMING,      INCOMING,          INCOMING),
    (Awaiting,       "running",             AWAITING,      AWAITING,          AWAITING),
    (Dead,           f"{_OPEN} reconciling", DEAD,         DEAD,              DEAD),
    (Deferred,       "running",             DEFERRED,      DEFERRED_IN_DOUBT, DEFERRED_IN_DOUBT),
    (CompletedEarly, "running reconciling", DEFERRED,      DEFERRED_IN_DOUBT, DEFERRED_IN_DOUBT),
    (Completed,      _AT_REST,              DONE,          DONE,              DONE),
    (Overdue,        "deferred",            WAITING,       DEAD_IN_DOUBT,     DEAD_IN_DOUBT),
    (Confirmed,      "reconciling",         DONE,          DONE,              DONE),
    (Unapplied,      "reconciling",         WAITING,       WAITING,           WAITING),
    (Undecided,      "reconciling",         WAITING,       WAITING,           WAITING),
    (Crashed,        "reconciling",         WAITING,       WAITING,           WAITING),
    (Suspended,      "running",             DEFERRED,      DEFERRED,          DEFERRED),
    (Resumed,        "waiting deferred",    WAITING,       WAITING,           WAITING),
    (Undone,         "running",             DONE,          DONE,              DONE),
    (Stuck,          "running",             DEAD,          DEAD,              DEAD),
    (Approved,       "awaiting",            INCOMING,      INCOMING,          INCOMING),
    (Replayed,       "dead",                INCOMING,      INCOMING,          INCOMING),
    (Replayed,       "held",                WAITING,       WAITING,           WAITING),
    (Discarded,      "dead held",           DONE,          DONE,              DONE),
)
# fmt: on
# Seven rules come on top of it:
# - A completion that has come outweighs any failure.
# - A call that has used up its attempts is dead.
# - So is one that is refused while it is in doubt.
# - A call that would end in doubt waits instead, if its tool reconciles. So does one that may
#   have committed in the user's own database. See doubts.py.
# - A dead call whose tool holds its key is held, if it has the key.
# - So is a workflow that dies in doubt, since its steps may be running.
# - A step that has failed is its workflow's to settle, and is a letter only while that must wait.
TABLE = {(kind, was): steps for kind, states, *steps in _ROWS for was in states.split()}

# From its second crash on, a call starts apart from others like it. See slots.py.
ISOLATED_CRASHES = 2
MAX_CRASHES = 10  # even if it was never found to be the cause

_IN_LANE = ("waiting", "running", "deferred")
# After these a request may be under way.
_UNSURE = Failed, Interrupted, Crashed, Stopped, Deferred, CompletedEarly, Dead
_UNAVAILABLE = ("retries_exhausted", "worker_crashed", "expired")
_CRASHED = "The worker was lost while the call was running."
_OVERDUE = "The call was deferred, and its completion did not come in time."
_USUAL_RETRY = RetryRule()


def step_of(call: OpenCall, kind: type) -> Step:
    """An effect that only a later release knows is taken for at_most_once."""
    fenced, idempotent, at_most_once = TABLE[kind, "reconciling" if call.reconciles else call.state]
    if call.effect in FENCED:
        return fenced
    return idempotent if call.effect == "idempotent" else at_most_once


def next_state(
    call: OpenCall, outcome: Outcome, rules: ToolRules | None = None, chance: float = 0
) -> Transition:
    """`rules` is None if this process lacks the tool. `chance`, from 0 to 1, spreads retries."""
    if call.completion and isinstance(outcome, Refused | Dead | Crashed | Overdue | Completed):
        outcome = CompletedEarly() if call.state == "running" else call.completion
    if isinstance(outcome, Completed) and outcome.error and not _began_twice(call, rules):
        call = replace(call, may_have_applied=False)
    retry = rules.retry if rules else _USUAL_RETRY
    new = _follow(call, outcome, retry, chance)
    if rules and rules.reconciles and doubts.may_have_committed(call, outcome):
        return doubts.begin_for_commit(new)
    is_new_doubt = not call.doubt or isinstance(outcome, Completed)
    if rules and new.may_have_applied and new.was in _IN_LANE and is_new_doubt:
        if rules.reconciles and new.applied == "unknown" and (otherwise := _if_unapplied(outcome)):
            fenced = replace(call, effect="transactional", may_have_applied=False, checkpoint=None)
            new = doubts.begin(new, _follow(fenced, otherwise, retry, chance))
        if new.was == "running" and isinstance(outcome, _UNSURE):
            new.quiet_in = doubts.quiet_in(outcome, rules.timeout)
    if new.was == "held" and new.state == "dead":
        new.state = "held"
    if rules and new.error and new.was in _IN_LANE:
        if rules.holds_key and new.state == "dead":
            new.state = "held"
        if rules.fallback:
            _suggest(new, new.error, rules.fallback)
    if new.error and (call.parent or call.effect == "workflow"):
        _place_letter(new)
    return new


def is_settled_step(call: OpenCall, applied: str | None, code: str | None) -> bool:
    """Whether its workflow may act on this failure, which must then never change."""
    return bool(call.parent) and applied in ("no", None) and code not in (DIVERGED, "rolled_back")


def _place_letter(new: Transition) -> None:
    call = new.call
    if is_settled_step(call, new.applied, new.code):
        new.state = "done"
    elif call.effect == "workflow" and new.applied == "unknown" and new.was in (*_IN_LANE, "held"):
        new.state = "held" if call.key is not None else "dead"
    elif call.parent:
        new.state = new.status = "dead"


def _follow(call: OpenCall, outcome: Outcome, retry: RetryRule, chance: float) -> Transition:
    state, in_doubt = step_of(call, type(outcome))
    new = Transition(
        *(call, call.state, call.fencing_token, call.revision, state, call.revision),
        *(call.attempts, call.failures, call.crashes, call.may_have_applied or in_doubt),
    )
    if new.was in ("dead", "held") and not isinstance(outcome, Discarded):
        new.revision += 1
    if call.reconciles:
        new.attempts, new.doubt = new.attempts - 1, call.doubt
        _fill_in_answer(new, outcome, retry, chance)
    else:
        _fill_in(new, outcome, retry, chance)
    return new


def _fill_in(new: Transition, outcome: Outcome, retry: RetryRule, chance: float) -> None:
    was_claimed = new.was == "running"  # and so has counted an attempt, which it may not have made
    match outcome:
        case Returned():
            new.succeed(outcome.output)
            if outcome.problem:
                new.note("output_omitted", outcome.problem)
        case Reused(output, error, duplicate_of):
            new.attempts -= 1
            new.output, new.error = output, error
            new.duplicate_of, new.cached = duplicate_of, not duplicate_of
            new.state, new.status = ("dead", "dead") if error else ("done", "ok")
            new.applied = None if not new.call.writes else "unknown" if error else "yes"
        case Refused(error, detail, duplicate_of):
            new.duplicate_of = duplicate_of
            new.note(error.code, detail)
            new.attempts -= was_claimed and error.source == "toolrail"
            _refuse(new, error)
        case TryLater(message, after, detail, was_probe):
            new.note("try_again", detail or message)
            new.may_have_applied |= new.call.writes and new.call.checkpoint is not None
            # An outage is no fault of the call that probes it, but that call must end some time.
            if was_probe and new.attempts <= 2 * retry.attempts:
                new.failures -= 1
            new.retry(message or "The tool asked to be tried again.", retry, chance, after)
        case Failed(message, detail):
            new.note("failed", detail or message)
            if _goes_on(new, message):
                new.retry(message, retry, chance)
        case Interrupted(message, detail):
            new.note("interrupted", detail or message)
            if _goes_on(new, message):
                new.retrying = message
        case Crashed(was_isolated):
            new.note("crashed", _CRASHED)
            new.crashes, new.lost = new.crashes + 1, new.call.outlives_worker
            if _goes_on(new, _CRASHED):
                _after_crash(new, was_isolated)
        case Stopped():
            doubt = " It had started, and may have taken effect." * new.may_have_applied
            new.fail("error", Error(code="cancelled", message=CANCELLED + doubt))
        case Unstarted(delay):
            new.attempts, new.delay = new.attempts - 1, delay
        case Misplaced():
            new.attempts -= 1
        case Awaiting(autonomy, preview, seconds):
            new.note("awaiting_approval", f"{autonomy}: {preview}")
            new.attempts, new.awaiting = new.attempts - 1, outcome
            new.wait(seconds)
        case Dead(error, may_have_applied, detail):
            new.note(error.code, detail)
            new.may_have_applied |= may_have_applied and new.call.writes
            new.fail("dead", error)
        case Deferred(seconds):
            new.note("deferred", f"For {seconds:g} s at most.")
            new.wait(seconds)
            new.defers = True
        case CompletedEarly():
            new.note("deferred", "Its completion came before its tool had returned.")
            new.lost = new.call.outlives_worker
        case Completed():
            _complete(new, outcome)
        case Overdue():
            new.note("overdue", _OVERDUE)
            if _goes_on(new, _OVERDUE):
                new.retry(_OVERDUE, retry, chance)
        case Suspended(seconds, detail):
            new.note("undoing", detail)
            new.wait(seconds)
            new.attempts, new.crashes, new.defers = new.attempts - 1, 0, seconds > 0
        case Undone(error, detail):
            new.note(error.code, detail)
            new.may_have_applied = False
            new.fail("error", error)
        case Stuck(error, applied, detail):
            new.note(error.code, detail)
            new.fail("dead", error)
            new.applied = applied
        case Replayed():
            new.failures = new.crashes = 0


def _fill_in_answer(new: Transition, outcome: Outcome, retry: RetryRule, chance: float) -> None:
    """Of a call that was reconciling."""
    assert new.doubt
    match outcome:
        case Confirmed():
            new.note("reconciled", "It took effect.")
            _fill_in(new, outcome, retry, chance)
        case Unapplied():
            doubts.hear_no(new, outcome)
        case Undecided():
            doubts.hear_nothing(new, outcome, retry, chance)
        case Crashed(was_isolated):
            new.note("crashed", "The worker was lost while it was reconciling the call.")
            new.crashes += 1
            if was_isolated or new.crashes >= MAX_CRASHES:
                new.fail(*new.doubt.if_unknown)
        case Unstarted(delay):
            new.delay = delay
        case Dead():
            _fill_in(new, outcome, retry, chance)


def _if_unapplied(outcome: Outcome) -> Outcome | None:
    """None where the doubt is not about this call's own attempts, so no provider can settle it."""
    if isinstance(outcome, Dead) and outcome.may_have_applied:
        return outcome.otherwise
    return None if isinstance(outcome, Reused) else outcome


def _goes_on(new: Transition, why: str) -> bool:
    """After an attempt whose work is not known, the table says whether another is safe."""
    if new.state == "dead":
        new.leave_unknown(why)
    return new.state == "waiting"


def _refuse(new: Transition, error: Error) -> None:
    if new.may_have_applied:
        new.leave_unknown(f"{error.message} An earlier attempt of this call did not end cleanly.")
    else:
        new.fail("error", error)


def _complete(new: Transition, completion: Completed) -> None:
    new.note("completed", "With an error." if completion.error else "It succeeded.")
    if not completion.error:
        return new.succeed(completion.output)
    _refuse(new, completion.error)


def _began_twice(call: OpenCall, rules: ToolRules | None) -> bool:
    """Whether its provider may have two operations, so that an error speaks for only one."""
    was_retried = call.attempts > 1 and (not rules or rules.reconciles)
    return was_retried or (call.forced and call.effect != "idempotent")


def _after_crash(new: Transition, was_isolated: bool) -> None:
    if was_isolated or new.crashes >= MAX_CRASHES:
        advice = CHECK_FIRST if new.may_have_applied else "Do not send it again."
        message = f"The worker was lost in {times(new.crashes)} of this call. {advice}"
        new.fail("dead", Error(code="worker_crashed", message=message))
    else:
        new.retrying = _CRASHED


def _suggest(new: Transition, error: Error, fallback: str) -> None:
    if error.source == "toolrail" and error.code in _UNAVAILABLE and not new.may_have_applied:
        message = f"{error.message} This tool is unavailable. Use {fallback} instead."
        new.error = error.model_copy(update={"message": message, "details": {"fallback": fallback}})
