"""`ctx.db` for tools that hold no connection of their own, and for threads."""

import asyncio
import inspect
import threading
from collections.abc import Coroutine
from typing import Any

import asyncpg

from ...infra.ledger import DB_ERRORS, Db, Pool
from ...infra.ledger.database import terminate

RELEASE_SECONDS = 5
# What leaves nothing behind in the session, unless it opens a transaction.
_ONE_SHOT = ("execute", "fetch", "copy_")
_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
)


class ToolConnection:
    """Acts as an asyncpg connection, and borrows one only while it needs it.

    In a thread its methods block instead of giving coroutines.
    """

    __slots__ = ("_closed", "_db", "_loop", "_pool", "_thread", "given", "serves_loops")

    def __init__(self, pool: Pool, db: Db | None = None) -> None:
        self._pool, self._db, self._closed = pool, db, False
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        # For a function whose decorator has changed its kind:
        self.serves_loops = False  # a thread with an event loop of its own awaits, too
        self.given: list[Any] | None = None  # collects the coroutines, which a `def` can't await

    def __getattr__(self, name: str) -> Any:
        if inspect.iscoroutinefunction(getattr(asyncpg.Connection, name)):
            return lambda *values, **options: self._run(self._call(name, values, options))
        if self._db is None:
            raise asyncpg.InterfaceError(f"use ctx.db.{name} inside ctx.db.transaction()")
        return getattr(self._db, name)

    def transaction(self, **options: Any) -> "_Transaction":
        return _Transaction(self, options)

    def detach(self) -> Db | None:
        """Refuse all further use, and give the connection if there is one."""
        db, self._db, self._closed = self._db, None, True
        return db

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        if threading.get_ident() == self._thread:
            if self.given is not None:
                self.given.append(work)
            return work
        if self.serves_loops and asyncio._get_running_loop():
            return self._from_other_loop(work)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _from_other_loop(self, work: Coroutine[Any, Any, Any]) -> Any:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _borrow(self) -> Db:
        if self._closed:
            raise asyncpg.InterfaceError("ctx.db was used after its attempt had ended")
        return self._db or await self._pool.acquire()

    async def _call(self, name: str, values: tuple[Any, ...], options: dict[str, Any]) -> Any:
        db = await self._borrow()
        if db is self._db:
            return await getattr(db, name)(*values, **options)
        try:
            return await getattr(db, name)(*values, **options)
        finally:
            keep = not name.startswith(_ONE_SHOT) or _in_transaction(db)
            if keep and self._db is None and not self._closed:
                self._db = db
            else:
                await release(self._pool, db)


class _Transaction:
    def __init__(self, handle: ToolConnection, options: dict[str, Any]) -> None:
        self._handle, self._options = handle, options

    async def start(self) -> None:
        handle = self._handle
        db = await handle._borrow()
        if handle._closed or handle._db not in (None, db):
            await release(handle._pool, db)
            raise asyncpg.InterfaceError("ctx.db is one connection, with one transaction at a time")
        handle._db = db
        self._inner = db.transaction(**self._options)
        await self._inner.start()

    async def commit(self) -> None:
        await self._inner.commit()

    async def rollback(self) -> None:
        await self._inner.rollback()

    def __enter__(self) -> Any:
        return self._handle._run(self.start())

    def __exit__(self, kind: object, *exception: object) -> None:
        self._end(kind)

    async def __aenter__(self) -> None:
        await self.__enter__()

    async def __aexit__(self, kind: object, *exception: object) -> None:
        await self._end(kind)

    def _end(self, failed: object) -> Any:
        return self._handle._run(self.rollback() if failed else self.commit())


async def release(pool: Pool, db: Any) -> None:
    try:
        await pool.release(db, timeout=RELEASE_SECONDS)
    except DB_ERRORS:
        terminate(db)


def is_outage(error: BaseException) -> bool:
    """Whether the database could not be asked, as opposed to being asked something wrong."""
    return isinstance(error, _OUTAGES) and not isinstance(error, ValueError)


def _in_transaction(db: Db) -> bool:
    try:
        return db.is_in_transaction()
    except asyncpg.InterfaceError:  # it has closed
        return False
