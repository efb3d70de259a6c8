"""The user's own database, and a toolset that writes there."""

import json
from urllib.parse import urlsplit

import asyncpg

from tests.support.fleet import until
from toolrail.infra.ledger import OwnDatabase

TABLE = "CREATE TABLE paid (number serial, id text, account text)"


class Own:
    def __init__(self, fleet, server=None):
        self._fleet, self._server = fleet, server or fleet.postgres
        self.url = urlsplit(self._server)._replace(path=f"/{fleet.namespace}").geturl()

    async def __aenter__(self):
        await self._administer(f"CREATE DATABASE {self._fleet.namespace}")
        self.pool = await asyncpg.create_pool(self.url, min_size=0, max_size=8)
        await self.pool.execute(TABLE)
        return self

    async def __aexit__(self, *exception):
        self.pool.terminate()
        await self._administer(f"DROP DATABASE {self._fleet.namespace} WITH (FORCE)")

    async def _administer(self, statement):
        async with asyncpg.create_pool(self._server, min_size=1, max_size=1) as db:
            await db.execute(statement)

    async def migrate(self):
        own = OwnDatabase(self.url, self._fleet.namespace, label="test", timeout_seconds=30)
        async with own:
            await own.migrate(create=True)

    async def sql(self, query, *values, db=None):
        return await (db or self.pool).fetch(
            query.replace("{schema}", self._fleet.namespace), *values
        )

    async def holds(self, condition):
        async def check():
            return (await self.sql(f"SELECT {condition}"))[0][0]

        await until(check)

    async def paid(self):
        return [id for (id,) in await self.sql("SELECT id FROM paid ORDER BY number")]

    async def enqueue(self, id, tool="pay", db=None, **arguments):
        call = {"id": id, "tool": tool, "arguments": arguments or {"account": "A"}}
        await self.sql("SELECT {schema}.enqueue($1)", json.dumps(call), db=db)

    async def relay(self, *flags, url=None, **settings):
        relay = await self._fleet.start("relay", "--database", url or self.url, *flags, **settings)
        await relay.logged("ready:")
        return relay
