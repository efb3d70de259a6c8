"""Reconciling: a write whose outcome is unknown keeps its place while its provider is asked.

Each question is claimed and run as an attempt is, but is not counted as one.
"""

from dataclasses import replace

from .call import OpenCall
from .outcomes import CompletedEarly, Crashed, Doubt, Ending, Failed, Outcome, Unapplied, Undecided
from .rules import RetryRule
from .transition import Transition


def begin(unknown: Transition, unapplied: Transition) -> Transition:
    """From what the outcome leads to as it stands, and what it would if nothing had been done."""
    if_unknown = _ending(unknown)
    assert if_unknown
    new = Transition(
        *(unknown.call, unknown.was, unknown.fencing_token, unknown.was_revision, "waiting"),
        *(unknown.revision, unknown.attempts, unapplied.failures, unknown.crashes, True),
    )
    new.events, new.lost = unknown.events, unknown.lost
    new.doubt = Doubt(if_unknown, _ending(unapplied))
    return new


def may_have_committed(call: OpenCall, outcome: Outcome) -> bool:
    is_unheard = isinstance(outcome, Failed) and outcome.may_have_committed
    is_attempt = call.effect == "transactional" and not call.doubt
    return is_attempt and (is_unheard or isinstance(outcome, Crashed))


def begin_for_commit(unapplied: Transition) -> Transition:
    unknown = replace(unapplied, may_have_applied=True)
    unknown.leave_unknown("Its database could not be asked whether its transaction has committed.")
    return begin(unknown, unapplied)


def quiet_in(outcome: Outcome, timeout: float) -> float:
    """A request may land for a whole time-out after its attempt. A lost one ends at its own."""
    if isinstance(outcome, Crashed):
        return 2 * timeout - outcome.ran_seconds
    return 2 * timeout if isinstance(outcome, CompletedEarly) else timeout


def hear_no(new: Transition, answer: Unapplied) -> None:
    assert new.doubt
    if answer.early_by:
        new.note("reconciling", "Not applied so far. A late request could still land.")
        return new.wait(answer.early_by)
    new.note("reconciled", "It had no effect.")
    ending, new.doubt, new.may_have_applied = new.doubt.if_unapplied, None, False
    if ending:
        new.fail(*ending)
    else:
        new.retrying = "It was found to have had no effect."


def hear_nothing(new: Transition, answer: Undecided, rule: RetryRule, chance: float) -> None:
    assert new.doubt
    new.note("reconciling", answer.detail)
    new.doubt = doubt = new.doubt._replace(failures=new.doubt.failures + 1)
    if doubt.failures >= rule.attempts:
        new.fail(*doubt.if_unknown)
    else:
        new.wait(rule.delay(doubt.failures, chance) if answer.after is None else answer.after)


def _ending(change: Transition) -> Ending | None:
    return Ending(change.status, change.error) if change.status and change.error else None
