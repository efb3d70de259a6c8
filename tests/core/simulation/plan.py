"""What a seed stands for. Each leaves out much, so that the rest comes often and undisturbed."""

from dataclasses import replace

from toolrail.workers.core.rules import Bounds

from ..model.tables import TIMEOUT_SECONDS
from .calls import TOOLS, Sent
from .faults import FAULTS
from .operator import STEPS

TEMPERS = ("flaky", "broken", "busy", "refusing", "forbidden", "invalid", "misplaced")
ODDITIES = ("deadline", "slow", "large", "keyless", "misrouted", "resent", "repeated")


class Plan:
    def __init__(self, random):
        self._random = random
        self.seconds = random.uniform(2, 6)  # until the last call is sent
        self.workers, self.partitions = random.choice([1, 2, 2, 3, 3]), random.randint(1, 4)
        self.faults, self.steps = self._some(FAULTS), self._some(STEPS)
        self.ambushes = random.choice([0, 2])  # of workers that have just begun a long attempt
        self.sees_deaths = random.random() < 0.7  # the workers share a folder for their lock files
        self.bounds = self._bounds()
        self.tools = self._some(TOOLS) or TOOLS
        self.tempers, self.oddities = self._some(TEMPERS), self._some(ODDITIES)
        self.keys = random.choice([1, 3, 10, 30, 60])
        self.sends = self._sends(random.choice([15, 40, 100]))  # times and calls

    def __str__(self):
        shown = {name: value for name, value in vars(self).items() if name[0] != "_"}
        shown |= {"tools": [rules.name for rules in self.tools], "sends": len(self.sends)}
        return "\n".join(f"{name}: {value}" for name, value in shown.items())

    def moment(self):
        """For a fault or an operator's step: just before a call comes, soon after, or later."""
        random = self._random
        offset = random.choice([-0.01, random.expovariate(20), random.expovariate(2), 2])
        return max(0, min(random.choice(self.sends)[0] + offset, self.seconds + 2))

    def _some(self, choices):
        share = self._random.choice([0.2, 0.5, 0.9])
        return [each for each in choices if self._random.random() < share]

    def _bounds(self):
        random, usual = self._random, Bounds(deploy_wait_seconds=1.5)
        if random.random() < 0.2:
            return usual
        page = random.randint(2, 5)
        return usual._replace(
            slots=random.choice([1, 1, 3, 50]),
            connections=random.choice([2, 20]),
            calls_in_memory=page * random.choice([3, 4, 8]),
            lane_window=random.randint(2, 5),
            page=page,
            batch_claims=random.choice([2, 1000]),
            batch_bytes=random.choice([2, 200, usual.batch_bytes]),
            batch_buckets=random.choice([1, 100]),
            running_bytes=random.choice([1, usual.running_bytes]),
        )

    def _sends(self, count):
        random, sends = self._random, []
        bursts = [random.uniform(0, self.seconds) for _ in range(random.choice([1, 2, 4, count]))]
        for number in range(count):
            at = random.choice(bursts)
            sent = self._call(f"c{number}", at)
            sends.append((at, sent))
            later = at + random.choice([0, 0.01, 0.3, 2])
            if self._is("resent"):
                sends.append((later, sent))
            elif self._is("repeated") and sent.effect != "read":
                sent.model_turn = "first"
                sends.append((later, replace(sent, id=f"r{number}", model_turn="2", repeats=sent)))
        for _, sent in random.sample(sends, self.ambushes):
            sent.seconds = TIMEOUT_SECONDS
        if random.random() < 0.15:
            random.choice(sends)[1].temper = "lethal"
        return sends

    def _call(self, id, at):
        random = self._random
        key = None if self._is("keyless") else f"k{random.randrange(self.keys)}"
        sent = Sent(id, random.choice(self.tools), key, tenant=random.choice([None, "a", "b"]))
        sent.seconds = random.choice([0, 0.003, 0.02, 0.1])
        if self.tempers and random.random() < 0.25:
            sent.temper = random.choice(self.tempers)
        elif self._is("slow", 0.1):
            sent.seconds = random.choice([0.6, 1.5, TIMEOUT_SECONDS])
        if self._is("deadline"):
            sent.deadline = 1 + at + random.uniform(-0.1, 2)
        if self._is("large"):
            sent.padding = random.choice([3000, 20_000])
        if self._is("misrouted"):
            sent.partition = random.randrange(self.partitions)
        return sent

    def _is(self, oddity, share=0.15):
        return oddity in self.oddities and self._random.random() < share
