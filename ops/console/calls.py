"""Calls: their lists, their stories, and approving them."""

import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Response

from ..admin import NotFound
from ..admin.session import LETTER
from ..admin.story import Story
from ..gateway.calls import MAX_REASON_CHARS
from ..gateway.locations import Location
from ..gateway.parameters import first, page_of
from ..gateway.problems import Problem
from .charts import timeline
from .receipts import receipt
from .render import relative
from .visit import Operating, Visit, Visiting

PAGE_ITEMS = 50
TIMELINE_CALLS = 200

router = APIRouter()


async def _named(visit: Visiting, toolset: str, id: str, tenant: str = "") -> dict[str, Any]:
    """The call that the query names, as `Admin`'s decisions take it."""
    caller = visit.caller
    return {"id": id, "toolset": toolset, "tenant": caller.tenant(tenant), "by": caller.actor()}


Named = Annotated[dict[str, Any], Depends(_named)]


async def _seen(call: Named, revision: int) -> dict[str, Any]:
    """A form holds only for the call as its page showed it."""
    return call | {"revision": revision}


Seen = Annotated[dict[str, Any], Depends(_seen)]


async def story_of(visit: Visit, call: dict[str, Any]) -> Story:
    place = Location(call["toolset"], call["id"])
    if not (row := await place.find(visit.gateway, visit.caller, call["tenant"])):
        raise NotFound("The call is not admitted yet, or unknown.")
    return await visit.admin.story_for(visit.caller, row)


@contextlib.asynccontextmanager
async def deciding(visit: Visit, call: dict[str, Any]) -> AsyncIterator[None]:
    """Say who was first, which in a double click is the visitor."""
    try:
        yield
    except NotFound:
        events = (await story_of(visit, call)).events
        if not (last := next((each for each in reversed(events) if each.actor), None)):
            raise
        detail = f"Nothing more was done. It was {last.kind} by {last.actor}, {relative(last.at)}."
        raise Problem(409, "refused", detail) from None


async def call_page(visit: Visit, story: Story, **form: Any) -> Response:
    """`form` is what a dead letter's form was sent with, and why it comes back."""
    form = {"typed": None, "ticked": (), "question": None} | form
    letter = None
    if story.state in LETTER and "operate" in visit.caller.roles:
        with contextlib.suppress(NotFound):  # it has just been settled
            names = {"toolset": story.toolset, "tenant": story.tenant or ""}
            letter = await visit.admin.dead_letter(story.id, **names)
    return visit.page("call.html", call=story, letter=letter, **form)


@router.get("/calls")
async def list_calls(
    visit: Visiting,
    state: str = "",
    tool: str = "",
    key: str = "",
    principal: str = "",
    run_id: str = "",
    tenant: str = "",
    after: str | None = None,
) -> Response:
    filters = {"state": state, "tool": tool, "key": key, "principal": principal, "run_id": run_id}
    where: dict[str, Any] = {name: value for name, value in filters.items() if value}
    calls = await visit.admin.calls(
        **where, tenant=visit.caller.tenant(tenant or None), limit=PAGE_ITEMS + 1, after=after
    )
    where |= {"tenant": tenant} if tenant else {}
    return visit.page("calls.html", where=where, page=page_of(calls, PAGE_ITEMS))


@router.get("/call")
async def show_call(visit: Visiting, call: Named) -> Response:
    return await call_page(visit, await story_of(visit, call))


@router.get("/lane")
async def show_lane(visit: Visiting, toolset: str, key: str) -> Response:
    where = {"toolset": toolset, "key": key, "tenant": visit.caller.tenant()}
    return await _timeline(visit, "Key", key, where)


@router.get("/run")
async def show_run(visit: Visiting, id: str, tenant: str = "") -> Response:
    return await _timeline(visit, "Run", id, {"run_id": id, "tenant": visit.caller.tenant(tenant)})


async def _timeline(visit: Visit, kind: str, name: str, where: dict[str, Any]) -> Response:
    calls = await visit.admin.calls(**where, limit=TIMELINE_CALLS + 1)
    spans, seconds = timeline(calls[:TIMELINE_CALLS][::-1])
    more = len(calls) > TIMELINE_CALLS
    return visit.page("timeline.html", kind=kind, name=name, spans=spans, total=seconds, more=more)


@router.post("/call/cancel")
async def cancel(visit: Operating, call: Named) -> Response:
    return receipt(await visit.admin.cancel(**call), call)


@router.get("/approvals")
async def list_approvals(visit: Visiting, after: str | None = None) -> Response:
    visit.caller.require("approve")
    waiting = visit.admin.approvals(tenant=visit.caller.tenant(), after=after)
    page = page_of(await first(waiting, PAGE_ITEMS + 1), PAGE_ITEMS)
    return visit.page("approvals.html", page=page)


@router.post("/call/approve")
async def approve(visit: Visiting, call: Seen) -> Response:
    visit.caller.require("approve")
    async with deciding(visit, call):
        await visit.admin.approve(**call)
    return receipt("approved", call)


@router.post("/call/deny")
async def deny(
    visit: Visiting, call: Seen, reason: Annotated[str, Form(max_length=MAX_REASON_CHARS)] = ""
) -> Response:
    visit.caller.require("approve")
    async with deciding(visit, call):
        await visit.admin.deny(**call, reason=reason)
    return receipt("denied", call)
