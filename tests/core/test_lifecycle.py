"""The life-cycle table, for every state, outcome and effect."""

from typing import get_args

import pytest

from tests.core.simulation.calls import tool
from toolrail.contracts.messages import Error
from toolrail.workers.core import outcomes as o
from toolrail.workers.core.call import OpenCall, State
from toolrail.workers.core.lifecycle import MAX_CRASHES, next_state, step_of
from toolrail.workers.core.rules import RetryRule
from toolrail.workers.core.transition import MAX_DELAY_SECONDS

EFFECTS = "read", "transactional", "idempotent", "at_most_once", "of a later release"
OUTSIDE = EFFECTS[2:]
DECLINED = o.Refused(Error(code="declined", message="No.", source="tool"))
UNREADABLE = o.Dead(Error(code="malformed", message="Mend it."))
UNCLEAN = o.Failed("It raised."), o.Interrupted("Stopped."), o.Crashed()
OPEN = "incoming waiting running awaiting delayed"
AT_REST = "incoming delayed waiting deferred awaiting dead held"

# Each outcome with the states in which it can come, and the next state, status and `applied`.
PLAIN = [
    (o.Returned(b"1"), "running dead held", "done", "ok", "yes"),
    (o.Reused(b"1"), "running", "done", "ok", "yes"),
    (DECLINED, f"{OPEN} dead held", "done", "error", "no"),
    (o.TryLater("Busy."), "running", "waiting", None, None),
    (o.Unstarted(), "running", "waiting", None, None),
    (o.Misplaced(), "running", "incoming", None, None),
    (o.Awaiting("confirm", "It", 60), "running", "awaiting", None, None),
    (UNREADABLE, OPEN, "dead", "dead", "no"),
    (o.Completed(b"1"), AT_REST, "done", "ok", "yes"),
    (o.Completed(None, DECLINED.error), AT_REST, "done", "error", "no"),
    (o.Approved(), "awaiting", "incoming", None, None),
    (o.Replayed(), "dead", "incoming", None, None),
    (o.Replayed(), "held", "waiting", None, None),
    (o.Discarded(), "dead held", "done", None, None),
]


def call(effect, state="running", **fields):
    fields = {"key": "k", "attempts": 1} | fields
    return OpenCall(
        call_hash=b"", id="c", partition=0, tool="t", effect=effect, state=state, **fields
    )


def after(outcome, effect, state="running", rules=None, **fields):
    return next_state(call(effect, state, **fields), outcome, rules or tool("t", effect))


def said(new):
    return new.state, new.status, new.applied


@pytest.mark.parametrize("effect", EFFECTS)
def test_most_outcomes_lead_to_the_same_whatever_the_effect(effect):
    for outcome, states, state, status, applied in PLAIN:
        for was in states.split():
            new = after(outcome, effect, was)
            assert said(new) == (state, status, None if effect == "read" else applied), outcome
            assert (new.was, new.may_have_applied) == (was, False)
            is_revised = was in ("dead", "held") and not isinstance(outcome, o.Discarded)
            assert new.revision == is_revised
    assert step_of(call(effect, "incoming"), o.Placed).state == "waiting"
    assert step_of(call(effect, "waiting"), o.Claimed).state == "running"


@pytest.mark.parametrize("effect", EFFECTS)
def test_no_other_outcome_can_come_in_a_state(effect):
    allowed = {(type(outcome), was) for outcome, states, *_ in PLAIN for was in states.split()}
    allowed |= {(type(outcome), "running") for outcome in UNCLEAN}
    allowed |= {(kind, "running") for kind in (o.Stopped, o.Deferred, o.CompletedEarly)}
    allowed |= {(o.Delayed, "incoming"), (o.Placed, "incoming"), (o.Placed, "delayed")}
    allowed |= {(kind, "running") for kind in (o.Suspended, o.Undone, o.Stuck)}
    allowed |= {(o.Resumed, "waiting"), (o.Resumed, "deferred")}
    allowed |= {(o.Claimed, "waiting"), (o.Overdue, "deferred")}
    for kind in (*get_args(o.Outcome), o.Delayed, o.Placed, o.Claimed):
        for state in get_args(State):
            if (kind, state) not in allowed:
                with pytest.raises(KeyError):
                    step_of(call(effect, state), kind)


