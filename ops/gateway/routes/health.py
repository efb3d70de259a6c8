"""What a platform asks of the process. Only the probes need no token."""

import asyncio
from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from ....infra.errors import ToolrailError
from ..gateway import Open
from ..parameters import FleetOperator
from ..problems import Problem

CHECK_SECONDS = 2

router = APIRouter(tags=["health"])


class Readiness(BaseModel):
    kafka: bool
    ledger: bool


@router.get("/healthz")
async def is_alive() -> dict[str, bool]:
    """A restart would not mend an outage of Kafka or the ledger, so they don't count."""
    return {"alive": True}


@router.get("/readyz", responses={503: {"model": Readiness}})
async def is_ready(gateway: Open, response: Response) -> Readiness:
    """Whether Kafka and the ledger answer now."""
    kafka, ledger = await asyncio.gather(
        _works(lambda: gateway.link.sender.tools()), _works(lambda: gateway.lookups.calls([]))
    )
    response.status_code = 200 if kafka and ledger else 503
    return Readiness(kafka=kafka, ledger=ledger)


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(gateway: Open, caller: FleetOperator) -> Response:
    """The fleet's backlog and this gateway's requests, for Prometheus."""
    return Response(generate_latest(await gateway.metrics()), media_type=CONTENT_TYPE_LATEST)


async def _works(check: Callable[[], Awaitable[object]]) -> bool:
    try:
        await asyncio.wait_for(check(), CHECK_SECONDS)
    except (ToolrailError, Problem, TimeoutError):
        return False
    return True
