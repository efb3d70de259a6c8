"""A real ledger that takes the steps of the model in tests/core/model, by the same names.

Its clock is the test's. The sessions look for functions in a schema of its own before pg_catalog,
and find a `now()` and a `clock_timestamp()` there that read a number. Its own SQL is unchanged.
"""

import contextlib
import json
import secrets
from types import SimpleNamespace
from unittest import mock

import asyncpg

from tests.core.model.commit import TOO_LATE
from tests.core.model.leases import LEASE_SECONDS
from tests.core.model.tables import GRACE_SECONDS, OFFSET, TIMEOUT_SECONDS
from tests.core.simulation.calls import CHECKOUT, TOOLS, TOOLSET
from toolrail.infra.kafka.names import Names
from toolrail.infra.ledger import Ledger
from toolrail.infra.ledger.migrate import migrate
from toolrail.workers.core.outcomes import Returned
from toolrail.workers.decisions import Decision, Replayer
from toolrail.workers.publish.messages import Messages
from toolrail.workers.publish.redaction import Redaction
from toolrail.workers.store import commit

CLOCK = """
CREATE SCHEMA {clock};
CREATE SEQUENCE {clock}.microseconds;
SELECT setval('{clock}.microseconds', {now}000000);
CREATE FUNCTION {clock}.now() RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$ BEGIN
    RETURN to_timestamp(0) + pg_sequence_last_value('{clock}.microseconds') * interval '1 us';
END $$;
CREATE FUNCTION {clock}.clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql
    AS 'BEGIN RETURN {clock}.now(); END';
"""


@contextlib.asynccontextmanager
async def opened(url):
    namespace = "t" + secrets.token_hex(5)
    url += f"{'&' if '?' in url else '?'}search_path={namespace}_clock,pg_catalog"
    async with contextlib.AsyncExitStack() as stack:
        db = await asyncpg.connect(url)
        await db.execute(CLOCK.format(clock=f"{namespace}_clock", now=OFFSET))
        stack.push_async_callback(_drop, url, namespace)
        stack.callback(db.terminate)
        await db.execute("SET synchronous_commit = off")
        ledger = Ledger(url, namespace, label=f"toolrail:{namespace}", timeout_seconds=60)
        await migrate(await stack.enter_async_context(ledger), create=True)
        postgres = Postgres(ledger, db)
        stack.callback(postgres.close)
        clock = SimpleNamespace(time=lambda: postgres.now, monotonic=lambda: postgres.now - OFFSET)
        stack.enter_context(mock.patch.object(commit, "time", clock))
        yield postgres


async def _drop(url, namespace):
    db = await asyncpg.connect(url)
    await db.execute(f"DROP SCHEMA IF EXISTS {namespace}_clock, {namespace} CASCADE")
    await db.close()


class Postgres:
    def __init__(self, ledger, db):
        self.ledger, self.db, self.now = ledger, db, OFFSET
        self.messages = Messages(Names(ledger.namespace), TOOLSET, Redaction())
        self._sql = ledger.sql
        self._committers = {}

    def close(self):
        for committer in self._committers.values():
            committer.close()

    async def fetch(self, query, *values):
        return await self.db.fetch(query.replace("{schema}", self.ledger.schema), *values)

    async def add_toolset(self, partitions):
        await self.fetch(self._sql.add_toolset, TOOLSET, partitions)
        await self.fetch(self._sql.add_partitions, TOOLSET, partitions)
        policy = json.dumps({"timeout": TIMEOUT_SECONDS})
        tools = [(rules.name, 1, rules.effect, b"", policy, "[]") for rules in (*TOOLS, CHECKOUT)]
        await self.fetch(self._sql.save_tools, TOOLSET, *zip(*tools, strict=True))
        await self.fetch("SELECT setval('{schema}.numbers', 1, false)")

    async def set_clock(self, now):
        self.now = now
        await self.fetch("SELECT setval('microseconds', $1)", round(now * 1e6))

    def committer(self, worker):
        if worker not in self._committers:
            self._committers[worker] = commit.Committer(
                self.ledger, TOOLSET, worker, grace_seconds=GRACE_SECONDS, due_seconds=1
            )
        return self._committers[worker]

    # A worker's steps

    async def commit(self, worker, batch):
        self.messages.render(batch.transitions + batch.refusals, self.now)
        committer = self.committer(worker)
        await committer.connect()
        try:
            committed = await committer.commit(batch)
        except asyncpg.RaiseError as error:
            if str(error) != TOO_LATE:
                raise
            return TOO_LATE
        return committed and committed.receipt

    async def store_transitions(self, changes):
        self.messages.render(changes, self.now)
        return set((await commit.store(self.ledger, self.db, changes)).outdated)

    async def take_partitions(self, worker, numbers):
        """One by one, since SQL leaves open which gets the first epoch."""
        take, numbers = self._sql.take_partitions, sorted(numbers)
        return [tuple((await self.fetch(take, TOOLSET, [n], worker))[0])[:3] for n in numbers]

    async def renew_lease(self, worker):
        await self.fetch(self._sql.renew_lease, worker, TOOLSET, [], "", 0, LEASE_SECONDS, None)

    async def declare_silent(self, worker):
        await self.fetch(self._sql.declare_silent, [worker], [0])

    async def revoke_lease(self, worker):
        await self.fetch(self._sql.revoke_leases, [worker], [0])

    async def end_lease(self, worker):
        await self.fetch(self._sql.end_lease, worker)

    async def end_lost_attempts(self, worker):
        await self.fetch(self._sql.end_lost_attempts, [worker])

    async def give_up_following(self, seconds):
        await self.fetch(self._sql.give_up_following, TOOLSET, seconds, seconds)

    # An operator's steps

    async def pause(self, tool):
        await self.fetch(self._sql.pause, TOOLSET, tool)

    async def resume(self, tool):
        await self.fetch(self._sql.resume, TOOLSET, tool)

    async def approve(self, call_hash):
        await (await self._decision(call_hash)).approve()

    async def deny(self, call_hash):
        await (await self._decision(call_hash)).deny("No.")

    async def cancel(self, call_hash):
        await (await self._decision(call_hash)).cancel()

    async def resolve(self, call_hash, has_applied):
        await (await self._decision(call_hash)).resolve(Returned(b"null") if has_applied else None)

    async def discard(self, call_hash):
        await (await self._decision(call_hash)).discard()

    async def replay(self, hashes, overruled):
        await self.fetch(self._sql.hold_in_first_place, hashes)
        letters = await self.fetch(self._sql.prepare_replays, hashes, True, False, overruled)
        await Replayer(self.ledger).replay(self.db, letters)
        await self.fetch(self._sql.add_decisions, hashes, "replayed", b"", "operator")

    async def _decision(self, call_hash):
        (row,) = await self.fetch(self._sql.lock_call, call_hash)
        return Decision(self.ledger, self.db, row, Redaction())
