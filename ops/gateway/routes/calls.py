"""Seeing, approving and cancelling calls."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, StrictBool, model_validator

from ....contracts.bounds import MAX_MESSAGE_CHARS
from ....contracts.messages import Id
from ...admin import NotFound
from ...admin.approvals import Approval
from ...admin.cancels import Cancellation
from ...admin.story import CallSummary, Story
from ..gateway import Open
from ..locations import Located
from ..parameters import (
    Anyone,
    Approver,
    CallFilter,
    NoQuery,
    OfTenant,
    Operator,
    Page,
    Paging,
    Seen,
    Segment,
    Whose,
    first,
    page_of,
    within,
)
from ..problems import Problem

MAX_REASON_CHARS = MAX_MESSAGE_CHARS // 2  # it is part of a message

router = APIRouter(prefix="/v1")


class ApprovalPaging(OfTenant, Paging):
    pass


class CallPaging(CallFilter, Paging):
    pass


class BulkCancel(CallFilter):
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _is_narrowed(self) -> Self:
        if not self.model_dump(exclude_none=True, exclude={"dry_run"}):
            raise ValueError("give a filter, such as `tool` or `toolset`")
        return self


class Decision(Seen):
    by: Id | None = Field(default=None, description="Counts for a key that acts for users.")


class Denial(Decision):
    reason: str = Field(default="", max_length=MAX_REASON_CHARS)


class Done(BaseModel):
    """The decision is stored. Workers act on it."""

    outcome: Literal[
        "approved", "denied", "cancelled", "requested", "finished", "replayed", "resolved",
        "discarded", "would_replay",
    ]  # fmt: skip


@router.get("/calls", tags=["calls"], response_model=Page[CallSummary])
async def list_calls(gateway: Open, caller: Anyone, query: Annotated[CallPaging, Query()]) -> Any:
    """Newest first."""
    own, where = caller.only_principal, within(caller, query)
    if own and where["principal"] not in (None, own):
        raise Problem(403, "other_principal", "This token sees only its own principal's calls.")
    where["principal"] = own or where["principal"]
    async with gateway.rates.turn(caller.name):  # it may scan the ledger
        calls = await gateway.admin.calls(**where | {"limit": where["limit"] + 1})
    return page_of(calls, query.limit)


@router.get("/calls/{toolset}/{id}/story", tags=["calls"])
async def get_story(place: Located, gateway: Open, caller: Anyone, query: Whose) -> Story:
    """What has happened to a call and, while it waits, why."""
    if not (row := await place.find(gateway, caller, query.tenant)):
        raise NotFound("The call is not admitted yet, or unknown.")
    return await gateway.admin.story_for(caller, row)


@router.post("/calls/{toolset}/{id}/cancel", tags=["calls"])
async def cancel_call(place: Located, gateway: Open, caller: Operator, query: Whose) -> Done:
    """For a call that has started it is only `requested`, and too late for one that `finished`."""
    if place.digest and not await place.find(gateway, caller, query.tenant):
        raise NotFound("The call is not admitted yet, or unknown.")
    by, tenant = caller.actor(), caller.tenant(query.tenant)
    outcome = await gateway.admin.cancel(place.id, by=by, toolset=place.toolset, tenant=tenant)
    return Done(outcome=outcome)


@router.post("/calls/cancel", tags=["calls"])
async def cancel_calls(
    gateway: Open, caller: Operator, query: NoQuery, body: BulkCancel
) -> Cancellation:
    """Cancel the admitted calls that match every filter."""
    async with gateway.rates.turn(caller.name):
        return await gateway.admin.cancel_many(**within(caller, body), by=caller.actor())


@router.get("/approvals", tags=["approvals"], response_model=Page[Approval])
async def list_approvals(
    gateway: Open, caller: Approver, query: Annotated[ApprovalPaging, Query()]
) -> Any:
    """The calls that await approval, the one that expires soonest first."""
    waiting = gateway.admin.approvals(tenant=caller.tenant(query.tenant), after=query.after)
    return page_of(await first(waiting, query.limit + 1), query.limit)


@router.post("/approvals/{toolset}/{id}/approve", tags=["approvals"])
async def approve_call(
    toolset: Segment,
    id: Segment,
    gateway: Open,
    caller: Approver,
    query: Whose,
    body: Decision | None = None,
) -> Done:
    """Let a call run, with exactly the arguments that it has."""
    body, tenant = body or Decision(), caller.tenant(query.tenant)
    fields: dict[str, Any] = {**dict(body), "by": caller.actor(body.by)}
    await gateway.admin.approve(id, **fields, toolset=toolset, tenant=tenant)
    return Done(outcome="approved")


@router.post("/approvals/{toolset}/{id}/deny", tags=["approvals"])
async def deny_call(
    toolset: Segment,
    id: Segment,
    gateway: Open,
    caller: Approver,
    query: Whose,
    body: Denial | None = None,
) -> Done:
    """End a call that awaits approval. The model is told the reason."""
    body, tenant = body or Denial(), caller.tenant(query.tenant)
    fields: dict[str, Any] = {**dict(body), "by": caller.actor(body.by)}
    await gateway.admin.deny(id, **fields, toolset=toolset, tenant=tenant)
    return Done(outcome="denied")
