"""What calls with several keys cost, on the virtual clock. The simulation checks their order."""

import pytest

from tests.core.script import READY, begin, many, play, row, waited, working_batches
from tests.core.simulation.calls import Sent, tool
from toolrail.workers.core.outcomes import TryLater
from toolrail.workers.core.rules import LimitRule

PUSH = tool("push", "idempotent")
TINY = {"calls_in_memory": 16, "page": 2, "lane_window": 3}


def claims_in(steps):
    batches = working_batches(steps)
    arrivals = [each for batch in batches for each in batch.arrivals if each.claim_from is not None]
    return len(arrivals) + sum(len(batch.claims) for batch in batches)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("bounds", [{}, TINY])
def test_a_queue_on_a_further_key_costs_each_call_a_few_claims(workers, bounds):
    steps, calls = [], many(150, PUSH, further_keys=("house",))
    play(*calls, steps=steps, workers=workers, **bounds)
    assert claims_in(steps) <= 3 * len(calls)


def test_the_batch_that_ends_a_call_starts_the_one_that_it_blocked():
    steps, calls = [], many(20, PUSH, further_keys=("house",))
    play(*calls, steps=steps)
    ends = [batch for batch in working_batches(steps) if batch.transitions]
    assert [len(batch.claims) for batch in ends] == [1] * 19 + [0]


def test_a_stuck_further_key_with_a_flood_behind_it_holds_up_no_other():
    stuck = Sent("stuck", PUSH, "house", outcome=TryLater("Later.", 3600))
    flood = many(100, PUSH, further_keys=("house",))
    others = many(10, PUSH, "o", further_keys=("shop",))
    steps = []
    world = begin(stuck, *flood, later=[(1, each) for each in others], steps=steps, **TINY)
    world.clock.run_until(READY + 3)
    assert set(world.promises.answered_at) == {each.id for each in others}
    steps.clear()
    world.clock.run_until(READY + 10)
    assert not working_batches(steps)


def test_a_call_draws_on_its_limit_only_at_the_front_of_all_its_lanes():
    pay = tool("pay", "idempotent", limits=(LimitRule("provider", interval_seconds=0.02),))
    stuck = Sent("stuck", PUSH, "house", outcome=TryLater("Later.", 3600))
    blocked, free = many(50, pay, "b", further_keys=("house",)), many(50, pay, "f")
    mixed = [each for pair in zip(blocked, free, strict=True) for each in pair]
    world = begin(stuck, *mixed)
    world.clock.run_until(READY + 5)
    assert max(waited(world, each) for each in free) < 50 * 0.02 * 1.2


def test_a_chain_of_followers_is_placed_by_one_batch():
    steps, first = [], Sent("first", PUSH, "k")
    chain = [Sent("c0", PUSH, "k", after=(first.call_hash,))]
    for n in range(1, 50):
        chain.append(Sent(f"c{n}", PUSH, "k", after=(chain[-1].call_hash,)))
    world = play(*chain, later=[(0.3, first)], steps=steps)
    assert [len(r.joined) for _, name, _, r in steps if name == "commit" and r.joined] == [50]
    positions = [row(world, each).position for each in (first, *chain)]
    assert positions == sorted(positions)
