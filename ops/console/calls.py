"""Calls: finding them, their stories, and cancelling many."""

import contextlib
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from ..admin import NotFound
from ..admin.calls import Match
from ..admin.session import LETTER
from ..admin.story import Story
from ..filters import BadFilter, CallFilter
from ..gateway.locations import Location
from ..gateway.parameters import first
from .lists import Listing
from .render import call_link, link
from .visit import Operating, Visit, Visiting, go_to

router = APIRouter()


async def named(visit: Visiting, toolset: str, id: str, tenant: str = "") -> dict[str, Any]:
    """The call that the query names, as `Admin`'s decisions take it."""
    caller = visit.caller
    return {"id": id, "toolset": toolset, "tenant": caller.tenant(tenant), "by": caller.actor()}


Named = Annotated[dict[str, Any], Depends(named)]


async def story_of(visit: Visit, call: dict[str, Any]) -> Story:
    place = Location(call["toolset"], call["id"])
    if not (row := await place.find(visit.gateway, visit.caller, call["tenant"])):
        raise NotFound(" ".join(["The ledger has no such call.", *await _unadmitted(visit)]))
    return await visit.admin.story_for(visit.caller, row)


async def _unadmitted(visit: Visit) -> list[str]:
    """Why a call that was sent may not be in the ledger yet. The counts are every tenant's."""
    fleet, reasons = await visit.status(), []
    for each in fleet.toolsets:
        if not any(worker.alive and worker.toolset == each.name for worker in fleet.workers):
            reasons.append(f"No worker of {each.name} runs.")
        if each.unread and visit.caller.sees_fleet:
            reasons.append(f"Unread calls of {each.name} in Kafka: {each.unread:,}.")
    return reasons


async def call_page(visit: Visit, story: Story, **form: Any) -> Response:
    """`form` has what was `typed` into a form of the page, and its `error`."""
    letter = None
    if story.state in LETTER and "operate" in visit.caller.roles:
        with contextlib.suppress(NotFound):  # it has just been settled
            names = {"toolset": story.toolset, "tenant": story.tenant or ""}
            letter = await visit.admin.dead_letter(story.id, **names)
    return visit.page("call.html", call=story, letter=letter, **form)


@router.get("/call")
async def show_call(visit: Visiting, call: Named) -> Response:
    return await call_page(visit, await story_of(visit, call))


@router.get("/calls")
async def list_calls(visit: Visiting) -> Response:
    listing = Listing(visit, CallFilter)
    page = await listing.page(lambda at, n: visit.admin.calls(**listing.where, after=at, limit=n))
    return visit.page(
        "calls.html", listing=listing, page=page, near=await near(visit, listing, page)
    )


async def near(visit: Visit, listing: Listing, page: dict[str, Any]) -> list[tuple[Match, str]]:
    """For a filter that finds nothing, what it may have meant."""
    texts = [listing.typed.get(name) for name in ("key", "tool", "code", "principal", "run_id")]
    found = [await _matches(visit, text) for text in texts if text and not page["rows"]]
    return [(m, to) for each in found for m, to in each if listing.typed.get(m.field) != m.value]


async def _matches(visit: Visit, text: str) -> list[tuple[Match, str]]:
    def address(match: Match) -> str:
        if match.field == "id":
            return call_link(match.call)
        if match.field == "run_id" and match.call and not visit.caller.sees_fleet:
            return link("/run", id=match.value, tenant=match.call.tenant or "")
        return link("/calls", **{match.field: match.value})

    found = await visit.admin.search(text, tenant=visit.caller.tenant())
    return [(match, address(match)) for match in found]


@router.get("/search")
async def search(visit: Visiting, q: str = "") -> Response:
    found = await _matches(visit, q)
    # Another spelling of an id may be another call, so that is only offered.
    if len(found) == 1 and q.strip() in found[0][0].value:
        return go_to(found[0][1])
    reasons = [] if found else await _unadmitted(visit)
    return visit.page("search.html", q=q, near=found, reasons=reasons)


@router.get("/approvals")
async def list_approvals(visit: Visiting) -> Response:
    visit.caller.require("approve")
    tenant, listing = visit.caller.tenant(), Listing(visit, CallFilter)
    page = await listing.page(
        lambda at, n: first(visit.admin.approvals(tenant=tenant, after=at), n)
    )
    return visit.page("approvals.html", page=page)


def _to_cancel(visit: Visit) -> Listing:
    if not (listing := Listing(visit, CallFilter)).typed:
        raise BadFilter("Filter the calls first. Nothing was cancelled.")
    return listing


@router.get("/calls/cancel")
async def preview_cancel(visit: Operating) -> Response:
    """After the button too, since what is left to cancel is what is true now."""
    listing = _to_cancel(visit)
    where, fixed = listing.up_to(datetime.now(UTC))
    plan = await visit.admin.cancel_many(dry_run=True, **where)
    return visit.page("cancel.html", listing=listing, fixed=fixed, plan=plan)


@router.post("/calls/cancel")
async def cancel_calls(visit: Operating) -> Response:
    listing = _to_cancel(visit)
    await visit.admin.cancel_many(by=visit.caller.actor(), **listing.where)
    return go_to("/calls/cancel", **listing.fixed)
