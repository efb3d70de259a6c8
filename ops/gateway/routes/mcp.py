"""The catalog for MCP clients."""

import asyncio
import importlib
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ....infra.errors import Unreachable
from ....producers import Client
from ...mcp import NEEDS_EXTRA, WAIT_SECONDS, has_extra
from ..gateway import Gateway, Open
from ..parameters import MAX_WAIT_SECONDS, Exact, Submitter
from ..problems import Problem

PATH = "/v1/mcp"
METADATA_PATH = "/.well-known/oauth-protected-resource"

router = APIRouter()


class Patience(Exact):
    wait: float = Field(default=WAIT_SECONDS, ge=0, le=MAX_WAIT_SECONDS)


def challenge(request: Request, gateway: Gateway) -> list[str]:
    """What a 401 adds, so that an MCP client can find where to get a token."""
    if request.scope["path"] != PATH or not gateway.settings.jwt_issuer:
        return []
    return [f'resource_metadata="{_address(request, gateway)}{METADATA_PATH}{PATH}"']


def check_origin(request: Request, gateway: Gateway) -> None:
    """The Host header is no guide: a page that rebinds its name sends its own in both."""
    origin = request.headers.get("origin")
    if (
        request.scope["path"] == PATH
        and origin is not None
        and origin not in gateway.settings.origins
    ):
        detail = "That origin is not in TOOLRAIL_ALLOWED_ORIGINS. Nothing was done."
        raise Problem(403, "other_origin", detail)


def _address(request: Request, gateway: Gateway) -> str:
    return quote((gateway.settings.public_url or str(request.base_url)).rstrip("/"), safe=":/[]%")


@router.get(METADATA_PATH)
@router.get(METADATA_PATH + PATH)
async def protected_resource(request: Request, gateway: Open) -> dict[str, object]:
    """RFC 9728."""
    if not gateway.settings.jwt_issuer:
        raise Problem(404, "not_found", "This gateway takes only its own keys.")
    return {
        "resource": _address(request, gateway) + PATH,
        "authorization_servers": [gateway.settings.jwt_issuer],
        "bearer_methods_supported": ["header"],
    }


@router.post(PATH)
async def mcp(
    request: Request, gateway: Open, caller: Submitter, query: Annotated[Patience, Query()]
) -> Response:
    if not has_extra():
        raise Problem(501, "not_installed", NEEDS_EXTRA)
    # The first import takes a second, in which other requests must go on.
    await asyncio.to_thread(importlib.import_module, "...mcp.http", __package__)
    from ...mcp.http import Exchange
    from ...mcp.server import Handlers

    def client() -> Client:
        try:
            return gateway.link.sender
        except Problem:
            raise Unreachable("The gateway has no connection to Kafka.") from None

    handlers = Handlers(
        client,
        caller.principal,
        wait_seconds=query.wait,
        closing=gateway.closing,
        secret=gateway.location_secret,
    )
    return Exchange(handlers, await request.body())
