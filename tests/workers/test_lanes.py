"""Lanes and the backlog, with no servers, against running each key's calls one by one."""

import itertools
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolrail.tools import Toolset
from toolrail.workers import backlog as backlog_module
from toolrail.workers.backlog import Backlog
from toolrail.workers.cache import Cache
from toolrail.workers.entry import Entry
from toolrail.workers.lanes import Lane
from toolrail.workers.reader import Reader


@dataclass(eq=False)
class Place:
    writes: bool


def may_run(places, max_reads):
    """The model: a write that is first, or else the reads before the first write."""
    reads = list(itertools.takewhile(lambda place: not place.writes, places))
    return reads[:max_reads] or places[:1]


@settings(derandomize=True, max_examples=500)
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


class Simulation:
    """A backlog with a tiny memory, paged from a list, under random arrivals and endings."""

    def __init__(self, seed, clock):
        toolset = Toolset("model")
        for name, effect in (("read", "read"), ("write", "idempotent")):
            schema = {"type": "object"}
            toolset.add(
                name=name, description="", schema=schema, handler=max_of, effect=effect, key=None
            )
        self.random, self.clock = random.Random(seed), clock
        self.backlog = Backlog(Reader(toolset), Cache(), max_reads=4)
        self.stored = {}  # every call, by ident
        self.unfinished = {}  # by key, in order
        self.running = []
        self.value, self.expected, self.seen = {}, {}, {}
        self.most_entries = 0

    def arrive(self):
        seq = len(self.stored) + 1
        key = f"k{self.random.randrange(self.random.choice([2, 60]))}"
        tool = self.random.choice(["read", "write"])
        fields = {
            "ident": seq.to_bytes(16),
            "partition": 0,
            "seq": seq,
            "key": key,
            "tool": tool,
            "effect": "read" if tool == "read" else "idempotent",
            "tenant": self.random.choice("aaab"),
            "principal": None,
            "state": "waiting",
        }
        self.stored[fields["ident"]] = fields
        self.unfinished.setdefault(key, []).append(fields)
        writes = [f["seq"] for f in self.stored.values() if (f["key"], f["tool"]) == (key, "write")]
        self.expected[seq] = max((each for each in writes if each != seq), default=None)
        self.backlog.admit(Entry(**fields), maybe_behind=self.backlog.has_parked)

    def turn(self, slots):
        backlog = self.backlog
        self.clock.now += 0.05
        backlog.wake(self.clock.now)
        for ident in backlog.unpark(self.clock.now, 6):
            backlog.open(self.stored[ident]["key"].encode(), 0)
        for window in list(backlog.hungry):
            calls = self.unfinished[window.name.decode()]
            page = [Entry(**fields) for fields in calls if fields["seq"] > window.last_seq][:2]
            backlog.feed(window, page, more=len(page) == 2)
        for entry in backlog.pick(
            list(backlog.gates.values()), lambda _: len(self.running) < slots
        ):
            entry.state = "running"
            others = [each for each in self.running if each.key == entry.key]
            assert not others or not (entry.writes or others[0].writes)
            assert self.value.get(entry.key) == self.expected[entry.seq]
            self.running.append(entry)
        backlog.trim(self.clock.now)
        self.most_entries = max(self.most_entries, len(backlog.entries))

    def end(self):
        entry = self.running.pop(self.random.randrange(len(self.running)))
        fields = self.stored[entry.ident]
        if self.random.random() < 0.3:
            fields["ready_at"] = self.clock.now + self.random.choice([0, 0.1, 3])
            self.backlog.requeue(entry, entry, fields["ready_at"])
            return
        assert entry.seq not in self.seen
        self.seen[entry.seq] = self.value.get(entry.key)
        if entry.writes:
            self.value[entry.key] = entry.seq
        self.unfinished[entry.key].remove(fields)
        self.backlog.remove(entry.ident)


def max_of(ctx, arguments):
    return max(arguments)


@pytest.mark.parametrize("seed", range(25))
def test_a_paged_backlog_acts_as_if_each_key_ran_one_by_one(seed, monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(backlog_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(backlog_module, "MAX_ENTRIES", 24)
    monkeypatch.setattr(backlog_module, "LANE_WINDOW", 3)
    world = Simulation(seed, clock)
    for step in range(20_000):
        for _ in range(world.random.randrange(6) if step < 150 else 0):
            world.arrive()
        for _ in range(world.random.randint(0, len(world.running))):
            world.end()
        world.turn(slots=world.random.choice([0, 2, 6]))
        if step >= 150 and len(world.seen) == len(world.stored):
            break
    assert world.seen == world.expected
    assert world.most_entries <= 40 < len(world.stored)
    assert not world.backlog.entries
