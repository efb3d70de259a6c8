"""Sends calls that take time, cancels some, and passes on the provider's webhooks."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime, timedelta

from tests.chaos import sagas
from tests.chaos.load import until_sent
from tests.chaos.psp import Books
from toolrail.producers import StillPending, ToolrailError

CALLS_PER_PAYMENT, PAYMENTS_PER_ORDER = 15, 2
WAYS = ("charged", "charged", "declined", "dropped", "unanswered", "late")
STEPS = ("refused", "plain", "plain", "plain", "slow", "dropped")
OUTCOMES = {"charged": {}, "declined": {"error": {"code": "declined", "message": "No."}}}


class Payer:
    def __init__(self, client, folder, random, load):
        self._client, self._books, self._random, self._load = client, Books(folder), random, load
        self._webhooks = {}  # how many each payment has yet to get, by id

    async def send(self):
        """Spread over the load."""
        firsts = range(0, len(self._load.calls), CALLS_PER_PAYMENT)
        for first in firsts:
            while self._load.sent <= first:
                await asyncio.sleep(0.05)
            call = self._draw(f"p{first}", 1 + len(firsts) // PAYMENTS_PER_ORDER)
            [pending] = await until_sent(lambda call=call: self._client.submit_many([call]))
            self._webhooks[call["id"]] = self._random.choice([0, 1, 1, 2]) * (call["tool"] == "pay")
            if self._random.random() < 0.15:
                await asyncio.sleep(self._random.choice([0, 0.1]))
                await until_sent(pending.cancel)

    async def call_back(self):
        while True:
            await asyncio.sleep(0.03)
            for id in [id for id, left in self._webhooks.items() if left]:
                for each in self._books.of(id, *OUTCOMES):
                    if not each.detail:
                        self._webhooks[id] = 0
                    elif each.ends < time.time():
                        self._webhooks[id] -= 1
                        await until_sent(lambda each=each: self._complete(each))

    async def settle_steps(self, admin):
        """Those in doubt, for which their workflows wait."""
        while True:
            await asyncio.sleep(0.5)
            for tool in sagas.TOOLS:
                with contextlib.suppress(ToolrailError):
                    async for letter in admin.dead_letters(tool=tool):
                        if letter.applied == "unknown":
                            await _settle(admin, letter)

    async def _complete(self, entry):
        with contextlib.suppress(StillPending):
            await self._client.complete(entry.detail, wait=0, **OUTCOMES[entry.kind])

    def _draw(self, id, orders):
        random = self._random
        arguments = {"order": random.randrange(orders), "way": random.choice(WAYS)}
        call = {
            "id": id,
            "tool": random.choice(["pay", "pay", "export"]),
            "arguments": arguments | {"seconds": random.choice([0, 0.3, 1.5])},
            "priority": random.choice(["low", "normal", "high"]),
        }
        if random.random() < 0.4:
            ways = [[random.choice(STEPS), random.choice(STEPS[1:])] for _ in range(3)]
            saga = {"order": arguments["order"], "ways": ways, "gathers": random.random() < 0.3}
            return call | {"tool": "saga", "arguments": saga}
        if random.random() < 0.2:
            call["not_before"] = datetime.now(UTC) + timedelta(seconds=random.uniform(0, 3))
        return call


async def _settle(admin, letter):
    """Steps are idempotent and may run again, but a refusal says nothing of an earlier attempt."""
    if letter.arguments.get("way") == "refused":
        await admin.resolve(letter.id, applied=False)
    else:
        await admin.replay_one(letter.id, include_unknown=True, include_overtaken=True)
