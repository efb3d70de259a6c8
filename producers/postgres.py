"""Saved runs in PostgreSQL. No other part of a producer needs a database."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

import asyncpg

from ..infra.errors import Unreachable
from ..infra.postgres import connect
from .agent.stores import RunBusy

__all__ = ["PostgresStore"]

_SECONDS = 10  # to connect, and for each query
_ERRORS = OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError

_EXISTS = "SELECT to_regclass('toolrail_run_records') IS NOT NULL"
_CREATE = """
    SELECT pg_advisory_xact_lock(hashtextextended('toolrail_run_records', 0));
    CREATE TABLE IF NOT EXISTS toolrail_run_records (
        run text, number integer, record text NOT NULL, at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (run, number)
    )"""
_PID = "SELECT pg_backend_pid()"
_PIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
_LOCK = "SELECT pg_try_advisory_lock(hashtextextended($1, 0))"
_UNLOCK = "SELECT pg_advisory_unlock(hashtextextended($1, 0))"
_LOAD = "SELECT array(SELECT record FROM toolrail_run_records WHERE run = $1 ORDER BY number)"
_NAMES = """
    SELECT array(
        SELECT (run, extract(epoch FROM max(at))::float8) FROM toolrail_run_records GROUP BY run
    )"""
_TOUCH = "UPDATE toolrail_run_records SET at = now() WHERE run = $1 AND number = 0"
_DELETE = "DELETE FROM toolrail_run_records WHERE run = $1"
# Calls are sent on the strength of this commit, whatever the database's default.
_APPEND = """
    INSERT INTO toolrail_run_records (run, number, record) VALUES ($1, $2, $3)
    ON CONFLICT DO NOTHING RETURNING set_config('synchronous_commit', 'on', true)"""


class PostgresStore:
    """Use as `async with PostgresStore(url) as store`. One connection serves all of its runs.

    A lock ends with its connection. If a holder lives on without it, the primary key still lets
    only one process save each record, and nothing is sent before it is saved.

    Behind a pooler the locks get a second connection, which an open transaction ties to a session.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._db: asyncpg.Connection[Any] | None = None
        self._pinned: asyncpg.Connection[Any] | None = None
        self._turn = asyncio.Lock()
        self._held: set[str] = set()  # a connection can take its own lock twice

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        for db in filter(None, (self._db, self._pinned)):
            db.terminate()
        self._db = self._pinned = None

    @contextlib.asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        if name in self._held:
            raise RunBusy
        self._held.add(name)
        try:
            if not await self._fetch(_LOCK, name):
                raise RunBusy
            yield
        finally:  # also if cancelled with the lock on its way
            self._held.remove(name)
            with contextlib.suppress(Unreachable):
                await asyncio.shield(self._fetch(_UNLOCK, name))

    async def load(self, name: str) -> list[str]:
        return list(await self._fetch(_LOAD, name))

    async def append(self, name: str, number: int, record: str) -> None:
        if not await self._fetch(_APPEND, name, number, record):
            raise RunBusy

    async def names(self) -> dict[str, float]:
        return dict(await self._fetch(_NAMES))

    async def touch(self, name: str) -> None:
        await self._fetch(_TOUCH, name)

    async def delete(self, name: str) -> None:
        await self._fetch(_DELETE, name)

    async def _fetch(self, query: str, *values: object) -> Any:
        async with self._turn:
            try:
                db = await self._open()
                if not self._pinned or query not in (_LOCK, _UNLOCK):
                    return await db.fetchval(query, *values)
                answer = await self._pinned.fetchval(query, *values)
                await self._pinned.execute(_PID)  # drops that query's snapshot, for vacuum's sake
                return answer
            except _ERRORS as error:
                await self.__aexit__()
                raise Unreachable(f"The database of saved runs failed: {error!r}") from error

    async def _open(self) -> "asyncpg.Connection[Any]":
        if self._db and not any(db and db.is_closed() for db in (self._db, self._pinned)):
            return self._db
        await self.__aexit__()
        try:
            db = self._db = await self._connect()
            if not await db.fetchval(_EXISTS):
                await db.execute(_CREATE)
            if await db.fetchval(_PID) != db.get_server_pid():  # a pooler makes up its own
                self._pinned = await self._connect()
                await self._pinned.execute(_PIN)
        except BaseException:  # or a cancelled start would leave the locks unpinned
            await self.__aexit__()
            raise
        return db

    async def _connect(self) -> "asyncpg.Connection[Any]":
        try:
            return await connect(
                self._url, timeout=_SECONDS, command_timeout=_SECONDS, statement_cache_size=0
            )
        except ValueError as error:
            if isinstance(error, OSError):  # a certificate
                raise
        # Not from the error, which may quote the password.
        raise Unreachable("The URL must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
