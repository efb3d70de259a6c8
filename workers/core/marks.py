"""When to tell Kafka how far the ledger has come, so that a restore is noticed.

A worker that has done anything raises its partitions' epochs, and publishes one of them. A ledger
with a lower epoch than a published one has lost commits.
"""

import math

MARK_SECONDS = 0.2  # between the marks of a busy worker. Each costs a send.
QUIET_SECONDS = 0.05  # the first work after a longer pause is marked at once


class Marks:
    def __init__(self) -> None:
        self.is_owed = False
        self._rest_until = self._worked_at = -math.inf

    @property
    def next_at(self) -> float:
        return self._rest_until if self.is_owed else math.inf

    def worked(self, now: float) -> None:
        if now > self._worked_at + QUIET_SECONDS:
            self._rest_until = now
        self.is_owed, self._worked_at = True, now

    def marked(self, now: float) -> None:
        self.is_owed, self._rest_until = False, now + MARK_SECONDS
