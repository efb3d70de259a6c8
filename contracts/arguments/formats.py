"""The string formats that are checked, and the one spelling that each has in a key."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from typing import NamedTuple
from uuid import UUID

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?[0-5]\d)?"
_FLAGS = re.ASCII | re.IGNORECASE


class Format(NamedTuple):
    description: str
    shape: re.Pattern[str]
    respell: Callable[[str], str]

    def canonical(self, text: str) -> str | None:
        """The value's one spelling, or None if the text is not in this format."""
        try:
            return self.respell(text) if self.shape.fullmatch(text) else None
        except (ValueError, OverflowError):
            return None


def _instant(text: str) -> str:
    moment = datetime.fromisoformat(text.upper())
    if moment.tzinfo is None:
        return moment.isoformat()
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


_UUID = Format(
    "a UUID",
    re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-f]{32}", _FLAGS),
    lambda text: str(UUID(text)),
)

# Unchecked, pydantic would read "20300131" as seconds since 1970.
FORMATS = {
    "date": Format(
        "a date such as 2030-01-31",
        re.compile(_DATE, _FLAGS),
        lambda text: date.fromisoformat(text).isoformat(),
    ),
    "date-time": Format(
        "a date and time such as 2030-01-31T09:30:00Z",
        re.compile(f"{_DATE}[T ]{_TIME}", _FLAGS),
        _instant,
    ),
    "time": Format(
        "a time such as 09:30:00",
        re.compile(_TIME, _FLAGS),
        lambda text: time.fromisoformat(text.upper()).isoformat().replace("+00:00", "Z"),
    ),
    "uuid": _UUID,
    **{f"uuid{version}": _UUID for version in range(1, 9)},
}
