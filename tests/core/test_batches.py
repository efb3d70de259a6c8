"""What goes into one batch, and what follows when it is in doubt."""

import pytest

from tests.core.script import READY, begin, many, play, row, working_batches
from tests.core.simulation.calls import Sent, tool
from toolrail.workers.core.outcomes import Failed, Returned

PAY = tool("pay", "at_most_once")


def test_a_lone_call_is_admitted_and_claimed_by_one_batch():
    steps = []
    play(Sent("c", PAY, "k"), steps=steps)
    admitting, ending = working_batches(steps)
    assert [each.claim_from for each in admitting.arrivals] == [0]
    assert [each.state for each in ending.transitions] == ["done"]


def test_a_write_makes_way_for_the_next_in_the_batch_that_ends_it():
    steps = []
    play(*many(2, PAY, key="k", seconds=0.1), steps=steps)
    _, between, _ = working_batches(steps)
    assert [each.call.id for each in (*between.transitions, *between.claims)] == ["c0", "c1"]


@pytest.mark.parametrize("mishap", ["lost", "unheard", "late"])
@pytest.mark.parametrize("seconds", [0, 0.1], ids=["admitting", "ending"])
def test_a_batch_in_doubt_strands_no_call_and_repeats_none(mishap, seconds):
    calls = many(3, PAY, key="k", seconds=0.2)
    world = begin(*calls)
    world.clock.run_until(READY - 0.001 + seconds)
    world.workers[1].link.mishaps.append(mishap)
    world.finish()
    assert world.seen[mishap] == 1
    assert [attempt.sent for attempt in world.promises.attempts] == calls
    assert {(row(world, c).result.status, row(world, c).attempts) for c in calls} == {("ok", 1)}


def test_outputs_too_large_for_one_batch_are_stored_in_several():
    steps, calls = [], many(10, tool("make", "idempotent"), outcome=Returned(b"1" * 1000))
    world = begin(*calls, steps=steps, batch_bytes=2500)
    world.workers[1].link.slow_until = READY + 5  # so that many end during one commit
    world.finish()
    sizes = [len(batch.transitions) for batch in working_batches(steps)]
    assert (max(sizes), sum(sizes)) == (3, 10)


def test_the_idempotency_window_opens_with_the_first_attempt_after_an_approval():
    sent = Sent("c", tool("refund", "idempotent"), "k", outcome=Failed("It timed out."))
    world = begin(sent)
    world.clock.run_until(READY + 1.5)
    assert row(world, sent).state == "awaiting"
    world.operate("approve")
    first, *retries = world.finish().promises.attempts
    assert retries
    for attempt in retries:
        assert attempt.call.first_started_at == pytest.approx(first.began_at, abs=0.01)
