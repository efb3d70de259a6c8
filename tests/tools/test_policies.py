import math

import pytest

from toolrail.tools import Breaker, Limit, RetryPolicy, ToolError, TryAgain
from toolrail.workers.core.buckets import buckets_of
from toolrail.workers.core.rules import RetryRule
from toolrail.workers.policies import limits_in


@pytest.mark.parametrize(("failures", "step"), [(1, 0.5), (2, 1), (6, 16), (7, 30), (10**30, 30)])
def test_a_delay_is_between_half_and_all_of_its_step(failures, step):
    policy = RetryPolicy()
    rule = RetryRule(policy.attempts, policy.base, policy.cap)
    assert [rule.delay(failures, chance) / step for chance in (0, 0.5, 1)] == [0.5, 0.75, 1]


def test_no_delay_without_a_base():
    assert RetryRule(base=0).delay(10**6, chance=1) == 0


@pytest.mark.parametrize(
    ("rate", "seconds"),
    [("10/s", 0.1), ("600/min", 0.1), ("5 / Hour", 720), ("100/10s", 0.1), ("1000/day", 86.4)],
)
def test_a_rate_is_an_interval(rate, seconds):
    assert Limit("a", rate=rate).interval_seconds == pytest.approx(seconds)


@pytest.mark.parametrize("rate", ["10", "0/s", "-1/s", "1/0s", "1/ms", "1/month", "nan/s", 10])
def test_a_bad_rate_shows_good_ones(rate):
    with pytest.raises(ValueError, match="10/s"):
        Limit("a", rate=rate)


def test_scopes_tell_buckets_apart():
    def scope(per):
        policy = {"limits": [vars(Limit("a", concurrency=1, per=per))], "breaker": None}
        [bucket] = buckets_of(limits_in("t", policy), "acme", "u-7")
        return bucket.scope

    assert scope(None) == ()
    assert scope("{principal.tenant}") == ("acme",)
    assert scope("user:{principal.id}") == ("acme", "u-7")


MISTAKES = {
    "limits nothing": lambda: Limit("a"),
    "burst needs a rate": lambda: Limit("a", concurrency=1, burst=2),
    "burst must be": lambda: Limit("a", rate="1/s", burst=0),
    "concurrency must be": lambda: Limit("a", concurrency=True),
    "not '{order_id}'": lambda: Limit("a", rate="1/s", per="{order_id}"),
    "not 'tenant'": lambda: Limit("a", rate="1/s", per="tenant"),
    "attempts must be": lambda: RetryPolicy(attempts=0),
    "cap must be": lambda: RetryPolicy(cap=math.inf),
    "failures must be": lambda: Breaker(failures=0),
    "cooldown must be": lambda: Breaker(cooldown=0),
    "not nan": lambda: TryAgain(after=math.nan),
    "not -1": lambda: TryAgain(after=-1),
    "code is a short string": lambda: ToolError("", "No."),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_bad_values_are_refused(words):
    with pytest.raises(ValueError, match=words):
        MISTAKES[words]()
