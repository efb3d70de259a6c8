"""What the helpers for asyncpg, SQLAlchemy and Django share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..infra.settings import Settings
from .client import CallOptions, fields_of
from .outgoing import Unsendable, encode_call, make_call
from .pending import NotSent

Arguments = Mapping[str, Any] | str | None


class Enqueuing(NamedTuple):
    function: str  # its name in SQL
    text: str
    id: str


def enqueuing(
    tool: str, arguments: Arguments, namespace: str | None, options: CallOptions
) -> Enqueuing:
    """Raises as `Client.submit` does, but for a tool that is not deployed."""
    call = make_call(fields_of(tool, arguments, options))
    try:
        record, _ = encode_call(call, None)
    except Unsendable as why:
        raise NotSent(why.result(call, None, is_new=options.get("id") is None)) from None
    # The settings allow no quote in it.
    function = f'"{Settings.namespace_of(namespace)}".enqueue'
    return Enqueuing(function, record.decode(), call.id)
