"""The fleet and its tools over time."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Response

from ..admin.stats import Period
from ..admin.status import FleetStatus
from .render import duration, link
from .visit import Operating, Visiting, go_to

LONG_WAIT_SECONDS = 60
RECENT_STEPS, FAILING_SHARE = 5, 0.1  # of the chart's steps, and of the calls that ended in them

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
    steps, letters = await asyncio.gather(
        admin.activity(tenant=caller.tenant(), since=_since(window)),
        visit.admin.count_letters({"tenant": caller.tenant()}),
    )
    fleet = await visit.status() if caller.sees_fleet else None
    return visit.page(
        "overview.html",
        window=window,
        steps=steps,
        step_seconds=_WINDOWS[window].total_seconds() / len(steps),
        ceiling=_ceiling,
        dead_letters=letters,
        fleet=fleet,
        schedules=await admin.schedules() if fleet else [],
        troubles=[*(_of_fleet(fleet) if fleet else ()), *_of_calls(steps, letters, window)],
    )


def _of_fleet(fleet: FleetStatus) -> Iterator[tuple[str, str]]:
    """What is wrong, and where to go."""
    if fleet.kafka_error:
        yield f"Kafka does not answer, so no call comes in. {fleet.kafka_error}", "#toolsets"
    if not fleet.toolsets:
        yield "No worker has run yet.", "#toolsets"
    for each in fleet.toolsets:
        waiting = link("/calls", toolset=each.name, state="incoming,waiting")
        if each.unowned_partitions:
            yield f"Partitions of {each.name} with no worker: {each.unowned_partitions}.", "#more"
        if each.lost_records:
            yield f"Kafka deleted unread calls of {each.name}: {each.lost_records:,}.", "#toolsets"
        if each.oldest_wait and each.oldest_wait.seconds > LONG_WAIT_SECONDS:
            yield f"A call of {each.name} has waited {duration(each.oldest_wait.seconds)}.", waiting
    for pause in fleet.pauses:
        to = link("/tools", name=pause.tool) if pause.tool else "#toolsets"
        yield f"{pause.tool or pause.toolset} is paused.", to
    for breaker in fleet.open_breakers:
        yield f"The breaker of {breaker.tool} is open.", link("/calls", tool=breaker.tool)
    for limit in (each for each in fleet.limits if each.shut_until):
        yield f"The limit {limit.name} is shut.", "#more"
    for hot in (each for each in fleet.hot_keys if each.held):
        yield f"A dead letter holds {hot.key}.", link("/dead-letters", key=hot.key)


def _of_calls(steps: list[Period], letters: int, window: Window) -> Iterator[tuple[str, str]]:
    if letters:
        yield f"Dead letters that wait for a decision: {letters:,}.", "/dead-letters"
    recent = steps[-RECENT_STEPS:]
    calls, failed = sum(step.calls for step in recent), sum(step.failed for step in recent)
    if failed > calls * FAILING_SHARE:
        to = link("/calls", outcome="failed", since=window)
        yield f"{failed:,} of the last {calls:,} calls failed.", to


def _ceiling(values: Sequence[float | None]) -> float:
    """The round number at the top of an axis."""
    most = max(filter(None, values), default=1)
    unit = 10.0 ** math.floor(math.log10(most))
    return next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= most * (1 - 1e-9))


@router.post("/fleet/{action}")
async def pause_or_resume(
    visit: Operating,
    action: Literal["pause", "resume"],
    toolset: str | None = None,
    tool: str | None = None,
    schedule: str | None = None,
    limit: str | None = None,
) -> Response:
    visit.caller.require_fleet()
    if schedule:
        await getattr(visit.admin, f"{action}_schedule")(schedule, toolset=toolset)
    else:
        await getattr(visit.admin, action)(limit, tool=tool, toolset=toolset)
    return go_to("/paused", toolset=toolset, tool=tool, schedule=schedule, limit=limit)


@router.get("/paused")
async def show_pause(
    visit: Operating, toolset: str = "", tool: str = "", schedule: str = "", limit: str = ""
) -> Response:
    """As it is now, and with no button under the pointer."""
    visit.caller.require_fleet()
    name = schedule or limit or tool or toolset
    if schedule:
        is_paused = await visit.admin.is_schedule_paused(schedule, toolset)
        news = "is paused" if is_paused else "is not paused"
    elif limit:
        shut = [each.name for each in (await visit.status()).limits if each.shut_until]
        news = "is shut" if limit in shut else "is open"
    elif pauses := await visit.admin.pauses_of(tool or None, toolset or None):
        is_own = any(each["tool"] == (tool or None) for each in pauses)
        news = "is paused" if is_own else f"is still paused, since all of {pauses[0]['toolset']} is"
    else:
        news = "is not paused"
    return visit.page("paused.html", news=f"{name} {news}.")


@router.get("/tools")
async def tools(
    visit: Operating,
    window: Window = "24h",
    name: str | None = None,
    sort: Literal["calls", "failed", "p95_seconds"] = "calls",
) -> Response:
    found = await visit.admin.tool_stats(name, visit.caller.tenant(), _since(window))
    if name:
        pauses = await visit.admin.pauses_of(name)
        return visit.page("tool.html", window=window, name=name, tools=found, pauses=pauses)
    found.sort(key=lambda each: -getattr(each, sort))
    return visit.page("tools.html", window=window, sort=sort, tools=found)
