"""How a fleet behaves when workers come and go, and under limits."""

import asyncio
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict

from .report import summed_up
from .rig import Rig, in_turns
from .toolset import LIMITS

KEYS, TOOL_MS = 48, 100
BUSY_MS = 1000  # of the calls that a death interrupts, which run again before their keys go on
# The signal, and whether the other worker shares its machine, and so can be sure of its death.
DEATHS = {
    "killed": (signal.SIGKILL, True),
    "killed on another machine": (signal.SIGKILL, False),
    "frozen": (signal.SIGSTOP, True),
}
LIMIT_SECONDS, LIMIT_WORKERS = 15, 4
LIMITED_TOOL_MS = [("slow_rate", 0), ("fast_rate", 0), ("few_at_once", 50), ("few_at_once", 250)]


async def longest_pause(client, event):
    """Keep every key busy through the event. Gives the longest that one waited for a result."""
    longest, over = 0, False

    async def keep_busy(key):
        nonlocal longest
        while not over:
            began = time.monotonic()
            assert (await client.call("sleep", {"key": key, "ms": TOOL_MS})).status == "ok"
            longest = max(longest, time.monotonic() - began)

    async with asyncio.TaskGroup() as tasks:
        for key in range(KEYS):
            tasks.create_task(keep_busy(key))
        await asyncio.sleep(1)
        await event()
        await asyncio.sleep(2)
        over = True
    return longest


async def recovery(stack):
    async with Rig(stack) as rig:
        first, second = await rig.fleet(2)

        async def drain():
            first.terminate()
            await first.wait()

        async def kill():
            second.kill()

        async with rig.client() as client:
            for name, event in (("joins", rig.worker), ("drains", drain), ("is killed", kill)):
                seconds = await longest_pause(client, event)
                print(f"a worker {name}: the slowest {TOOL_MS} ms call took {seconds:.1f} s")


async def seconds_to_move(rig, number, env):
    """For each kind of key, from a worker's end until a new write has run on every such key.

    Unless the death is certain, a key with a write running waits out its time-out, and more.
    """
    lost, _ = await asyncio.gather(rig.worker(env=env), rig.worker())
    await rig.shared_by(2)
    kinds = {
        "idle": None,
        "with a read running": "timed_read",
        "with a write running": "timed_write",
    }
    keys = {kind: range(n * KEYS, (n + 1) * KEYS) for n, kind in enumerate(kinds)}

    def calls(tool, kind, ms):
        return [{"tool": tool, "arguments": {"key": key, "n": 0, "ms": ms}} for key in keys[kind]]

    async def moved(kind):
        results = await client.call_many(calls("timed_write", kind, 0))
        assert {result.status for result in results} == {"ok"}
        return kind, time.monotonic() - began

    async with rig.client() as client:
        running = "SELECT count(*) FROM {schema}.calls WHERE state = 'running'"
        await client.call_many(calls("timed_write", "idle", 0))
        busy = [call for kind, tool in kinds.items() if tool for call in calls(tool, kind, BUSY_MS)]
        await client.submit_many(busy)
        async with asyncio.timeout(BUSY_MS / 1000):
            while await rig.sql(running) < len(busy):
                await asyncio.sleep(0.01)
        lost.send_signal(number)
        began = time.monotonic()
        try:
            return dict(await asyncio.gather(*map(moved, kinds)))
        finally:
            if lost.returncode is None:
                lost.kill()


async def takeover(stack, plan):
    taken = defaultdict(lambda: defaultdict(list))
    cases = [(death, checkout) for death in DEATHS for checkout in plan.checkouts]
    for death, checkout in in_turns(cases, plan.rounds):
        number, is_near = DEATHS[death]
        with tempfile.TemporaryDirectory() as elsewhere:
            async with Rig(stack, checkout) as rig:
                moved = await seconds_to_move(rig, number, {} if is_near else {"TMPDIR": elsewhere})
        for kind, seconds in moved.items():
            print(f"{checkout.name}: {death}, {kind} {seconds:.1f} s", file=sys.stderr)
            taken[death, checkout][kind].append(seconds)
    print(f"A key with a call running includes up to {BUSY_MS} ms to run that again.")
    for (death, checkout), kinds in taken.items():
        print(f"a worker is {death}, {checkout.name}: its keys move after")
        for kind, rounds in kinds.items():
            print(f"  {kind}: {summed_up(rounds, '.1f', ' s')}")


async def limits(stack):
    for name, ms in LIMITED_TOOL_MS:
        limit = LIMITS[name]
        rate = limit.concurrency / (ms / 1000) if ms else 1 / limit.interval_seconds
        calls = [{"tool": name, "arguments": {"key": n, "ms": ms}} for n in range(int(rate * 60))]
        async with Rig(stack) as rig:
            await rig.fleet(LIMIT_WORKERS)
            async with rig.client() as client:
                pendings = await client.submit_many(calls)
                began = time.monotonic() + 1
                await asyncio.sleep(LIMIT_SECONDS + 2)
                outputs = [p._result.output for p in pendings if p._result]
        ran = [each for each in outputs if 0 <= each[0] - began < LIMIT_SECONDS]
        used = len(ran) / rate / LIMIT_SECONDS
        shares = sorted(Counter(pid for *_, pid in ran).values())
        what = limit.rate or f"{limit.concurrency} at once, {ms} ms each"
        print(f"a limit of {what}: {used:.0%} used; attempts by worker: {shares}")
