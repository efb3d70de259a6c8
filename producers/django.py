"""Enqueuing a call in a Django transaction."""

from typing import Unpack

from django.db import DEFAULT_DB_ALIAS, connections

from .client import CallOptions
from .enqueuing import Arguments, enqueuing

__all__ = ["enqueue"]


def enqueue(
    tool: str,
    arguments: Arguments = None,
    *,
    using: str = DEFAULT_DB_ALIAS,
    namespace: str | None = None,
    **options: Unpack[CallOptions],
) -> str:
    """Return the id of a call that is sent if and only if the `atomic` block around it commits."""
    call = enqueuing(tool, arguments, namespace, options)
    with connections[using].cursor() as cursor:
        cursor.execute(f"SELECT {call.function}(%s)", [call.text])
    return call.id
