"""Approving and denying calls."""

import json
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from ...contracts.messages import Principal, only_key
from ...contracts.results import unicode
from ...infra.errors import ToolrailError
from ...infra.ledger import decoded
from .cursors import EPOCH, cursor, read_cursor
from .decisions import actor, deciding
from .session import Session, as_bytes
from .views import shown_call

PAGE_CALLS = 100


class Approval(BaseModel):
    """A call that waits for a decision."""

    id: str
    toolset: str
    tenant: str | None
    revision: int
    tool: str
    key: str | None
    keys: list[str] = Field(default_factory=only_key)
    principal: Principal | None
    arguments: Any
    autonomy: Literal["confirm", "escalate"]
    preview: str
    at: datetime
    expires_at: datetime
    cursor: str


class OwnCall(ToolrailError):
    """Its caller may not approve a call that is escalated."""


class Approvals(Session):
    async def approvals(
        self, *, tenant: str | None = None, after: str | None = None
    ) -> AsyncIterator[Approval]:
        """The calls that await approval, the one that expires soonest first.

        To go on from one of them, give its `cursor` as `after`.
        """
        query, redaction = self._ledger.sql.awaiting_after, await self._redaction()
        place = read_cursor(after) if after else (EPOCH, b"")
        while page := await self._fetch(query, as_bytes(tenant), *place, PAGE_CALLS):
            for row in page:
                place = row["due_at"], row["call_hash"]
                principal, arguments, _ = shown_call(row, redaction)
                shown = {"principal": principal, "arguments": arguments}
                seen = {"revision": row["revision"], "cursor": cursor(*place)}
                yield Approval.model_validate(json.loads(row["notice"]) | shown | seen)

    async def approve(
        self,
        id: str,
        *,
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
        revision: int | None = None,
    ) -> None:
        """Let a call run, with exactly the arguments that it has. It joins the back of its lane."""
        seen = await self._find(id, toolset, tenant, ("awaiting",), revision)
        async with deciding(self, seen, by) as decision:
            if decision.row["overdue"]:
                raise ToolrailError(f"It is too late to approve {id!r}. Nothing was run.")
            autonomy = await decision.approve()
            if autonomy == "escalate" and decoded(seen["principal"]) == (by or actor(by)):
                raise OwnCall("Someone other than its caller must approve this call.")
            await decision.note("approved")

    async def deny(
        self,
        id: str,
        *,
        reason: str = "",
        by: str | None = None,
        toolset: str | None = None,
        tenant: str | None = None,
        revision: int | None = None,
    ) -> None:
        """End a call that awaits approval. The model is told the reason."""
        seen = await self._find(id, toolset, tenant, ("awaiting",), revision)
        async with deciding(self, seen, by) as decision:
            await decision.deny(unicode(f"The call was denied, and was not run. {reason}".strip()))
            await decision.note("denied", reason)
