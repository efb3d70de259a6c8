"""Enqueuing a call in an asyncpg transaction."""

from typing import Any, Unpack

from .client import CallOptions
from .enqueuing import Arguments, enqueuing

__all__ = ["enqueue"]


async def enqueue(
    connection: Any,
    tool: str,
    arguments: Arguments = None,
    *,
    namespace: str | None = None,
    **options: Unpack[CallOptions],
) -> str:
    """Return the id of a call that is sent if and only if the connection's transaction commits."""
    call = enqueuing(tool, arguments, namespace, options)
    await connection.execute(f"SELECT {call.function}($1)", call.text)
    return call.id
