"""A call that ends its process delays its neighbours by seconds."""

import pytest

from tests.core.script import many, play, row, waited
from tests.core.simulation.calls import Sent, tool

WORK, OTHER = tool("work", "idempotent"), tool("other", "read")


@pytest.mark.parametrize("place", [0, 50, 100])
def test_the_cause_of_crashes_is_found_and_the_rest_run_together(place):
    lethal, neighbours = Sent("lethal", WORK, "k", "lethal"), many(100, WORK, seconds=2)
    others = list(enumerate(many(20, OTHER, "o")))
    world = play(*neighbours[:place], lethal, *neighbours[place:], later=others)
    assert row(world, lethal).code == "worker_crashed"
    assert row(world, lethal).crashes <= 4
    assert {row(world, each).result.status for each in neighbours} == {"ok"}
    assert max(waited(world, each) for each in neighbours) < 20
    assert max(waited(world, each) - at for at, each in others) < 5
