"""What the tools act on, and the same calls run one by one."""

import zlib
from collections import defaultdict
from typing import NamedTuple

BESIDE = 1e-9  # between ranks, where positions have no room


class Step(NamedTuple):
    """A call in one of its places. Its attempts there count as one."""

    id: str
    revision: int
    position: int


class Records:
    """A record is the list of its writes. An output stands for all that a call saw."""

    def __init__(self):
        self._writes = defaultdict(list)  # by key

    def output(self, keys, step):
        seen = [[each for each in self._writes[key] if each != step] for key in keys]
        return b"%d" % zlib.crc32(repr(seen).encode())

    def write(self, keys, step):
        for key in keys:
            if step not in self._writes[key]:
                self._writes[key].append(step)

    def last(self, keys):
        return [self._writes[key][-1] for key in keys if self._writes[key]]


class OneByOne:
    """The calls must act as if they ran in the one order of their positions."""

    def __init__(self):
        self.records = Records()
        self.ranks = {}  # by step
        self._keys, self._writes = {}, set()

    def add(self, keys, step, *, writes):
        """A replay that an operator has put back in its first place still acts last."""
        if step not in self.ranks:
            last = (self.ranks[each] + BESIDE for each in self.records.last(keys) if step.revision)
            self.ranks[step], self._keys[step] = max([step.position, *last]), keys
        if writes:
            self._writes.add(step)
            self.records.write(keys, step)

    def outputs(self):
        records, outputs = Records(), {}
        for step in sorted(self.ranks, key=self.ranks.get):
            outputs[step] = records.output(self._keys[step], step)
            if step in self._writes:
                records.write(self._keys[step], step)
        return outputs
