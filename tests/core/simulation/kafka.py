"""The calls topic, and a consumer group whose members hear of a rebalance at different times."""


class Kafka:
    def __init__(self, world, partitions):
        self._world = world
        self.logs = [[] for _ in range(partitions)]
        self.members = []
        self._owners = [None] * partitions
        self._generation = 0

    def append(self, sent):
        self.logs[sent.home(len(self.logs))].append(sent)
        for member in self.members:
            member.intake.fetch_soon()

    def join(self, worker):
        if worker not in self.members:
            self.members.append(worker)
            self.rebalance(moving=1 / len(self.members))

    def remove(self, worker):
        if worker in self.members:
            self.members.remove(worker)
            self.rebalance(moving=0)

    def assignment(self, worker):
        return [number for number, owner in enumerate(self._owners) if owner is worker]

    def rebalance(self, moving):
        random = self._world.random
        self._generation += 1
        for number, owner in enumerate(self._owners):
            if owner not in self.members or random.random() < moving:
                self._owners[number] = random.choice(self.members or [None])
        for member in self.members:
            member.after(random.choice([0.01, 0.05, 0.5]), self._tell, member, self._generation)

    def _tell(self, member, generation):
        if generation == self._generation:
            member.intake.assign(self.assignment(member))
