"""Times between PostgreSQL and Python, whose years end at 1 and 9999 while PostgreSQL's go on.

A sender's deadline can lie beyond them in UTC, and asyncpg would then fail to read its whole row.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import asyncpg

FIRST, LAST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_ZERO = datetime(2000, 1, 1, tzinfo=UTC)  # PostgreSQL counts microseconds from here
_TICK = timedelta(microseconds=1)
_LEAST, _MOST = (FIRST - _ZERO) // _TICK, (LAST - _ZERO) // _TICK


async def use_nearest_times(db: "asyncpg.Connection[Any]") -> None:
    """Make a connection take any time, and give FIRST or LAST for one that is out of range."""
    await db.set_type_codec(
        "timestamptz", schema="pg_catalog", format="tuple", encoder=_encode, decoder=_decode
    )


def _encode(time: datetime) -> tuple[int]:
    return ((time - _ZERO) // _TICK,)


def _decode(value: tuple[int]) -> datetime:
    return _ZERO + min(max(value[0], _LEAST), _MOST) * _TICK
