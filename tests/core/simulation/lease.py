"""A worker's heartbeat and its judgement of the others, as store/lease.py has them."""

from ..model import leases
from ..model.leases import LEASE_SECONDS

RENEW_SECONDS, SILENCE_SECONDS, GRACE_SECONDS = 0.25, 0.8, 0.5


class Lease:
    def __init__(self, worker):
        self._worker, self._world = worker, worker.world
        self._generation, self._renewed_at = 0, -LEASE_SECONDS
        self.stalled_until = 0  # only the lease's own connection, while batches get through

    @property
    def generation(self):
        is_held = self._world.clock.now < self._renewed_at + LEASE_SECONDS
        return self._generation if is_held else None

    @property
    def is_heard(self):
        return self._world.clock.now < self._renewed_at + SILENCE_SECONDS

    def renew(self):
        world, worker = self._world, self._worker
        if worker.link.is_cut or world.clock.now < self.stalled_until:
            return
        self._generation += self.generation is None
        self._renewed_at = world.clock.now
        world.step(leases.renew_lease, worker.id)
        for id, lease in list(world.db.workers.items()):
            other, unheard = world.workers[id], world.db.now - lease.renewed_at
            if not lease.silent and (unheard >= SILENCE_SECONDS or self._has_died(id)):
                world.step(leases.declare_silent, id)
                world.kafka.remove(other)
            if unheard >= LEASE_SECONDS + GRACE_SECONDS or self._has_died(id):
                world.step(leases.revoke_lease, id)
                other.revoked_at = world.clock.now
        for lost in list(world.db.lost_attempts):
            if self._has_died(lost.worker):
                world.step(leases.end_lost_attempts, lost.worker)

    def _has_died(self, id):
        return self._world.plan.sees_deaths and not self._world.workers[id].is_alive
