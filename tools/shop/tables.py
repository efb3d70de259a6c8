"""Making the shop's tables, beside the ledger's in the namespace's schema."""

from collections.abc import AsyncIterator
from importlib.resources import files
from typing import TYPE_CHECKING

from ..toolset import NAMESPACE

if TYPE_CHECKING:
    from asyncpg import Pool


async def open_tables(pool: "Pool") -> AsyncIterator[str]:
    """The shop's lifespan. It gives the schema's quoted name, which becomes `ctx.deps`."""
    namespace = NAMESPACE.get()
    script = files(__package__).joinpath("tables.sql").read_text()
    async with pool.acquire() as db, db.transaction():
        # IF NOT EXISTS alone fails when two workers start at once.
        await db.execute("SELECT pg_advisory_xact_lock(hashtext($1))", f"{namespace}.shop")
        schema = await db.fetchval("SELECT quote_ident($1)", namespace)
        # Even with IF NOT EXISTS, this takes a right that a worker may not have.
        if await db.fetchval("SELECT to_regnamespace($1) IS NULL", schema):
            await db.execute(f"CREATE SCHEMA {schema}")
        await db.execute(script.format(schema=schema))
    yield schema
