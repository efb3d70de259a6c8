"""The tools, how they are used, and the fleet that runs them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ....contracts.dialects import Dialect, tool_definition
from ....contracts.messages import CatalogEntry
from ...admin.backlog import FleetBacklog
from ...admin.schedules import Schedule
from ...admin.shape import MAX_PARTITIONS
from ...admin.stats import Period, ToolStats
from ...admin.status import FleetStatus
from ..gateway import Open
from ..parameters import (
    Anyone,
    Exact,
    FleetOperator,
    Moment,
    NoQuery,
    OfTenant,
    Operator,
    Segment,
    Whole,
)

router = APIRouter(prefix="/v1")


class ToolQuery(Exact):
    dialect: Dialect | None = Field(default=None, description="Without it, catalog entries.")
    strict: bool = False
    tag: str | None = None


class Tools(BaseModel):
    tools: list[CatalogEntry] | list[dict[str, Any]]


class Span(OfTenant):
    since: Moment | None = Field(default=None, description="A day ago unless given.")


class ToolSpan(Span):
    tool: str | None = None


class Target(Exact):
    """One of the two."""

    tool: str | None = None
    toolset: str | None = None


class StillPaused(BaseModel):
    still_paused: list[str]


class Partitions(Exact):
    partitions: int = Field(ge=1, le=MAX_PARTITIONS)


@router.get("/tools", tags=["tools"])
async def list_tools(gateway: Open, caller: Anyone, query: Annotated[ToolQuery, Query()]) -> Tools:
    """The catalog. In a dialect, each tool is in the version that a call gets if it names none."""
    entries = [e for e in await gateway.link.sender.tools() if query.tag in (None, *e.tags)]
    if (dialect := query.dialect) is None:
        return Tools(tools=entries)
    lowest = reversed({entry.name: entry for entry in reversed(entries)}.values())
    return Tools(tools=[tool_definition(each, dialect, strict=query.strict) for each in lowest])


@router.get("/stats", tags=["tools"])
async def get_stats(
    gateway: Open, caller: Operator, query: Annotated[ToolSpan, Query()]
) -> Whole[ToolStats]:
    """For each tool: volume, errors, arguments, sequences, and how often people stepped in."""
    tenant = caller.tenant(query.tenant)
    stats = await gateway.admin.stats(tool=query.tool, tenant=tenant, since=query.since)
    return Whole(items=stats)


@router.get("/activity", tags=["tools"])
async def get_activity(
    gateway: Open, caller: Operator, query: Annotated[Span, Query()]
) -> Whole[Period]:
    """Throughput, failures and latency, in 60 equal steps."""
    steps = await gateway.admin.activity(tenant=caller.tenant(query.tenant), since=query.since)
    return Whole(items=steps)


@router.get("/fleet", tags=["fleet"])
async def get_status(gateway: Open, caller: FleetOperator) -> FleetStatus:
    """The workers, the backlog and what holds it up."""
    return await gateway.admin.status()


@router.get("/fleet/backlog", tags=["fleet"])
async def get_backlog(gateway: Open, caller: FleetOperator) -> FleetBacklog:
    """The calls that more workers could help with."""
    return await gateway.admin.backlog()


@router.post("/fleet/pause", tags=["fleet"], status_code=204)
async def pause(gateway: Open, caller: FleetOperator, query: NoQuery, body: Target) -> None:
    """Start no more calls of a tool or a toolset."""
    await gateway.admin.pause(tool=body.tool, toolset=body.toolset)


@router.post("/fleet/resume", tags=["fleet"])
async def resume(gateway: Open, caller: FleetOperator, query: NoQuery, body: Target) -> StillPaused:
    """Undo a pause."""
    still = await gateway.admin.resume(tool=body.tool, toolset=body.toolset)
    return StillPaused(still_paused=still)


@router.post("/fleet/{toolset}/repartition", tags=["fleet"], status_code=204)
async def repartition(
    toolset: Segment, gateway: Open, caller: FleetOperator, body: Partitions
) -> None:
    """Raise a drained toolset's partition count."""
    await gateway.admin.repartition(toolset, body.partitions)


@router.get("/schedules", tags=["fleet"])
async def list_schedules(gateway: Open, caller: FleetOperator, query: NoQuery) -> Whole[Schedule]:
    """With their last and next times."""
    return Whole(items=await gateway.admin.schedules())


@router.post("/schedules/{toolset}/{name}/pause", tags=["fleet"], status_code=204)
async def pause_schedule(
    toolset: Segment, name: Segment, gateway: Open, caller: FleetOperator
) -> None:
    """Fire it no more, until it is resumed."""
    await gateway.admin.pause_schedule(name, toolset=toolset)


@router.post("/schedules/{toolset}/{name}/resume", tags=["fleet"], status_code=204)
async def resume_schedule(
    toolset: Segment, name: Segment, gateway: Open, caller: FleetOperator
) -> None:
    """Go on with its next time."""
    await gateway.admin.resume_schedule(name, toolset=toolset)
