"""Picking dead letters and calls."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict, get_args

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
from ...workers.door import State
from .session import as_bytes


class Filter(TypedDict, total=False):
    """A letter must match every field that is given. The tenant "" stands for none."""

    toolset: str | None
    tool: str | None
    code: str | None
    key: str | None
    tenant: str | None
    since: datetime | None
    until: datetime | None


class CallFilter(TypedDict, total=False):
    """Likewise for calls. The times are those of admission."""

    state: str | None
    toolset: str | None
    tool: str | None
    key: str | None
    tenant: str | None
    principal: str | None
    run_id: str | None
    since: datetime | None
    until: datetime | None


def filter_values(where: Filter) -> list[Any]:
    """The parameters of the query `letter_filter`."""
    return _values(where, ("toolset", "tool", "code"), ("key", "tenant"))


def call_filter_values(where: CallFilter) -> list[Any]:
    """Those of `call_filter`."""
    if (state := where.get("state")) is not None and state not in get_args(State):
        raise ToolrailError(f"{state!r} is no state. Use {', '.join(get_args(State))}.")
    return _values(where, ("state", "toolset", "tool"), ("key", "tenant", "principal", "run_id"))


def _values(where: Mapping[str, Any], names: tuple[str, ...], ids: tuple[str, ...]) -> list[Any]:
    if unknown := where.keys() - {*names, *ids, "since", "until"}:
        raise TypeError(f"unexpected filter: {', '.join(sorted(unknown))}")
    times = [where.get("since"), where.get("until")]
    if any(time and time.tzinfo is None for time in times):
        raise ToolrailError("since and until need a time zone.")
    texts = (text and printable(text) for text in map(where.get, names))
    return [*texts, *(as_bytes(where.get(name)) for name in ids), *times]
