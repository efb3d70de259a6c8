"""A seeded mix of calls, sent as users send them."""

import asyncio
import contextlib
import json
import time

from aiokafka.errors import KafkaError

from toolrail.contracts.keys import partition_for
from toolrail.producers import StillPending, ToolrailError

TOOLS = {"count": 40, "add": 15, "push": 20, "charge": 15, "limited": 5}
OPERATED_TOOLS = TOOLS | {"add_if_approved": 1, "add_or_hold": 4}
FAULTS = {"": 88, "busy": 5, "raise": 5, "refuse": 2}
BATCH, MAX_BATCH = 25, 500
PARTITIONS = 12
GAP_SECONDS = 0.01  # between calls that are sent singly, so that most turns are one statement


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
        calls.append({"id": f"c{number}", "tool": pick(random, tools), "arguments": arguments})
    return calls


def pick(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


class Load:
    def __init__(self, fleet, random, count, tools, *, singly):
        self._fleet = fleet
        self._singly = singly
        self._random = random
        self.calls = make_calls(random, count, tools)
        self.sent = 0
        self._pendings = []

    async def send(self, client, stray, may_send):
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
                self._pendings += await until_sent(lambda calls=part: client.submit_many(calls))
                await asyncio.sleep(GAP_SECONDS * self._singly)
            for call in filter(is_astray, batch):
                await until_sent(lambda call=call: self._send_astray(stray, call))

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

    async def _send_astray(self, producer, call):
        partition = (partition_for(call["arguments"]["key"], PARTITIONS) + 1) % PARTITIONS
        topic = f"{self._fleet.namespace}.chaos.calls"
        await producer.send_and_wait(topic, json.dumps(call).encode(), partition=partition)


def is_astray(call):
    return call["arguments"]["key"].startswith("astray")


async def until_sent(send):
    while True:
        with contextlib.suppress(ToolrailError, KafkaError):
            return await send()
        await asyncio.sleep(0.2)
