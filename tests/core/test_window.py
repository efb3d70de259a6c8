"""Lanes that do not fit in memory. The simulation checks the bound, and that no core is busy."""

from tests.core.model import decisions
from tests.core.script import READY, begin, many, play, row, waited
from tests.core.simulation.calls import Sent, tool
from toolrail.workers.core.call import lane_of
from toolrail.workers.core.outcomes import TryLater
from toolrail.workers.core.rules import LimitRule

PUSH, LOOK = tool("push", "idempotent"), tool("look", "read")
TINY = {"calls_in_memory": 16, "page": 2, "lane_window": 3}


def test_a_paged_out_lane_moves_when_its_first_call_expires():
    first = Sent("first", PUSH, "k", outcome=TryLater("Later.", 7200), deadline=READY + 5)
    second = Sent("second", PUSH, "k")
    crowd = [(1, each) for each in many(40, PUSH, outcome=TryLater("Later.", 3600))]
    world = begin(first, second, later=crowd, **TINY)
    world.clock.run_until(READY + 4.9)
    assert lane_of("k", b"") not in world.workers[1].core._window.lanes
    world.clock.run_until(READY + 6)
    assert (row(world, first).code, row(world, second).result.status) == ("expired", "ok")


def test_lanes_come_back_while_more_calls_run_than_memory_should_hold():
    slow = many(40, tool("slow", "read"), "s", seconds=4)
    quick = many(12, tool("quick", "read", limits=(LimitRule("one", concurrency=1),)))
    world = play(*slow, later=[(1.5, each) for each in quick], **TINY)
    assert max(waited(world, each) for each in quick) < min(waited(world, each) for each in slow)


def test_paused_lanes_with_many_reads_are_not_read_over_and_over():
    calls = [Sent(f"c{n}", LOOK, f"k{n % 8}") for n in range(128)]
    world = begin(*calls, **TINY)
    world.step(decisions.pause, "look")
    world.clock.run_until(READY + 5)
    assert not world.promises.attempts
    world.step(decisions.resume, "look")
    assert len(world.finish().promises.attempts) == len(calls)


def test_a_backlog_far_larger_than_memory_runs_in_order():
    calls = [Sent(f"c{n}", LOOK if n % 3 else PUSH, f"k{n * n % 61}", "busy") for n in range(300)]
    world = play(*calls, slots=2, **TINY)
    assert len(world.promises.answered_at) == len(calls)
