"""One query for the lookups of all the requests that wait at the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from ...infra.ledger import Row

PATIENCE_SECONDS = 0.05  # with the query before, which may hang on a broken connection

Found = dict[bytes, Row]


class SharedQuery:
    """Each lookup is answered by a query that began after it was asked, so nothing is stale."""

    def __init__(self, fetch: Callable[[list[bytes]], Awaitable[list[Row]]], column: str) -> None:
        """`fetch` gives the rows that have one of its values in `column`."""
        self._fetch, self._column = fetch, column
        self._wanted: set[bytes] = set()
        self._next: asyncio.Task[Found] | None = None
        self._last: asyncio.Task[Found] | None = None

    async def rows(self, values: Iterable[bytes]) -> Found:
        """It may have other requests' rows too."""
        self._wanted.update(values)
        if not self._next:
            self._next = self._last = asyncio.create_task(self._ask(self._last))
        return await asyncio.shield(self._next)

    async def _ask(self, earlier: asyncio.Task[Found] | None) -> Found:
        if earlier and not earlier.done():
            await asyncio.wait([earlier], timeout=PATIENCE_SECONDS)
        wanted, self._wanted, self._next = self._wanted, set(), None
        return {row[self._column]: row for row in await self._fetch(list(wanted))}
