"""A seeded mix of calls, sent as users send them."""

import asyncio
import contextlib
import json
import time
from random import Random

from aiokafka.errors import KafkaError

from tests.chaos import bank
from toolrail.contracts.keys import partition_for
from toolrail.producers import StillPending, ToolrailError

OUTSIDE = {"push": 14, "push_in_thread": 6, "charge": 6, "charge_in_thread": 9}
TOOLS = OUTSIDE | {"count": 40, "add": 15, "limited": 5}
OPERATED_TOOLS = TOOLS | {"add_if_approved": 1, "add_or_hold": 4}
FAULTS = {"": 88, "busy": 5, "raise": 5, "refuse": 2}
BATCH, MAX_BATCH = 25, 500
PARTITIONS = 12
GAP_SECONDS = 0.01  # between calls that are sent singly, so that most batches have one
LONG_MS = 6000  # three leases, so that the key has a new owner well before the write ends
LONG_SHARE = 0.003  # of the outside writes, so that one or two are running at any time
TRANSFER_SHARE = 0.15  # of the other calls, on top of them
LONG_KEYS = 32  # enough that each of four workers is likely to get every kind


def make_calls(random, count, tools):
    """Most keys are cool and a few are hot. Those that begin with "astray" are sent wrongly."""
    calls = []
    for number in range(count):
        family, size = random.choices([("hot", 8), ("cool", 300), ("astray", 10)], [15, 80, 5])[0]
        arguments = {
            "key": f"{family}-{random.randrange(size)}",
            "ms": random.choices([0, 4, 20, 150], [60, 25, 14, 1])[0],
            "fault": pick(random, FAULTS),
            "times": random.choice([1, 1, 2, 4]),
            "n": number,
        }
        tool = pick(random, tools)
        if tool in OUTSIDE and random.random() < LONG_SHARE:
            arguments |= {"ms": LONG_MS, "fault": ""}
        calls.append({"id": f"c{number}", "tool": tool, "arguments": arguments})
    return calls


def make_long_writes(random, first):
    """Each has a key of its own, on which two quick calls wait for it."""
    calls = []
    for index, long in enumerate([*OUTSIDE] * (LONG_KEYS // len(OUTSIDE))):
        for tool, ms in (long, LONG_MS), (pick(random, TOOLS), 4), (pick(random, OUTSIDE), 4):
            number = first + len(calls)
            arguments = {"key": f"long-{first}-{index}", "ms": ms, "fault": "", "times": 1}
            calls.append({"id": f"l{number}", "tool": tool, "arguments": arguments | {"n": number}})
    return calls


def pick(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


class Load:
    def __init__(self, fleet, random, count, tools, *, singly):
        self._fleet = fleet
        self._long_random = Random(random.random())  # or timing would decide what is resent
        self._singly = singly
        self._random = random
        self.calls = make_calls(random, count, tools)
        self.extra = []  # sent for a fault
        self.transfers = [bank.make_call(random, n) for n in range(int(count * TRANSFER_SHARE))]
        self.in_order = []  # the ids of those that were sent at the first try
        self.sent = self._transfers_sent = 0
        self._pendings = []

    async def connect(self):
        self._client, self._stray = await self._fleet.client(), await self._fleet.producer()

    async def send(self, may_send):
        """Send everything, with resends. `may_send` gives how many should have gone by now."""
        while self.sent < len(self.calls):
            while self.sent >= may_send():
                await asyncio.sleep(0.01)
            size = min(max(BATCH, int(may_send()) - self.sent), MAX_BATCH)
            batch = self.calls[self.sent : self.sent + size]
            self.sent += len(batch)
            recent = self.calls[max(0, self.sent - 10 * BATCH) : self.sent]
            batch += self._random.choices(recent, k=len(batch) // 12)
            proper = [call for call in batch if not is_astray(call)]
            for part in [[call] for call in proper] if self._singly else [proper]:
                await self._submit(part)
                await asyncio.sleep(GAP_SECONDS * self._singly)
            for call in filter(is_astray, batch):
                await until_sent(lambda call=call: self._send_astray(call))
            await self._send_transfers(len(self.transfers) * self.sent // len(self.calls))

    async def send_long_writes(self):
        """Give their ids."""
        calls = make_long_writes(self._long_random, len(self.extra))
        self.extra += calls
        await self._submit(calls)
        return {call["id"] for call in calls if call["arguments"]["ms"] == LONG_MS}

    async def unanswered(self, quiet_seconds):
        """Wait until every send is answered, or until nothing has been for a long while."""
        waiting, progress_at = self._pendings, time.monotonic()
        while waiting and time.monotonic() - progress_at < quiet_seconds:
            with contextlib.suppress(StillPending):
                await waiting[-1].result(wait=0.5)
            left = [pending for pending in waiting if not pending._is_settled]
            if len(left) < len(waiting):
                waiting, progress_at = left, time.monotonic()
        return [pending.id for pending in waiting]

    async def _send_transfers(self, until):
        batch, self._transfers_sent = self.transfers[self._transfers_sent : until], until
        try:
            self._pendings += await self._client.submit_many(batch)
            self.in_order += [call["id"] for call in batch]
        except ToolrailError:
            await self._submit(batch)

    async def _submit(self, calls):
        pendings = await until_sent(lambda: self._client.submit_many(calls))
        self._pendings += pendings

    async def _send_astray(self, call):
        partition = (partition_for(call["arguments"]["key"], PARTITIONS) + 1) % PARTITIONS
        topic = f"{self._fleet.namespace}.chaos.calls"
        await self._stray.send_and_wait(topic, json.dumps(call).encode(), partition=partition)


def is_astray(call):
    return call["arguments"]["key"].startswith("astray")


async def until_sent(send):
    while True:
        with contextlib.suppress(ToolrailError, KafkaError):
            return await send()
        await asyncio.sleep(0.2)
