"""What the gateway reads from the ledger beyond what `Admin` offers to everyone."""

import json
from datetime import datetime
from functools import cached_property, partial

from ...contracts.messages import Notice
from ...contracts.records import identify
from ...contracts.sensitive.sealing import Keys
from ...infra.ledger import Row
from ..admin import Admin, NotFound
from ..admin.decisions import actor
from ..admin.filters import filter_values
from ..admin.letters import Cause
from ..admin.session import Session
from ..admin.stats import ToolStats
from ..admin.story import Story
from ..filters import LetterFilter
from .caller import Caller
from .shared_query import SharedQuery


class Lookups(Session):
    """Each goes by an index, so any request may wait for it."""

    @cached_property
    def _calls(self) -> SharedQuery:
        return SharedQuery(partial(self._fetch, self._ledger.sql.calls_by_hash), "call_hash")

    async def calls(self, names: list[tuple[str, str | None, str]]) -> list[Row | None]:
        """The calls with these toolsets, tenants and ids."""
        hashes = [identify(*name) for name in names]
        found = await self._calls.rows(hashes)
        return [found.get(call_hash) for call_hash in hashes]

    async def by_hash(self, call_hash: bytes) -> Row | None:
        return (await self._calls.rows([call_hash])).get(call_hash)

    async def of_any_tenant(self, toolset: str, id: str) -> Row | None:
        try:
            return await self._find(id, toolset, None)
        except NotFound:
            return None

    async def secrets(self) -> tuple[bytes, bytes]:
        """For locations, and for completion tokens."""
        [(locations,)] = await self._fetch(self._ledger.sql.location_secret)
        [(tokens,)] = await self._fetch(self._ledger.sql.token_secret)
        return locations, tokens

    async def keys_with(self, public: str | None) -> Keys:
        """The sealing keys, read anew unless they are known to have this one."""
        is_current = self._keys.is_open and public in self._keys.public_keys
        return self._keys if is_current else await self._keyring()

    async def toolsets(self) -> list[str]:
        return [row["name"] for row in await self._fetch(self._ledger.sql.toolsets)]

    async def approval_request(self, call: Row) -> Notice:
        (stored,) = await self._fetch(self._ledger.sql.approval_notices, [call["call_hash"]])
        return Notice.model_validate(json.loads(stored[1]))


class GatewayAdmin(Admin):
    """With what the console's pages need."""

    async def story_for(self, caller: Caller, call: Row) -> Story:
        shared = ("tenant", "principal") if caller.only_principal else ("tenant",)
        return await self._story(
            call,
            shared=() if caller.sees_fleet else shared,
            details="operate" in caller.roles,
            decisions="approve" in caller.roles,
        )

    async def count_letters(self, where: LetterFilter) -> int:
        [(count,)] = await self._fetch(self._ledger.sql.count_letters, *filter_values(where))
        return int(count)

    async def count_replayed(self, by: str | None, since: datetime, note: str) -> int:
        query = self._ledger.sql.count_replayed
        [(count,)] = await self._fetch(query, actor(by), since, note.encode())
        return int(count)

    async def causes(self, where: LetterFilter, *, judge: bool) -> list[Cause]:
        return await self._causes(where, judge=judge)

    async def tool_stats(
        self, tool: str | None, tenant: str | None, since: datetime
    ) -> list[ToolStats]:
        """Only a single tool's have its sequences and arguments."""
        return await self._stats(tool, tenant, since, sample=bool(tool))

    async def is_schedule_paused(self, name: str, toolset: str) -> bool:
        return bool((await self._schedule(name, toolset))["paused"])

    async def pauses_of(self, tool: str | None, toolset: str | None = None) -> list[Row]:
        """Those that stop this tool, or the whole of this toolset."""
        toolset, _ = await self._named(None, tool, toolset)
        rows = await self._fetch(self._ledger.sql.every_pause)
        return [row for row in rows if row["toolset"] == toolset and row["tool"] in (None, tool)]
