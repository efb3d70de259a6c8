"""What can happen to a worker."""

LONGEST_SECONDS = 3.5  # longer than a lease, and shorter than a lost attempt's key waits


def _until(worker):
    world = worker.world
    return world.clock.now + world.random.choice([0.1, 1, LONGEST_SECONDS])


def lose(worker):
    worker.link.mishaps.append("lost")


def leave_unheard(worker):
    worker.link.mishaps.append("unheard")


def strand(worker):
    """The statement is applied late, and the next may be lost meanwhile."""
    worker.link.mishaps += ["lost"] * worker.world.random.randrange(2) + ["late"]


def kill(worker):
    worker.kill()


def drain(worker):
    worker.after(0, worker.drain)


def freeze(worker):
    if worker.frozen_until + 0.01 < worker.world.clock.now:
        worker.frozen_until = _until(worker)


def cut_off(worker):
    worker.link.cut_until = _until(worker)


def slow_down(worker):
    worker.link.slow_until = _until(worker)


def silence(worker):
    worker.lease.stalled_until = _until(worker)


def rebalance(worker):
    worker.world.kafka.rebalance(moving=0.7)


def ambush(worker):
    """Let it lose its lease under the attempt that it has just begun."""
    world = worker.world
    owner, name = world.random.choice([(worker.link, "cut_until"), (worker.lease, "stalled_until")])
    setattr(owner, name, world.clock.now + LONGEST_SECONDS)


_ALL = lose, leave_unheard, strand, kill, drain, freeze, cut_off, slow_down, silence, rebalance
FAULTS = {fault.__name__: fault for fault in _ALL}
