"""What a seed stands for. Each leaves out much, so that the rest comes often and undisturbed."""

from collections import defaultdict
from dataclasses import replace

from toolrail.workers.core.rules import Bounds

from ..model.tables import TIMEOUT_SECONDS
from .calls import CHECKOUT, CIRCLE, NEVER_SENT, TOOLS, Sent, Word
from .faults import FAULTS
from .operator import STEPS

TEMPERS = ("flaky", "broken", "busy", "refusing", "forbidden", "invalid", "misplaced")
ODDITIES = ("deadline", "slow", "large", "keyless", "misrouted", "resent", "repeated")
TEMPERS += ("deferring", "dropping")
ODDITIES += ("dangling", "delayed", "ranked", "reporting", "withdrawn", "workflow")
CACHED_AND_WRITES = [rules for rules in TOOLS if rules.name in ("recall", "push", "book")]


class Plan:
    def __init__(self, random):
        self._random = random
        self.seconds = random.uniform(2, 6)  # until the last call is sent
        self.workers, self.partitions = random.choice([1, 2, 2, 3, 3]), random.randint(1, 4)
        self.faults, self.steps = self._some(FAULTS), self._some(STEPS)
        self.ambushes = random.choice([0, 2])  # of workers that have just begun a long attempt
        self.sees_deaths = random.random() < 0.7  # the workers share a folder for their lock files
        self.bounds = self._bounds()
        self.tools = (random.random() < 0.9 and self._some(TOOLS)) or CACHED_AND_WRITES
        self.tempers, self.oddities = self._some(TEMPERS), self._some(ODDITIES)
        self.keys = random.choice([1, 3, 10, 30, 60])
        self.joint_share = random.choice([0, 0.1, 0.3, 0.9])  # of calls with several keys
        if self.tools is CACHED_AND_WRITES and random.random() < 0.6:  # so that reads find it stale
            self.keys, self.joint_share, self.workers, self.partitions = 4, 0.3, 3, 4
            self.tempers = self.oddities = self.faults = self.steps = []
        self.in_order = []  # the calls of the one sender that keeps an order on all keys
        self.sends = self._sends(random.choice([15, 40, 100]))  # times and calls

    def __str__(self):
        shown = {name: value for name, value in vars(self).items() if name[0] != "_"}
        shown |= {"tools": [rules.name for rules in self.tools], "sends": len(self.sends)}
        shown["in_order"] = len(self.in_order)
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
            if self._is("workflow", 0.1):
                self._make_workflow(sent)
            sends.append((at, sent))
            later = at + random.choice([0, 0.01, 0.3, 2])
            if self._is("resent"):
                sends.append((later, sent))
            elif self._is("repeated") and sent.effect not in ("read", "workflow"):
                sent.model_turn = "first"
                sends.append((later, replace(sent, id=f"r{number}", model_turn="2", repeats=sent)))
        for _, sent in random.sample(sends, self.ambushes):
            sent.seconds = TIMEOUT_SECONDS
        if random.random() < 0.15:
            random.choice(sends)[1].temper = "lethal"
        sends = self._ordered(sends) if self.joint_share else sends
        withdrawn = [(at, Word(sent)) for at, sent in sends if self._is_withdrawn(sent)]
        return sends + [(at + random.choice([0, 0.01, 0.3]), word) for at, word in withdrawn]

    def _ordered(self, sends):
        """One sender names what its calls must follow. Each partition has its own delay."""
        random, latest = self._random, defaultdict(dict)
        share = random.choice([0, 0.5, 1])
        for sent in dict.fromkeys(sent for _, sent in sorted(sends, key=lambda each: each[0])):
            if random.random() < share and not sent.not_before:
                self.in_order.append(sent)
                home = sent.home(self.partitions)
                earlier = [each for key in sent.keys for each in latest[key].items()]
                sent.after = tuple(each.call_hash for n, each in earlier if n != home or each.after)
                for key in sent.keys:
                    latest[key][home] = sent
            if self._is("dangling", 0.03):
                sent.after += (NEVER_SENT,)
        if self._is("dangling", 0.3):
            one, other = (Sent(id, random.choice(self.tools), id) for id in CIRCLE)
            one.after, other.after = (other.call_hash,), (one.call_hash,)
            sends += [(random.choice(sends)[0], sent) for sent in (one, other)]
        lags = [random.choice([0, 0, 0.02, 0.4]) for _ in range(self.partitions)]
        return [(at + lags[sent.home(self.partitions)], sent) for at, sent in sends]

    def _call(self, id, at):
        random = self._random
        key = None if self._is("keyless") else f"k{random.randrange(self.keys)}"
        sent = Sent(id, random.choice(self.tools), key, tenant=random.choice([None, "a", "b"]))
        if key and random.random() < self.joint_share:
            others = (f"k{random.randrange(self.keys)}" for _ in range(random.choice([1, 1, 3])))
            sent.further_keys = tuple(dict.fromkeys(each for each in others if each != key))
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
        if self._is("delayed"):
            sent.not_before = 1 + at + random.choice([-1, 0.01, 0.5, 2])
        if self._is("ranked", 0.5):
            sent.priority = random.choice([-1, -1, 1])
        if self._is("reporting", 0.3):
            sent.reports, sent.seconds = True, random.choice([sent.seconds, 1.2])
        return sent

    def _make_workflow(self, sent):
        def step(name):
            each = self._call(f"{sent.id}/{name}", 0)
            keys = self._random.sample(sent.keys, self._random.randint(0, len(sent.keys)))
            key, *further = (keys if sent.keys else each.keys) or [None]
            own = {"key": key, "further_keys": tuple(further), "deadline": None, "not_before": None}
            return replace(each, **own, tenant=sent.tenant, parent=sent)

        sent.rules, sent.temper = CHECKOUT, "fine"
        sent.steps = [(step(n), step(f"undo-{n}")) for n in range(self._random.randint(1, 3))]

    def _is_withdrawn(self, sent):
        return self._is("withdrawn") or (sent.reports and self._random.random() < 0.4)

    def _is(self, oddity, share=0.15):
        return oddity in self.oddities and self._random.random() < share
