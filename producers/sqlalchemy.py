"""Enqueuing a call in a SQLAlchemy transaction."""

import inspect
from typing import Any, Unpack

from .client import CallOptions
from .enqueuing import Arguments, Enqueuing, enqueuing

try:
    from sqlalchemy import TextClause, text
except ImportError as error:
    raise ImportError("SQLAlchemy is missing. Run `pip install 'toolrail[sqlalchemy]'`.") from error

__all__ = ["enqueue", "enqueue_async"]


def enqueue(
    session: Any,
    tool: str,
    arguments: Arguments = None,
    *,
    namespace: str | None = None,
    **options: Unpack[CallOptions],
) -> str:
    """Return the id of a call that is sent if and only if the Session or Connection commits."""
    call = enqueuing(tool, arguments, namespace, options)
    if inspect.iscoroutine(unrun := session.execute(_statement(call))):
        unrun.close()
        raise TypeError("Nothing was enqueued. An async session needs `await enqueue_async(...)`.")
    return call.id


async def enqueue_async(
    session: Any,
    tool: str,
    arguments: Arguments = None,
    *,
    namespace: str | None = None,
    **options: Unpack[CallOptions],
) -> str:
    """As `enqueue`, for an AsyncSession or an AsyncConnection."""
    call = enqueuing(tool, arguments, namespace, options)
    await session.execute(_statement(call))
    return call.id


def _statement(call: Enqueuing) -> TextClause:
    return text(f"SELECT {call.function}(:call)").bindparams(call=call.text)
