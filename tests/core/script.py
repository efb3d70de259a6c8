"""A run of the simulation with the calls that a test gives it, and no faults but the test's."""

from types import SimpleNamespace

from tests.core.simulation.calls import Sent
from tests.core.simulation.world import World
from toolrail.workers.core.rules import Bounds

READY = 2  # by then the workers own their partitions


def many(count, rules, prefix="c", **fields):
    return [Sent(f"{prefix}{n}", rules, **{"key": f"{prefix}{n}"} | fields) for n in range(count)]


def begin(*calls, later=(), workers=1, steps=None, seed=0, **bounds):
    """The calls are sent at READY. `later` are pairs of the seconds after that, and a call."""
    sends = [(READY - 1 + at, sent) for at, sent in [*((0, sent) for sent in calls), *later]]
    plan = SimpleNamespace(
        seconds=max(at for at, _ in sends),
        sends=sends,
        tools=list(dict.fromkeys(sent.rules for _, sent in sends)),
        workers=workers,
        partitions=1 if workers == 1 else 8,
        bounds=Bounds(**bounds),
        faults=(),
        steps=(),
        ambushes=0,
        sees_deaths=True,
        in_order=(),
    )
    world = World(seed, plan=plan, steps=steps).begin()
    world.clock.run_until(READY - 0.001)
    return world


def play(*calls, **options):
    return begin(*calls, **options).finish()


def row(world, sent):
    return world.db.find(sent.call_hash)


def waited(world, sent):
    """From READY until its first result."""
    return world.promises.answered_at[sent.id] - READY


def working_batches(steps):
    batches = [arguments[1] for _, name, arguments, _ in steps if name == "commit"]
    return [batch for batch in batches if batch.has_work]
