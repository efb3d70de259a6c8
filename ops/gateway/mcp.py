"""The catalog for MCP clients."""

import asyncio
import importlib
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ...infra.errors import Unreachable
from ...producers import Client
from ..mcp import NEEDS_EXTRA, WAIT_SECONDS, has_extra
from .gateway import Open
from .parameters import MAX_WAIT_SECONDS, Exact, Submitter
from .problems import Problem

router = APIRouter(prefix="/v1")


class Patience(Exact):
    wait: float = Field(default=WAIT_SECONDS, ge=0, le=MAX_WAIT_SECONDS)


@router.post("/mcp")
async def mcp(
    request: Request, gateway: Open, caller: Submitter, query: Annotated[Patience, Query()]
) -> Response:
    if not has_extra():
        raise Problem(501, "not_installed", NEEDS_EXTRA)
    # The first import takes a second, in which other requests must go on.
    await asyncio.to_thread(importlib.import_module, "..mcp.http", __package__)
    from ..mcp.http import Exchange
    from ..mcp.server import Handlers

    def client() -> Client:
        try:
            return gateway.link.sender
        except Problem:
            raise Unreachable("The gateway has no connection to Kafka.") from None

    handlers = Handlers(client, caller.principal, wait_seconds=query.wait, closing=gateway.closing)
    return Exchange(handlers, await request.body())
