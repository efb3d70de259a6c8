"""Batches written by hand, as a worker with a wrong memory might propose them."""

import copy

from tests.core.model.tables import OFFSET
from toolrail.workers.core.buckets import UNLIMITED
from toolrail.workers.core.lifecycle import next_state
from toolrail.workers.core.protocol import Batch, Claim, Fetch


class Owner:
    """A worker that has taken the one partition."""

    def __init__(self, postgres, worker):
        self.postgres, self.worker, self.number = postgres, worker, 0

    async def take(self):
        await self.postgres.renew_lease(self.worker)
        [(_, self.epoch, _)] = await self.postgres.take_partitions(self.worker, [0])
        return self

    def batch(self, **parts):
        self.number += 1
        batch = Batch(number=self.number, epochs=[self.epoch], touched={0}, **parts)
        if batch.arrivals:
            batch.progress = {0: Fetch(None, [], self.number)}
        return batch

    async def commit(self, **parts):
        return await self.postgres.commit(self.worker, self.batch(**parts))

    async def admit(self, sent, *, claim=False):
        """Give the call as the ledger then has it."""
        receipt = await self.commit(arrivals=[new := arrival(sent, claim=claim)])
        (new.call.position,) = receipt.positions
        if claim and not receipt.blocked:
            _started(new.call, new.call.position)
        return new.call

    async def claim(self, call, **parts):
        """Say whether it was granted."""
        receipt = await self.commit(claims=[claim(call)], **parts)
        if grant := receipt.claimed.get(call.call_hash):
            _started(call, grant[0])
        return bool(grant)

    async def end(self, call, outcome, rules=None):
        change = next_state(copy.copy(call), outcome, rules)
        assert not (await self.commit(transitions=[change])).outdated
        call.state = change.state
        return change

    async def states(self):
        rows = await self.postgres.fetch("SELECT id, state FROM {schema}.every_call")
        return {id.decode(): state for id, state in rows}


def arrival(sent, *, claim=False):
    new = sent.arrival(0, OFFSET)
    new.call.state, new.claim_from = "waiting", 0 if claim else None
    return new


def claim(call):
    return Claim(call, 0, UNLIMITED)


def _started(call, fencing_token):
    call.state, call.fencing_token, call.attempts = "running", fencing_token, call.attempts + 1
