"""The calls of one key or one run, in their order."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from ...infra.errors import ToolrailError
from ...producers.agent.journal import Journal
from ..admin.story import CallSummary
from ..measure.transcript import Transcript
from ..runs import opened_store
from .visit import Visit, Visiting

LANE_CALLS = 200
RUN_CALLS = 2000

router = APIRouter()


class Span(NamedTuple):
    """In percent of the chart's width."""

    call: CallSummary
    left: float
    waited: float
    ran: float


@router.get("/lane")
async def show_lane(visit: Visiting, toolset: str, key: str) -> Response:
    where = {"toolset": toolset, "key": key, "tenant": visit.caller.tenant()}
    return await _timeline(visit, "Key", key, where, LANE_CALLS, _as_run)


@router.get("/run")
async def show_run(visit: Visiting, id: str, tenant: str = "") -> Response:
    where = {"run_id": id, "tenant": visit.caller.tenant(tenant)}
    saved = await _saved(visit, id, where["tenant"])
    return await _timeline(visit, "Run", id, where, RUN_CALLS, _as_asked, saved)


async def _timeline(
    visit: Visit,
    kind: str,
    name: str,
    where: dict[str, Any],
    most: int,
    order: Any,
    saved: Any = None,
) -> Response:
    calls = await visit.admin.calls(**where, limit=most + 1)
    oldest_first = calls[:most][::-1]
    spans = _spans(sorted(oldest_first, key=order))
    more = {name: value for name, value in where.items() if value} if calls[most:] else None
    return visit.page("timeline.html", kind=kind, name=name, spans=spans, more=more, saved=saved)


async def _saved(visit: Visit, id: str, tenant: str | None) -> dict[str, Any] | str | None:
    """The conversation, or why it can't be read."""
    settings = visit.gateway.settings
    if not (settings.runs and "operate" in visit.caller.roles):
        return None
    try:
        async with opened_store(settings.runs) as store:
            journal = Journal(store, settings.namespace, tenant, id)
            return Transcript(journal.state).story() if await journal.load() else None
    except ToolrailError:
        return "The saved conversation can't be read. Check TOOLRAIL_RUNS."


def _began(call: CallSummary) -> datetime | None:
    """Its last attempt, or its end if it was refused."""
    has_run = call.attempts and call.state not in ("incoming", "delayed", "waiting", "awaiting")
    return call.started_at if has_run and call.started_at else call.finished_at


def _as_run(call: CallSummary) -> tuple[bool, datetime]:
    return not _began(call), _began(call) or call.admitted_at


def _as_asked(call: CallSummary) -> tuple[int, ...]:
    """The loop's ids end in a turn and a position. Other calls stay as they were admitted."""
    place = re.search(r"[:#](\d{1,9})\.(\d{1,9})$", call.id)
    return tuple(map(int, place.groups())) if place else ()


def _spans(calls: list[CallSummary]) -> list[Span]:
    """Moments are evenly spaced, so that order and overlap show however far apart they are."""
    times = {
        at for call in calls for at in (call.admitted_at, _began(call), call.finished_at) if at
    }
    places = {at: rank * 99 / len(times) for rank, at in enumerate(sorted(times))}
    spans = []
    for call in calls:
        left, began, right = (
            places[at] if at else 99 for at in (call.admitted_at, _began(call), call.finished_at)
        )
        began = max(left, min(began, right))
        spans.append(Span(call, left, began - left, max(right - began, 0.6)))
    return spans
