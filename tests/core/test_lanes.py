"""A lane, against the plain rule for what may run."""

import itertools
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.workers.core.lanes import Lane


@dataclass(eq=False)
class Place:
    writes: bool


def may_run(places, max_reads):
    """The model: a write that is first, or else the reads before the first write."""
    reads = list(itertools.takewhile(lambda place: not place.writes, places))
    return reads[:max_reads] or places[:1]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.booleans() | st.integers(0, 30), max_size=80), st.integers(1, 5))
def test_the_front_of_a_lane_is_all_that_may_run(steps, max_reads):
    lane, places, announced = Lane(max_reads), [], []
    for step in steps:
        if isinstance(step, bool):
            places.append(Place(writes=step))
            announced += lane.join(places[-1])
        elif places:
            announced += lane.leave(places.pop(step % len(places)))
        assert lane.front == may_run(places, max_reads)
        assert [place for place in announced if place in places] == lane.front
