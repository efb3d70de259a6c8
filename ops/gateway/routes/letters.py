"""Dead letters."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Query, Request
from pydantic import Field, StrictBool, model_validator

from ...admin.letters import Cause, Letter
from ...admin.replay import Replay
from ..bodies import ExactRoute
from ..gateway import Open
from ..parameters import (
    MAX_WAIT_SECONDS,
    Exact,
    LetterFilter,
    NoQuery,
    Operator,
    Page,
    Paging,
    Seen,
    Segment,
    Whole,
    Whose,
    first,
    page_of,
    within,
)
from ..problems import Problem
from ..waiting import unless
from .calls import MAX_REASON_CHARS, Done

router = APIRouter(prefix="/v1/dead-letters", tags=["dead letters"], route_class=ExactRoute)


class LetterPaging(LetterFilter, Paging):
    pass


class Flags(Exact):
    include_unknown: StrictBool = Field(default=False, description="Risk repeating a write.")
    include_overtaken: StrictBool = Field(default=False, description="Risk undoing a later write.")
    ignore_deadline: StrictBool = False
    dry_run: StrictBool = False


class BulkReplay(LetterFilter, Flags):
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False, description="A second.")

    @model_validator(mode="after")
    def _risks_each_once(self) -> Self:
        if self.include_unknown and not (self.dry_run or dict(self)["until"]):
            raise ValueError("include_unknown needs `until`, the time when you saw the letters")
        return self


class OneReplay(Flags, Seen):
    arguments: dict[str, Any] | str | None = Field(default=None, description="New ones.")

    @model_validator(mode="after")
    def _risks_it_once(self) -> Self:
        if self.include_unknown and self.revision is None:
            raise ValueError("include_unknown needs the letter's `revision`")
        return self


class Discard(Seen):
    reason: str = Field(default="", max_length=MAX_REASON_CHARS)


class Resolution(Seen):
    applied: StrictBool
    output: Any = None


@router.get("", response_model=Page[Letter])
async def list_dead_letters(
    gateway: Open, caller: Operator, query: Annotated[LetterPaging, Query()]
) -> Any:
    """The open dead letters, oldest first."""
    limit = (where := within(caller, query)).pop("limit")
    return page_of(await first(gateway.admin.dead_letters(**where), limit + 1), limit)


@router.get("/summary")
async def summarize_dead_letters(
    gateway: Open, caller: Operator, query: Annotated[LetterFilter, Query()]
) -> Whole[Cause]:
    """By tool and cause, the most frequent first."""
    return Whole(items=await gateway.admin.dead_letter_summary(**within(caller, query)))


@router.post("/replay")
async def replay_dead_letters(
    request: Request, gateway: Open, caller: Operator, query: NoQuery, body: BulkReplay
) -> Replay:
    """Hand those that match, and are safe to repeat, back to the workers. `{}` matches all."""
    replaying = gateway.admin.replay(**within(caller, body), by=caller.actor())
    # The body has been read, so all that can still be received is the client's leaving.
    ends = request.receive(), gateway.closing.wait()
    if report := await unless(replaying, *ends, seconds=MAX_WAIT_SECONDS):
        return report
    raise Problem(503, "unfinished", "The replay was stopped partway. Ask again for the rest.")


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
    toolset: Segment,
    id: Segment,
    gateway: Open,
    caller: Operator,
    query: Whose,
    body: Discard | None = None,
) -> Done:
    """Close a letter, and publish nothing."""
    by, tenant = caller.actor(), caller.tenant(query.tenant)
    await gateway.admin.discard(id, **dict(body or {}), by=by, toolset=toolset, tenant=tenant)
    return Done(outcome="discarded")