@pytest.mark.parametrize("outcome", UNCLEAN)
def test_an_unclean_end_is_retried_only_where_that_is_safe(outcome):
    news = [after(outcome, effect) for effect in EFFECTS]
    assert [(*said(new), new.code, new.may_have_applied) for new in news] == [
        ("waiting", None, None, None, False),
        ("waiting", None, None, None, False),
        ("waiting", None, None, None, True),
        ("dead", "dead", "unknown", "outcome_unknown", True),
        ("dead", "dead", "unknown", "outcome_unknown", True),
    ]


@pytest.mark.parametrize("effect", EFFECTS)
def test_only_a_crashed_outside_write_with_a_key_is_waited_for(effect):
    assert after(o.Crashed(), effect).lost == (effect in OUTSIDE)
    assert not after(o.Crashed(), effect, key=None).lost
    assert not after(o.Failed("It raised."), effect).lost


@pytest.mark.parametrize("state", OPEN.split())
@pytest.mark.parametrize("refusal", [DECLINED, o.expired(), o.cancelled()])
def test_only_a_success_settles_a_write_in_doubt(state, refusal):
    new = after(refusal, "idempotent", state, may_have_applied=True)
    assert (*said(new), new.code) == ("dead", "dead", "unknown", "outcome_unknown")
    assert after(o.Returned(b"1"), "idempotent", may_have_applied=True).applied == "yes"


@pytest.mark.parametrize(
    ("effect", "outcome", "applied"),
    [
        ("read", o.Failed(""), None),
        ("transactional", o.Failed(""), "no"),
        ("idempotent", o.Failed(""), "unknown"),
        ("idempotent", o.TryLater(""), "no"),
        ("at_most_once", o.TryLater(""), "no"),
    ],
)
def test_the_last_failure_makes_a_letter(effect, outcome, applied):
    assert after(outcome, effect, failures=1).state == "waiting"
    new = after(outcome, effect, failures=2)
    assert (*said(new), new.code) == ("dead", "dead", applied, "retries_exhausted")
    assert new.error.retryable == (applied != "unknown")


def test_a_crash_is_no_failure_until_the_call_is_found_to_be_its_cause():
    assert after(o.Crashed(), "read", failures=2, crashes=MAX_CRASHES - 2).state == "waiting"
    assert after(o.Crashed(), "read", crashes=MAX_CRASHES - 1).code == "worker_crashed"
    assert after(o.Crashed(was_isolated=True), "read").code == "worker_crashed"


def test_an_attempt_counts_only_if_its_tool_may_have_run():
    unmade = o.Unstarted(), o.Misplaced(), o.Reused(b"1"), o.expired(), o.Awaiting("confirm", "", 1)
    made = o.Returned(b"1"), DECLINED, o.TryLater(""), *UNCLEAN
    assert {after(outcome, "idempotent").attempts for outcome in unmade} == {0}
    assert {after(outcome, "idempotent").attempts for outcome in made} == {1}


def test_a_letter_holds_its_key_only_if_it_has_it():
    holding = tool("t", "at_most_once", holds_key=True)
    states = [after(UNREADABLE, "at_most_once", was, holding).state for was in OPEN.split()]
    assert states == ["dead", "held", "held", "dead", "dead"]
    assert after(DECLINED, "at_most_once", rules=holding).state == "done"


def test_a_replay_has_new_attempts_and_stays_in_doubt():
    new = after(o.Replayed(), "idempotent", "dead", failures=3, crashes=2, may_have_applied=True)
    assert (new.failures, new.crashes, new.may_have_applied) == (0, 0, True)


def test_the_repeat_of_a_write_in_doubt_is_in_doubt():
    repeat = o.Reused(None, Error(code="outcome_unknown", message=""), "first")
    assert said(after(repeat, "at_most_once")) == ("dead", "dead", "unknown")


