"""What becomes of workers that stop renewing their leases.

There are two thresholds. After a short silence a worker loses its partitions, its reads and its
transactions, where epochs and the compare-and-set make a false alarm harmless. Its outside writes
are given up only with the whole lease, since there a false alarm makes an unknown outcome.
"""

import logging

from ...infra.ledger import Db, Ledger
from .liveness import has_died

log = logging.getLogger("toolrail")

MIN_SILENCE_SECONDS, SILENCE_SHARE = 3, 0.3  # the share is of the lease
REVOKE_DELAY_SECONDS = 0.5  # in which a worker that is only cut off stops its own attempts


def silence_seconds(lease_seconds: float) -> float:
    return min(lease_seconds, max(MIN_SILENCE_SECONDS, SILENCE_SHARE * lease_seconds))


async def judge_others(
    ledger: Ledger, db: Db, worker: int, own_toolset: str, steady_seconds: float
) -> list[str]:
    """Give the members that must leave this toolset's consumer group.

    This worker has reached the database for `steady_seconds` without a break. A silence that fell
    in its own outage is no sign of death.
    """
    sql = ledger.sql
    silent, lost = dict[int, float](), dict[int, float]()  # with the silence that it takes
    others = await db.fetch(sql.other_workers, worker)
    for id, toolset, is_silent, lease, unheard in (row for row in others if row["toolset"]):
        is_peer, silence = toolset == own_toolset, silence_seconds(lease)
        if is_peer and has_died(id):
            silent[id] = lost[id] = 0
            continue
        if is_peer and not is_silent and min(unheard, steady_seconds) >= silence:
            silent[id] = silence
        if unheard >= lease + REVOKE_DELAY_SECONDS and steady_seconds >= lease:
            lost[id] = lease + REVOKE_DELAY_SECONDS
    members = await db.fetch(sql.declare_silent, [*silent], [*silent.values()]) if silent else []
    if lost:
        for host, pid, _ in await db.fetch(sql.revoke_leases, [*lost], [*lost.values()]):
            log.warning("the worker with pid %d on %s is lost: its lease has ended", pid, host)
    if dead := [row["id"] for row in others if not row["toolset"] and has_died(row["id"])]:
        await db.execute(sql.end_lost_attempts, dead)
    return [member for (member,) in members if member]
