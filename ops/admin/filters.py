"""Picking dead letters."""

from datetime import datetime
from typing import Any, TypedDict

from ...contracts.jsontext import printable
from ...infra.errors import ToolrailError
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


def filter_values(where: Filter) -> list[Any]:
    """The parameters of the query `letter_filter`."""
    if unknown := where.keys() - Filter.__optional_keys__:
        raise TypeError(f"unexpected filter: {', '.join(sorted(unknown))}")
    times = [where.get("since"), where.get("until")]
    if any(time and time.tzinfo is None for time in times):
        raise ToolrailError("since and until need a time zone.")
    texts = where.get("toolset"), where.get("tool"), where.get("code")
    blobs = where.get("key"), where.get("tenant")
    return [
        *(text and printable(text) for text in texts),
        *map(as_bytes, blobs),
        *times,
    ]