def test_a_fallback_is_named_only_if_nothing_has_happened():
    rules = tool("t", "idempotent", fallback="other", retry=RetryRule(1))
    assert after(o.TryLater(""), "idempotent", rules=rules).error.details == {"fallback": "other"}
    assert not after(o.Failed(""), "idempotent", rules=rules).error.details
    assert not after(DECLINED, "idempotent", rules=rules).error.details


def test_a_delay_is_the_tools_own_within_what_the_ledger_can_store():
    assert after(o.TryLater("", 86_400), "read").delay == 86_400
    assert after(o.TryLater("", 1e300), "read").delay == MAX_DELAY_SECONDS


@pytest.mark.parametrize("effect", OUTSIDE)
def test_a_deferred_write_is_in_doubt_until_its_completion(effect):
    new = after(o.Deferred(60), effect)
    assert (*said(new), new.delay, new.may_have_applied) == ("deferred", None, None, 60, True)
    late = after(o.Overdue(), effect, "deferred", may_have_applied=True)
    assert (*said(late), late.code) == ("dead", "dead", "unknown", "outcome_unknown")
    declined = after(o.Completed(None, DECLINED.error), effect, "deferred", may_have_applied=True)
    assert said(declined) == ("done", "error", "no")


@pytest.mark.parametrize("outcome", [o.Overdue(), o.cancelled(), UNREADABLE])
def test_a_completion_that_has_come_outweighs_a_failure(outcome):
    new = after(outcome, "at_most_once", "deferred", completion=o.Completed(b"1"))
    assert (*said(new), new.output) == ("done", "ok", "yes", b"1")


def test_a_tool_that_gives_up_when_cancelled_makes_no_letter():
    news = [after(o.Stopped(), effect) for effect in EFFECTS]
    assert {(new.state, new.code) for new in news} == {("done", "cancelled")}
    assert [new.applied for new in news] == [None, "no", "unknown", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("outcome", "if_unapplied"), [(o.Failed(""), None), (o.Stopped(), "cancelled")]
)
def test_each_answer_of_a_provider_leads_where_it_should(outcome, if_unapplied):
    rules = tool("t", "at_most_once", reconciles=True)
    asking = after(outcome, "at_most_once", rules=rules)
    assert (*said(asking), asking.quiet_in) == ("waiting", None, None, rules.timeout)

    def hear(answer, failures=0):
        doubt = asking.doubt._replace(failures=failures)
        return after(answer, "at_most_once", rules=rules, doubt=doubt, may_have_applied=True)

    assert said(hear(o.Confirmed(b"1"))) == ("done", "ok", "yes")
    too_soon, no = hear(o.Unapplied(early_by=3)), hear(o.Unapplied())
    assert (too_soon.delay, too_soon.doubt, too_soon.may_have_applied) == (3, asking.doubt, True)
    assert (no.code, no.doubt, no.may_have_applied) == (if_unapplied, None, False)
    assert hear(o.Undecided("Pending.")).state == "waiting"
    assert hear(o.Undecided("Pending."), failures=2).applied == "unknown"


@pytest.mark.parametrize("outcome", [o.Failed(""), o.Crashed(True), UNREADABLE, o.expired()])
def test_a_workflow_that_dies_midway_holds_its_keys(outcome):
    new = after(outcome, "workflow", may_have_applied=True, failures=2)
    assert (*said(new), new.lost) == ("held", "dead", "unknown", False)


def test_a_failed_step_is_a_letter_only_if_it_is_in_doubt_and_holds_no_key():
    holding = tool("t", "at_most_once", holds_key=True, retry=RetryRule(1))
    news = [
        after(outcome, "at_most_once", rules=holding, parent=b"w")
        for outcome in (o.TryLater(""), o.Failed(""), o.Stopped())
    ]
    assert list(map(said, news)) == [("done", "dead", "no"), *[("dead", "dead", "unknown")] * 2]
