"""Prints the seconds that each report takes, without a command's start."""

import asyncio
import json
import statistics
import time
from datetime import UTC, datetime, timedelta

from toolrail.ops import Admin

REPEATS, ENOUGH_SECONDS = 9, 2


async def median_seconds(report):
    taken = []
    while len(taken) < REPEATS and sum(taken) < ENOUGH_SECONDS:
        began = time.perf_counter()
        await report()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken)


async def main():
    async with Admin() as admin:

        async def overview(hours):
            """What the console asks for."""
            await admin.activity(since=datetime.now(UTC) - timedelta(hours=hours))
            await admin.dead_letter_summary()
            await admin.status()

        (old,) = await admin.calls(until=datetime.now(UTC) - timedelta(hours=12), limit=1)
        reports = {
            "status": admin.status,
            "calls list": admin.calls,
            "calls list, a late page": lambda: admin.calls(after=old.cursor),
            "calls list --state dead": lambda: admin.calls(state="dead"),
            "calls list --tool": lambda: admin.calls(tool="timed_write"),
            "calls list --key": lambda: admin.calls(key="k:7"),
            "calls list --principal, with no match": lambda: admin.calls(principal="nobody"),
            "stats": admin.stats,
            "the overview of an hour": lambda: overview(1),
            "the overview of a day": lambda: overview(24),
        }
        print(json.dumps({name: await median_seconds(each) for name, each in reports.items()}))


if __name__ == "__main__":
    asyncio.run(main())
