"""Connections to PostgreSQL."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import asyncpg

from ..errors import Unreachable
from ..postgres import connect
from .failures import LEDGER_SOURCE, explain
from .queries import Queries
from .times import use_nearest_times

Row: TypeAlias = asyncpg.Record
if TYPE_CHECKING:
    Db: TypeAlias = asyncpg.Connection[Row] | asyncpg.pool.PoolConnectionProxy[Row]
    Pool: TypeAlias = asyncpg.Pool[Row]
else:
    Db, Pool = asyncpg.Connection, asyncpg.Pool

DB_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

CONNECT_SECONDS = 5  # a command should say within seconds that the address is wrong
POOL_SIZE = 3  # for all but the batches, the lease and the tools
# Behind a pooler the next transaction may get another session, which lacks this one's statements.
_UNPREPARED: dict[str, Any] = {"statement_cache_size": 0}


class Database:
    """One namespace's schema in a database. `label` is the connections' application_name."""

    source: str  # of its URL, for messages

    def __init__(self, url: str, namespace: str, *, label: str, timeout_seconds: float) -> None:
        """A transaction that takes more than `timeout_seconds` is ended, on both sides."""
        self.namespace = namespace
        self.schema = f'"{namespace}"'  # the settings allow no quote in it
        self.sql = Queries(self.schema)
        self.label = label
        self.timeout_seconds = timeout_seconds
        self.pooled = False  # whether a pooler such as PgBouncer stands before the database
        self.reads_committed = True  # whether that is the database's default isolation
        self._url = url
        idle_ms = str(int(timeout_seconds * 1000))
        self.settings = self.sql.settings.replace("$idle_ms", idle_ms)

    async def __aenter__(self) -> Self:
        with self.explained():
            await self._look_at_session()
            self._pool = await self.pool(
                POOL_SIZE, min_size=1, reset=_no_reset, init=use_nearest_times
            )
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._pool.terminate()

    async def connect(self, role: str) -> "asyncpg.Connection[Row]":
        return await connect(self._url, **self._options(f"{self.label}:{role}"))

    async def pool(self, size: int, *, min_size: int = 0, **options: Any) -> Pool:
        if self.pooled:  # RESET ALL would hit any session, and cost this one its application_name
            options["reset"] = _no_reset
        options |= self._options(self.label) | {"connect": connect}
        return await asyncpg.create_pool(self._url, min_size=min_size, max_size=size, **options)

    @contextlib.asynccontextmanager
    async def transaction(self, db: Db | None = None) -> AsyncIterator[Db]:
        """Any exception ends the connection, since a rollback could wait for ever."""
        async with asyncio.timeout(self.timeout_seconds), contextlib.AsyncExitStack() as stack:
            db = db or await stack.enter_async_context(self._pool.acquire())
            try:
                await db.execute(f"{self.sql.begin}; {self.settings}")
                yield db
                await db.execute(self.sql.commit)
            except BaseException:
                terminate(db)
                raise

    async def fetch(self, query: str, *values: Any) -> list[Row]:
        """Run one query, in a transaction of its own."""
        async with self.transaction() as db:
            return await db.fetch(query, *values)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure of the database into a message for the user, with no password in it."""
        try:
            yield
        except Unreachable:
            raise
        except (*DB_ERRORS, ValueError, OverflowError) as error:
            if not hasattr(self, "_pool"):  # the cause may quote a URL that it could not read
                raise Unreachable(explain(error, self.source)) from None
            if isinstance(error, ValueError | OverflowError) and not isinstance(error, OSError):
                raise
            raise Unreachable(explain(error, self.source)) from error

    async def _look_at_session(self) -> None:
        """A pooler greets its client with a process id of its own making."""
        options = self._options(self.label) | _UNPREPARED
        db = await connect(self._url, **options)
        try:
            [(pid, isolation)] = await db.fetch(self.sql.about_session, timeout=CONNECT_SECONDS)
            self.pooled = pid != db.get_server_pid()
            self.reads_committed = isolation == "read committed"
        finally:
            db.terminate()

    def _options(self, name: str) -> dict[str, Any]:
        options = {"timeout": CONNECT_SECONDS, "server_settings": {"application_name": name}}
        return options | _UNPREPARED if self.pooled else options


class Ledger(Database):
    source = LEDGER_SOURCE


def terminate(db: Db) -> None:
    with contextlib.suppress(asyncpg.InterfaceError):  # a pool takes back one that has closed
        db.terminate()


async def _no_reset(db: Db) -> None:
    """The ledger's queries leave no state in the session."""
