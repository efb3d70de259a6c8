"""A worker's way to the ledger, on which a statement or its answer can be lost or held up."""

import copy
import io
import pickle

from toolrail.workers.core.ready import ReadyQueue


class Link:
    def __init__(self, worker):
        self._worker, self._world = worker, worker.world
        self.cut_until = self.slow_until = 0
        self.mishaps = []  # for the next statements that store something

    @property
    def is_cut(self):
        return self._world.clock.now < self.cut_until

    @property
    def is_slow(self):
        return self._world.clock.now < self.slow_until

    def ask(self, step, *arguments, then, or_else, stores=True):
        """Take a step in the ledger. Then call `then` with its answer, or else `or_else`."""
        world, worker = self._world, self._worker
        one_way = world.random.uniform(0.0005, 0.15 if self.is_slow else 0.003)
        mishap = self.mishaps.pop() if self.mishaps and stores else None
        mishap = "lost" if self.is_cut else mishap
        if not mishap:
            answer = lambda: worker.after(one_way, then, world.step(step, *arguments))  # noqa: E731
            return world.clock.after(one_way, answer)
        world.note(worker, f"has a {step.__name__} that is", mishap, counts_as=mishap)
        worker.after(one_way * 2, or_else)
        if mishap != "lost":
            delay = one_way if mishap == "unheard" else world.random.choice([0.01, 0.06, 0.15, 1])
            world.clock.after(delay, world.step, step, *snapshot(arguments))


class _Copier(pickle.Pickler):
    def reducer_override(self, value):
        return (copy.copy, (None,)) if isinstance(value, ReadyQueue) else NotImplemented


def snapshot(value):
    """A copy that is not changed by what the core does next, as bytes on a wire are not."""
    buffer = io.BytesIO()
    _Copier(buffer).dump(value)
    return pickle.loads(buffer.getvalue())
