"""The fleet and its tools over time."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Response

from .charts import ceiling
from .receipts import receipt
from .visit import Operating, Visiting, go_to

router = APIRouter()

Window = Literal["5m", "1h", "24h", "7d"]
_WINDOWS = {
    "5m": timedelta(minutes=5),
    "1h": timedelta(hours=1),
    "24h": timedelta(days=1),
    "7d": timedelta(days=7),
}


def _since(window: Window) -> datetime:
    return datetime.now(UTC) - _WINDOWS[window]


@router.get("/")
async def overview(visit: Visiting, window: Window = "1h") -> Response:
    caller, admin = visit.caller, visit.admin
    if "operate" not in caller.roles:
        return go_to("/approvals")
    steps = await admin.activity(tenant=caller.tenant(), since=_since(window))
    causes = await admin.dead_letter_summary(tenant=caller.tenant())
    return visit.page(
        "overview.html",
        window=window,
        steps=steps,
        step_seconds=_WINDOWS[window].total_seconds() / len(steps),
        ceiling=ceiling,
        dead_letters=sum(cause.count for cause in causes),
        fleet=await admin.status() if caller.sees_fleet else None,
        schedules=await admin.schedules() if caller.sees_fleet else [],
    )


@router.post("/pause")
async def pause(visit: Operating, toolset: str | None = None, tool: str | None = None) -> Response:
    visit.caller.require_fleet()
    await visit.admin.pause(tool=tool, toolset=toolset)
    return receipt("paused")


@router.post("/resume")
async def resume(visit: Operating, toolset: str | None = None, tool: str | None = None) -> Response:
    visit.caller.require_fleet()
    others = await visit.admin.resume(tool=tool, toolset=toolset)
    return receipt("still_paused" if others else "resumed")


@router.post("/schedule/pause")
async def pause_schedule(visit: Operating, toolset: str, name: str) -> Response:
    visit.caller.require_fleet()
    await visit.admin.pause_schedule(name, toolset=toolset)
    return receipt("paused")


@router.post("/schedule/resume")
async def resume_schedule(visit: Operating, toolset: str, name: str) -> Response:
    visit.caller.require_fleet()
    await visit.admin.resume_schedule(name, toolset=toolset)
    return receipt("resumed")


@router.get("/tools")
async def tools(visit: Operating, window: Window = "24h", name: str | None = None) -> Response:
    found = await visit.admin.stats(tool=name, tenant=visit.caller.tenant(), since=_since(window))
    return visit.page("tool.html" if name else "tools.html", window=window, name=name, tools=found)
