"""One order for the calls that a restore reads back from Kafka, a partition at a time."""

import contextlib
import math
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from ..infra.ledger import Db, Ledger
from .core.protocol import Arrival

TICK_SECONDS = 0.000002  # the least that the ledger's times are sure to tell apart


class RestoredOrder:
    """They go by the time when Kafka took them, but each behind the calls in its `after`."""

    def __init__(self, first_position: int) -> None:
        self._first_position = first_position
        self._after: dict[bytes, Sequence[bytes]] = {}
        self._latest: dict[int, float] = {}  # by partition, whose order outweighs the clock
        self._crosses_partitions = False

    async def adopt_followers(self, ledger: Ledger, db: Db, toolset: str) -> None:
        """Those in the backup may follow calls that are read back, so they get new places too."""
        if found := await db.fetch(ledger.sql.wake_all_followers, toolset):
            self._after |= {row["call_hash"]: row["after"] for row in found}
            self._crosses_partitions = True
            await db.execute(ledger.sql.place_all_followers, toolset, len(found))

    def add(self, arrival: Arrival, partition: int, sent_at: float) -> None:
        """Give it its time, and take its `after`, so that it joins its lanes at once."""
        arrival.sent_at = self._latest[partition] = max(sent_at, self._latest.get(partition, 0))
        self._crosses_partitions |= bool(arrival.after or arrival.call.further_keys)
        if arrival.after:
            self._after.setdefault(arrival.call.call_hash, arrival.after)
        arrival.after = ()

    async def store(self, ledger: Ledger, db: Db, toolset: str) -> None:
        if not self._crosses_partitions:
            return
        sql, named = ledger.sql, {each for after in self._after.values() for each in after}
        found = await db.fetch(sql.admission_times, [*named, *self._after])
        times = {row[0]: row[1] for row in found}
        later = _delayed(self._after, times)
        await db.execute(sql.backdate, list(later), list(later.values()))
        await db.execute(sql.order_by_admission, toolset, self._first_position)


def _delayed(after: dict[bytes, Sequence[bytes]], times: dict[bytes, float]) -> dict[bytes, float]:
    """New times for the calls that came before one that they follow. A circle keeps its times."""
    later, order = dict[bytes, float](), TopologicalSorter(after)
    with contextlib.suppress(CycleError):
        order.prepare()
    while ready := order.get_ready():
        for each in ready:
            latest = max((times.get(earlier, 0) for earlier in after.get(each, ())), default=0)
            if times.get(each, math.inf) <= latest:
                times[each] = later[each] = latest + TICK_SECONDS
        order.done(*ready)
    return later
