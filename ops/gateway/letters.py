"""Dead letters."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, Field, StrictBool

from ..admin.filters import Filter
from ..admin.letters import Cause, Letter
from ..admin.replay import Replay
from .caller import Caller
from .calls import Done
from .gateway import Open
from .parameters import (
    Exact,
    NoQuery,
    OfTenant,
    Operator,
    Page,
    Paging,
    Segment,
    Whose,
    first,
    page_of,
)

router = APIRouter(prefix="/v1/dead-letters", tags=["dead letters"])


class LetterFilter(OfTenant):
    toolset: str | None = None
    tool: str | None = None
    code: str | None = None
    key: str | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None

    def within(self, caller: Caller) -> Filter:
        where: Any = {name: getattr(self, name) for name in LetterFilter.model_fields}
        return Filter(**where | {"tenant": caller.tenant(self.tenant)})  # type: ignore[typeddict-item]


class LetterPaging(LetterFilter, Paging):
    pass


class Flags(Exact):
    include_unknown: StrictBool = Field(default=False, description="Risk repeating a write.")
    ignore_deadline: StrictBool = False
    dry_run: StrictBool = False


class BulkReplay(LetterFilter, Flags):
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="A second.")


class OneReplay(Flags):
    arguments: dict[str, Any] | str | None = Field(default=None, description="New ones.")


class Resolution(Exact):
    applied: StrictBool
    output: Any = None


@router.get("", response_model=Page[Letter])
async def list_dead_letters(
    gateway: Open, caller: Operator, query: Annotated[LetterPaging, Query()]
) -> Any:
    """The open dead letters, oldest first."""
    letters = gateway.admin.dead_letters(after=query.after, **query.within(caller))
    return page_of(await first(letters, query.limit + 1), query.limit)


@router.get("/summary")
async def summarize_dead_letters(
    gateway: Open, caller: Operator, query: Annotated[LetterFilter, Query()]
) -> list[Cause]:
    """By tool and cause, the most frequent first."""
    return await gateway.admin.dead_letter_summary(**query.within(caller))


@router.post("/replay")
async def replay_dead_letters(
    gateway: Open, caller: Operator, query: NoQuery, body: BulkReplay
) -> Replay:
    """Hand those that match, and are safe to repeat, back to the workers. `{}` matches all."""
    return await gateway.admin.replay(
        include_unknown=body.include_unknown,
        ignore_deadline=body.ignore_deadline,
        dry_run=body.dry_run,
        rate=body.rate,
        by=caller.actor(),
        **body.within(caller),
    )


@router.get("/{toolset}/{id}")
async def get_dead_letter(
    toolset: Segment, id: Segment, gateway: Open, caller: Operator, query: Whose
) -> Letter:
    """One open dead letter, with its events."""
    return await gateway.admin.dead_letter(id, toolset=toolset, tenant=caller.tenant(query.tenant))


@router.post("/{toolset}/{id}/replay")
async def replay_dead_letter(
    toolset: Segment,
    id: Segment,
    gateway: Open,
    caller: Operator,
    query: Whose,
    body: OneReplay | None = None,
) -> Done:
    """Replay one letter, with new arguments if they are given."""
    body, tenant = body or OneReplay(), caller.tenant(query.tenant)
    by = caller.actor()
    await gateway.admin.replay_one(id, **dict(body), by=by, toolset=toolset, tenant=tenant)
    return Done(outcome="would_replay" if body.dry_run else "replayed")


@router.post("/{toolset}/{id}/resolve")
async def resolve_dead_letter(
    toolset: Segment, id: Segment, gateway: Open, caller: Operator, query: Whose, body: Resolution
) -> Done:
    """Settle a letter with a new revision: `ok` with this output, or else `cancelled`."""
    by, tenant = caller.actor(), caller.tenant(query.tenant)
    await gateway.admin.resolve(id, **dict(body), by=by, toolset=toolset, tenant=tenant)
    return Done(outcome="resolved")


@router.post("/{toolset}/{id}/discard")
async def discard_dead_letter(
    toolset: Segment, id: Segment, gateway: Open, caller: Operator, query: Whose
) -> Done:
    """Close a letter, and publish nothing."""
    tenant = caller.tenant(query.tenant)
    await gateway.admin.discard(id, by=caller.actor(), toolset=toolset, tenant=tenant)
    return Done(outcome="discarded")
