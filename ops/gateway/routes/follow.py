"""Polling a call, and following it by server-sent events. Any gateway can, from the ledger."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, format_sse_event

from ....contracts.messages import Notice, Result
from ....infra.errors import Unreachable
from ....infra.ledger import Row, decoded
from ....workers.for_ops import answerable
from ..answers import Unfinished, result_for, unfinished
from ..caller import Caller
from ..gateway import Gateway, Open
from ..locations import Located, Location, Taken
from ..parameters import MAX_WAIT_SECONDS, Anyone, OfTenant, Waiting, Whose
from ..problems import Problem

FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.02, 1

router = APIRouter(prefix="/v1/calls/{toolset}/{id}", tags=["calls"])


class Polling(Waiting, OfTenant):
    pass


@router.get("", responses={202: {"model": Unfinished}})
async def get_result(
    place: Located,
    response: Response,
    gateway: Open,
    caller: Anyone,
    query: Annotated[Polling, Query()],
) -> Result | Unfinished:
    """The call's latest result. An id that the ledger lacks may not be admitted yet, so is 202."""
    try:
        row = await place.find(gateway, caller, query.tenant)
        if not (row and row["result"]):
            tenant = _tenant(caller, row, query.tenant)
            async for _ in _ticks(gateway, query.wait, asyncio.Event()):
                row = await place.find(gateway, caller, tenant)
                if row and row["result"]:
                    break
    except Taken as taken:
        return taken.result
    if row and row["result"]:
        return await result_for(gateway, caller, row)
    answer = unfinished(place, row["state"] if row else "unknown")
    response.status_code, response.headers["Retry-After"] = 202, "1"
    return answer


@router.get("/events", response_class=StreamingResponse)
async def follow_call(place: Located, gateway: Open, caller: Anyone, query: Whose) -> Response:
    """`notice` events, then one `result` event. With no result it ends after 300 seconds."""
    row = None
    with contextlib.suppress(Taken):  # the stream will say so
        row = await place.find(gateway, caller, query.tenant)
    events = _events(gateway, caller, place, _tenant(caller, row, query.tenant))
    return EventSourceResponse(events, headers={"X-Accel-Buffering": "no"})


def _tenant(caller: Caller, row: Row | None, asked: str | None) -> str:
    """One for all further looks, so that they are all at the same call."""
    return (decoded(row["tenant"]) if row else caller.tenant(asked)) or ""


async def _ticks(gateway: Gateway, seconds: float, news: asyncio.Event) -> AsyncIterator[None]:
    until, pause = time.monotonic() + seconds, FIRST_PAUSE_SECONDS
    while (left := until - time.monotonic()) > 0 and not gateway.closing.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), min(pause, left))
        pause = FIRST_PAUSE_SECONDS if news.is_set() else min(pause * 1.5, MAX_PAUSE_SECONDS)
        news.clear()
        yield


async def _events(
    gateway: Gateway, caller: Caller, place: Location, tenant: str
) -> AsyncIterator[bytes]:
    asked = None
    # The client connects again after an outage, as it does after the time limit.
    following = gateway.link.following(place.toolset, place.id)
    with following as follower, contextlib.suppress(Unreachable, Problem):
        yield format_sse_event(comment="following")
        async for _ in _ticks(gateway, MAX_WAIT_SECONDS, follower.news):
            try:
                row = await place.find(gateway, caller, tenant)
            except Taken as taken:
                yield _event("result", taken.result)
                return
            if not row:
                yield format_sse_event(comment="not admitted yet, or unknown")
                continue
            while follower.notices:
                notice = follower.notices.popleft()
                if (notice.tenant or "") == tenant and notice.kind != "awaiting_approval":
                    yield _event("notice", _shown(notice, caller, row))
            if row["result"]:
                yield _event("result", await result_for(gateway, caller, row))
                return
            if row["state"] == "awaiting" and asked != row["fencing_token"]:
                asked = row["fencing_token"]
                request = await gateway.lookups.approval_request(row)
                yield _event("notice", _shown(request, caller, row))
            yield format_sse_event(comment=row["state"])


def _shown(notice: Notice, caller: Caller, row: Row) -> Notice:
    call = answerable(row["record"])
    metadata = call.metadata if call and caller.owns(row) else {}
    echo = {"reply": None, "metadata": metadata, "run_id": decoded(row["run_id"])}
    return notice.model_copy(update=echo)


def _event(name: str, message: Notice | Result) -> bytes:
    return format_sse_event(event=name, data_str=message.model_dump_json())
