"""Dead letters, as an operator reads and picks them."""

import json
from datetime import datetime
from typing import Any, TypedDict

from pydantic import BaseModel

from ...contracts.jsontext import printable
from ...contracts.messages import Applied, Error, Principal
from ...infra.errors import ToolrailError
from ...infra.ledger import Row
from ...workers.entry import answerable


class Filter(TypedDict, total=False):
    """A letter must match every field that is given. The tenant "" stands for none."""

    toolset: str | None
    tool: str | None
    code: str | None
    key: str | None
    tenant: str | None
    id: str | None
    since: datetime | None
    until: datetime | None


class Event(BaseModel):
    at: datetime
    revision: int
    attempt: int
    kind: str
    detail: str


class Letter(BaseModel):
    id: str
    toolset: str
    tenant: str | None
    revision: int
    tool: str
    key: str | None
    applied: Applied | None
    error: Error
    attempts: int
    finished_at: datetime
    principal: Principal | None
    record: str
    """As it was sent. Bytes that are not UTF-8 are written as escapes."""
    events: list[Event] | None = None
    """Each failed attempt and each decision. A list of letters leaves them out."""


def letter_of(row: Row) -> Letter:
    call = answerable(row["record"])
    return Letter(
        **json.loads(row["result"]),
        principal=call.principal if call else None,
        record=row["record"].decode(errors="backslashreplace"),
    )


def filter_values(where: Filter) -> list[Any]:
    """The parameters of the query `letter_filter`."""
    if unknown := where.keys() - Filter.__optional_keys__:
        raise TypeError(f"unexpected filter: {', '.join(sorted(unknown))}")
    times = [where.get("since"), where.get("until")]
    if any(time and time.tzinfo is None for time in times):
        raise ToolrailError("since and until need a time zone.")
    texts = where.get("toolset"), where.get("tool"), where.get("code")
    blobs = where.get("key"), where.get("tenant"), where.get("id")
    return [
        *(text and printable(text) for text in texts),
        *(None if text is None else text.encode(errors="surrogatepass") for text in blobs),
        *times,
    ]
