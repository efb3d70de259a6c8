"""Bringing a ledger up to the numbered files of migrations/."""

from functools import cache
from importlib.resources import files

from ..errors import ToolrailError
from .database import Db, Ledger


@cache
def migrations() -> dict[int, str]:
    found = files(__package__).joinpath("migrations").iterdir()
    return dict(sorted((int(file.name.partition("_")[0]), file.read_text()) for file in found))


async def version(ledger: Ledger, db: Db) -> int:
    """The number of the last migration that was applied, or 0. Raises if it shuts this code out."""
    if not await db.fetchval(ledger.sql.table_exists, f"{ledger.schema}.migrations"):
        return 0
    ((number, oldest_reader),) = await db.fetch(ledger.sql.schema_version)
    if oldest_reader > max(migrations()):
        raise ToolrailError(
            f"The ledger in schema {ledger.schema} needs a later toolrail. Upgrade."
        )
    return int(number)


async def migrate(ledger: Ledger, *, create: bool) -> None:
    """Apply what is missing, all or nothing. A ledger that is newer than this code is left."""
    scripts = migrations()
    with ledger.explained():
        async with ledger.transaction() as db:
            if await version(ledger, db) >= max(scripts):
                return
        if not create:
            raise ToolrailError(
                f"The ledger in schema {ledger.schema} is missing or out of date, and creating is "
                "turned off. Run `toolrail migrate`."
            )
        own = await ledger.connect("migrate")  # a migration may outlast the ledger's time-out
        try:
            while await _step(ledger, own):
                pass
        finally:
            own.terminate()


async def _step(ledger: Ledger, db: Db) -> bool:
    """Apply the next migration, or the next page of one that repeats. Say whether any is left."""
    scripts = migrations()
    async with db.transaction(isolation="read_committed"):
        await db.execute(ledger.sql.lock_name, ledger.namespace)
        number = await version(ledger, db) + 1
        if number not in scripts:
            return False
        # CREATE SCHEMA IF NOT EXISTS takes a right that the schema's owner may not have.
        if not await db.fetchval(ledger.sql.schema_exists, ledger.schema):
            await db.execute(ledger.sql.create_schema)
        script = scripts[number].replace("{schema}", ledger.schema)
        if not script.startswith("-- repeat"):
            await db.execute(script)
        elif await db.fetchval(script, 2000):
            return True
        await db.execute(ledger.sql.note_migration, number)
        if number == max(scripts):
            await db.execute(ledger.sql.functions)
    return True
