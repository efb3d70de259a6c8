"""SQLAlchemy on a tool's own connection, so that its writes commit with the call's result."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from asyncpg import InterfaceError

from .context import Context

try:
    from sqlalchemy import NullPool
    from sqlalchemy.dialects import registry
    from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, create_async_engine
except ImportError as error:
    raise ImportError("SQLAlchemy is missing. Run `pip install 'toolrail[sqlalchemy]'`.") from error

if not hasattr(PGDialect_asyncpg, "supports_native_json_deserialization"):
    raise ImportError("SQLAlchemy 2.1 or later is needed. Run `pip install -U sqlalchemy`.")

__all__ = ["session_for"]

_db = ContextVar[Any]("db")


@contextlib.asynccontextmanager
async def session_for(ctx: Context) -> AsyncIterator[AsyncSession]:
    """A session on `ctx.db`. It commits when the block ends, or rolls back if the block raises.

    In a transactional tool its transactions are savepoints: only the result's commit is real.
    """
    if ctx.db is None:
        raise TypeError("This Context has no db. Use a worker, or pass Context(db=...).")
    token = _db.set(ctx.db)
    try:
        async with (
            _engine().connect() as connection,
            AsyncSession(connection, expire_on_commit=False) as session,
        ):
            yield session
            await session.commit()
    finally:
        _db.reset(token)


class _Borrowed:
    """What SQLAlchemy needs of an asyncpg connection, which stays the worker's."""

    def __init__(self, db: Any) -> None:
        self._db = db
        self._open: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._db, name)

    def transaction(self, **options: Any) -> "_Transaction":
        return _Transaction(self, self._db.transaction(**options))

    def is_closed(self) -> bool:
        try:
            return bool(self._db.is_closed())
        except InterfaceError:  # ctx.db holds no connection now
            return False

    async def close(self, timeout: float | None = None) -> None:
        """After a cancelled query SQLAlchemy only closes, and counts on that to roll back."""
        if self._open:
            async with asyncio.timeout(timeout):
                await self._open.rollback()


class _Transaction:
    """asyncpg makes it a savepoint if the worker's transaction is open."""

    def __init__(self, owner: _Borrowed, inner: Any) -> None:
        self._owner, self._inner = owner, inner

    async def start(self) -> None:
        await self._inner.start()
        self._owner._open = self

    async def commit(self) -> None:
        await self._inner.commit()
        self._owner._open = None

    async def rollback(self) -> None:
        await self._inner.rollback()
        self._owner._open = None


class _Dialect(PGDialect_asyncpg):
    """Decodes JSON itself. The stock one sets codecs, which the next tool would inherit."""

    supports_statement_cache = True
    supports_native_json_deserialization = False
    dialect_injects_custom_json_deserializer = False

    def on_connect(self) -> None:
        return None


async def _borrow() -> _Borrowed:
    return _Borrowed(_db.get())


@functools.cache
def _engine() -> AsyncEngine:
    """One engine, for its cache of compiled statements. It opens no connection of its own."""
    registry.register("postgresql.toolrail", __name__, "_Dialect")
    options = {
        "async_creator_fn": _borrow,
        # Unnamed statements leave nothing in the session, which a pooler may give to another.
        "prepared_statement_name_func": lambda: "",
        "prepared_statement_cache_size": 0,
    }
    return create_async_engine("postgresql+toolrail://", poolclass=NullPool, connect_args=options)
