"""Taking partitions and reading them, as store/partitions.py and intake/consumer.py do."""

from toolrail.workers.core.protocol import Fetch, Partition

from ..model.leases import take_partitions


class Intake:
    def __init__(self, worker):
        self._worker, self._world = worker, worker.world
        self.owned = {}
        self._assigned = []
        self._offsets, self._backlog_ends = {}, {}
        self._was_fenced = self._is_taking = self._will_fetch = False

    def assign(self, numbers):
        self._world.note(self._worker, "is assigned", numbers)
        self._assigned, self._was_fenced = numbers, False
        self._keep({n: each for n, each in self.owned.items() if n in numbers})

    def give_up(self, *, fenced):
        self._was_fenced |= fenced
        self._keep({})

    def fetch_soon(self):
        if not self._will_fetch:
            self._will_fetch = True
            self._worker.after(self._world.random.uniform(0, 0.01), self._fetch)

    def _keep(self, owned):
        self.owned = owned
        self._worker.core.on_partitions(owned)
        self._worker.wake()
        self.fetch_soon()
        if not self._is_taking:
            self._take()

    def _take(self):
        worker, kafka = self._worker, self._world.kafka
        missing = [number for number in self._assigned if number not in self.owned]
        self._is_taking = bool(missing)
        if missing and self._was_fenced and self._assigned != kafka.assignment(worker):
            worker.after(0.2, self._take)
        elif missing:
            self._was_fenced = False
            failed = lambda: worker.after(0.1, self._take)  # noqa: E731
            worker.link.ask(take_partitions, worker.id, missing, then=self._taken, or_else=failed)

    def _taken(self, rows):
        now, routing = self._world.clock.now, len(self._world.kafka.logs)
        taken = {
            n: Partition(number=n, epoch=epoch, routing=routing, taken_at=now, next_offset=offset)
            for n, epoch, offset in rows
            if n in self._assigned
        }
        for number, partition in taken.items():
            self._backlog_ends[partition] = len(self._world.kafka.logs[number])
            partition.has_backlog = True
        self._is_taking = False
        self._keep(self.owned | taken)

    def _fetch(self):
        world, self._will_fetch = self._world, False
        for number, partition in self.owned.items():
            offset = self._offsets.get(partition, partition.next_offset or 0)
            if records := world.kafka.logs[number][offset : offset + world.random.choice([2, 20])]:
                arrivals = [sent.arrival(number, world.clock.now) for sent in records]
                self._offsets[partition] = offset + len(records)
                self._worker.core.on_fetch(Fetch(partition, arrivals, offset + len(records)))
                self._worker.wake()
                self.fetch_soon()
            partition.has_backlog = offset + len(records) < self._backlog_ends[partition]
