"""The filter bar and the pages of a list."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from ..filters import fields_of, read_time
from .visit import Visit

PAGE_ITEMS = 50
MAX_BACK_PAGES = 20  # whose cursors an address carries


class Listing:
    """What the query asks for. `typed` is as it was written, and `where` as `Admin` takes it."""

    def __init__(self, visit: Visit, kind: Any) -> None:
        self._query = query = visit.request.query_params
        self.fields = fields_of(kind)
        self.typed = {name: query[name] for name in self.fields if query.get(name)}
        self.where: dict[str, Any] = {
            **self.typed,
            "tenant": visit.caller.tenant(self.typed.get("tenant")),
        }
        for name in (name for name in self.typed if self.fields[name][0]):
            time = read_time(self.typed[name])
            self.where[name] = time if time.tzinfo else time.replace(tzinfo=UTC)  # as pages show it

    @property
    def fixed(self) -> dict[str, str]:
        """With each time as an instant, for a preview's button."""
        return {
            n: self.where[n].isoformat() if self.fields[n][0] else t for n, t in self.typed.items()
        }

    def up_to(self, now: datetime) -> tuple[dict[str, Any], dict[str, str]]:
        """`where` and `fixed` for a preview. What comes later is not what was previewed."""
        until = min(now, self.where.get("until", now))
        return self.where | {"until": until}, self.fixed | {"until": until.isoformat()}

    async def page(
        self, fetch: Callable[[str | None, int], Awaitable[list[Any]]]
    ) -> dict[str, Any]:
        """`fetch` takes a cursor and a count."""
        trail, text = self._query.getlist("after"), self._query.get("from", "")
        start = int(text) if trail and text.isdecimal() and len(text) < 12 else 0
        items = await fetch(trail[-1] if trail else None, PAGE_ITEMS + 1)

        def to(trail: list[str], start: int) -> str:
            place = {"after": trail[-MAX_BACK_PAGES:], "from": start} if trail else {}
            return "?" + urlencode(self.typed | place, doseq=True)

        more = items[PAGE_ITEMS:] and to([*trail, items[PAGE_ITEMS - 1].cursor], start + PAGE_ITEMS)
        back = trail and to(trail[:-1], start - PAGE_ITEMS)
        return {"rows": items[:PAGE_ITEMS], "start": start, "next": more, "back": back}
