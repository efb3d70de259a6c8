"""The user's own database: where tools write, and where calls are enqueued."""

import re

from ..errors import ToolrailError
from .database import Database, Db

VERSION = 1  # of the tables that sql/own.sql creates
_SCHEME = re.compile(r"^postgres(ql)?(\+\w+)?://", re.IGNORECASE)  # SQLAlchemy's names a driver


class OwnDatabase(Database):
    source = "the database's URL"

    def __init__(self, url: str, namespace: str, *, label: str, timeout_seconds: float) -> None:
        url = _SCHEME.sub("postgresql://", url.strip())
        super().__init__(url, namespace, label=label, timeout_seconds=timeout_seconds)

    async def is_also(self, other: Database) -> bool:
        with self.explained():
            ours, theirs = [await each.fetch(self.sql.which_database) for each in (self, other)]
        return ours == theirs

    async def version(self, db: Db) -> int:
        """0 if toolrail has no tables there."""
        if not await db.fetchval(self.sql.table_exists, f"{self.schema}.own_version"):
            return 0
        ((number, oldest_reader),) = await db.fetch(self.sql.own_version)
        if oldest_reader > VERSION:
            raise ToolrailError(
                f"The schema {self.schema} of your database needs a later toolrail."
            )
        return int(number)

    async def migrate(self, *, create: bool) -> int:
        """Give the version that it had."""
        with self.explained():
            async with self.transaction() as db:
                if found := await self.version(db):
                    return found
                if not create:
                    raise ToolrailError(
                        f"Your database lacks toolrail's tables in schema {self.schema}, and "
                        "creating is turned off. Run `toolrail migrate --database URL`."
                    )
                await db.execute(self.sql.lock_name, self.namespace)
                await db.execute(self.sql.see_new_tables)
                if not await db.fetchval(self.sql.schema_exists, self.schema):
                    await db.execute(self.sql.create_schema)
                if not (found := await self.version(db)):
                    await db.execute(self.sql.create_own_tables)
                return found
