"""Seeds of the simulation. `python -m tests.core` plays more, and traces one."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.core.model.commit import TOO_LATE
from tests.core.planted import BUGS
from tests.core.simulation.faults import FAULTS
from tests.core.simulation.operator import STEPS
from tests.core.simulation.trace import PARTS
from tests.core.simulation.world import World

SEEDS = range(70)


def play_all():
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += World(seed).play().seen
        except Exception as error:
            error.add_note(f"Trace it: python -m tests.core --first {seed} --trace")
            raise
    return seen


def test_the_promises_hold_and_every_call_ends():
    seen = play_all()
    rare = "lost", "unheard", "late", TOO_LATE, "fenced", "revoke_lease"
    assert not [each for each in (*FAULTS, *STEPS, *PARTS, *rare) if not seen[each]]


@pytest.mark.parametrize("plant", BUGS)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    with pytest.raises(AssertionError, match=plant(monkeypatch)):
        play_all()


def test_a_seed_replays_exactly_in_another_process():
    lines = []
    for seed in range(4):
        World(seed, trace=lines.append).play()
    assert len(lines) > 100
    ran = subprocess.run(
        [sys.executable, "-m", "tests.core", "--seeds", "4", "--trace"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert ran.stdout == "\n".join([*lines, "0 of 4 seeds failed\n"])
