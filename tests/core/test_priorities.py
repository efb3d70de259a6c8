"""Priorities, on the virtual clock."""

import itertools

from tests.core.script import READY, begin, many, play, waited
from tests.core.simulation.calls import Sent, tool
from toolrail.workers.core.rules import LimitRule

LIMITED = tool("enrich", "idempotent", limits=(LimitRule("provider", interval_seconds=0.1),))
PLAIN, OTHER = tool("push", "idempotent"), tool("other", "idempotent")
SMALL = {"calls_in_memory": 40, "page": 5, "lane_window": 5}


def started(world):
    return [attempt.sent for attempt in world.promises.attempts]


def test_an_ordinary_call_passes_low_ones_that_are_paged_out_behind_a_limit():
    urgent = Sent("urgent", LIMITED, "u")
    world = play(*many(150, LIMITED, priority=-1), later=[(3, urgent)], **SMALL)
    assert waited(world, urgent) < 3.3


def test_a_call_lends_its_priority_along_a_lane_that_is_deeper_than_memory():
    backfill = many(100, LIMITED, priority=-1)
    ahead = many(12, LIMITED, "a", key="deep", priority=-1)
    lender = Sent("lender", LIMITED, "deep")
    world = play(*backfill, *ahead, later=[(1, lender)], **SMALL)
    assert waited(world, lender) < 1 + 0.1 * 13 * 2.5
    assert [each for each in started(world) if each.key == "deep"] == [*ahead, lender]


def test_it_lends_through_a_further_key_and_to_another_worker():
    borrower = Sent("borrower", LIMITED, "own", further_keys=("shared",), priority=-1)
    lender = Sent("lender", PLAIN, "shared", priority=1)
    world = play(*many(100, LIMITED), later=[(0.5, borrower), (1, lender)], workers=2)
    assert waited(world, lender) < 2.5


def test_low_calls_get_one_start_in_nine_however_many_tenants_they_have():
    low = [Sent(f"l{n}", PLAIN, f"l{n}", priority=-1, tenant=str(n)) for n in range(30)]
    order = started(play(*low, *many(90, PLAIN), slots=1))
    beside = list(itertools.dropwhile(lambda sent: sent.priority, order))
    assert [n for n, sent in enumerate(beside[:45]) if sent.priority] == [8, 17, 26, 35, 44]


def test_no_priority_starves_beside_two_others():
    calls = [each for n in (-1, 0, 1) for each in many(60, PLAIN, f"p{n}", priority=n)]
    first = [sent.priority for sent in started(play(*calls, slots=1))[:60]]
    assert first.count(1) > 40
    assert min(first.count(0), first.count(-1)) >= 5


def test_starts_of_another_tool_earn_a_low_call_no_turn():
    busy = [(n / 100, sent) for n, sent in enumerate(many(200, OTHER, "o"))]
    urgent = Sent("urgent", LIMITED, "u")
    world = begin(*many(50, LIMITED, priority=-1), later=[*busy, (1.9, urgent)])
    world.clock.run_until(READY + 2.2)
    assert urgent.id in world.promises.answered_at
