"""Limits and breakers, on the virtual clock."""

import pytest

from tests.core.script import READY, begin, many, play, row, waited, working_batches
from tests.core.simulation.calls import Sent, tool
from toolrail.workers.core.buckets import MAX_SHUT_SECONDS, Bucket, BucketState
from toolrail.workers.core.limits import Limits
from toolrail.workers.core.outcomes import Failed, TryLater
from toolrail.workers.core.protocol import Receipt
from toolrail.workers.core.rules import BreakerRule, LimitRule, RetryRule


def limited(name="pay", **limit):
    return tool(name, "idempotent", limits=(LimitRule("provider", **limit),))


@pytest.mark.parametrize("burst", [1, 7])
def test_a_bucket_gives_its_burst_and_then_its_rate(burst):
    rule, state, starts = LimitRule("l", interval_seconds=0.1, burst=burst), BucketState(), []
    for _ in range(100):
        starts.append(max(1000, state.earliest(rule, 1000, worker=1)))
        state = state.taken(rule, starts[-1], worker=1)
    assert starts.count(pytest.approx(1000)) == burst
    assert 0.1 <= (starts[-1] - 1000) / (100 - burst) <= 0.1 / 0.97


def test_a_worker_that_lost_the_race_for_a_token_does_not_return_the_winners():
    bucket, limits = Bucket(LimitRule("l", interval_seconds=1)), Limits(1, lambda: 0, 10)
    limits.committed(Receipt(), 0, 0)
    reservation = limits.reserve((bucket,), now=10)
    [(_, _, winners)] = limits.updates(10)
    limits.committed(Receipt(refused_buckets={bucket}, buckets={bucket: winners}), 10, 10)
    limits.give_back(reservation, refused={bucket})
    limits.begin(10)
    assert limits.reserve((bucket,), now=10) is None


def test_a_call_that_asks_for_a_day_waits_it_and_shuts_its_limit_for_minutes():
    asking = Sent("asking", limited(interval_seconds=0.01), outcome=TryLater("429", 86_400))
    other = Sent("other", limited("other", interval_seconds=0.01))
    world = begin(asking, later=[(1, other)])
    world.clock.run_until(READY + MAX_SHUT_SECONDS + 2)
    assert waited(world, other) == pytest.approx(MAX_SHUT_SECONDS, abs=1)
    assert row(world, asking).attempts == 1
    assert row(world, asking).ready_at > world.db.now + 86_000


def test_a_limit_that_an_operator_reopens_is_used_at_once():
    rules = limited(interval_seconds=0.01)
    other = Sent("other", rules)
    world = begin(Sent("asking", rules, outcome=TryLater("429", 86_400)), later=[(1, other)])
    world.clock.run_until(READY + 3)
    world.db.buckets = {each: s._replace(shut_until=0) for each, s in world.db.buckets.items()}
    world.clock.run_until(READY + 4)
    assert waited(world, other) > 3


@pytest.mark.parametrize("workers", [1, 3])
def test_calls_that_do_not_run_spend_no_limit(workers):
    rules = limited(interval_seconds=1)
    allowed = Sent("allowed", rules)
    world = play(*many(20, rules, temper="forbidden"), later=[(0.02, allowed)], workers=workers)
    assert waited(world, allowed) < 3


def test_a_limit_that_is_not_reached_costs_no_batch_and_little_time():
    costs = []
    for rules in tool("pay", "idempotent"), limited(interval_seconds=0.0001):
        steps, calls = [], many(100, rules, key="k", seconds=0)
        world = play(*calls, steps=steps)
        costs.append((len(working_batches(steps)), waited(world, calls[-1])))
    assert costs[1] == pytest.approx(costs[0], rel=0.15)


def test_a_slow_spell_of_the_ledger_does_not_slow_the_calls_after_it():
    rules = limited(interval_seconds=0.0001)
    lone = Sent("lone", rules, seconds=0)
    world = begin(*many(20, rules, key="k"), later=[(10, lone)])
    world.workers[1].link.slow_until = READY + 2
    assert waited(world.finish(), lone) < 10.05


@pytest.mark.parametrize(("outcome", "most"), [(Failed("It raised."), 5), (TryLater("Down."), 15)])
def test_calls_that_always_fail_end_under_a_breaker(outcome, most):
    rules = tool("t", "read", retry=RetryRule(5, 0.1, 1), limits=(BreakerRule("t", 2, 0.5),))
    calls = many(2, rules, outcome=outcome)
    world = play(*calls)
    assert [row(world, each).code for each in calls] == ["retries_exhausted"] * 2
    assert all(5 <= row(world, each).attempts <= most for each in calls)


def test_an_open_breaker_lets_one_probe_through_for_each_cooldown():
    rules = tool("t", "read", limits=(BreakerRule("t", 2, 1),))
    later = [(1, each) for each in many(50, rules, "l", outcome=TryLater("Down."))]
    world = begin(*many(2, rules, outcome=TryLater("Down.")), later=later, workers=3)
    world.clock.run_until(READY + 10.5)
    assert len([each for each in world.promises.attempts if each.began_at > READY + 0.5]) == 10


def test_more_throttled_tenants_than_a_batch_has_buckets_starve_no_other():
    rules = limited(per="tenant", concurrency=1)
    calls = [c for name in "abcdef" for c in many(2, rules, name, tenant=name, seconds=3)]
    world = begin(*calls, batch_buckets=2)
    world.clock.run_until(READY + 1)
    assert sorted(each.sent.id for each in world.promises.attempts) == [f"{t}0" for t in "abcdef"]


def test_a_flooding_tenant_takes_turns_with_a_quiet_one():
    rules = limited(interval_seconds=0.025)
    quiet = many(10, rules, "q", tenant="quiet")
    world = play(*many(150, rules, tenant="loud"), later=[(0.5, each) for each in quiet])
    tenants = [each.sent.tenant for each in world.promises.attempts]
    assert tenants[tenants.index("quiet") :][:21].count("quiet") == 10
