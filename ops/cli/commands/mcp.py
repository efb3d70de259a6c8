"""`toolrail mcp`."""

import asyncio
from typing import Annotated

import typer

from ....infra.errors import ToolrailError
from ...mcp import NEEDS_EXTRA, WAIT_SECONDS, has_extra
from .calls import PrincipalOption, TenantOption, principal_of


def mcp(
    principal: PrincipalOption = None,
    tenant: TenantOption = None,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a call's result.")
    ] = WAIT_SECONDS,
) -> None:
    """Offer the catalog to an MCP client, on stdin and stdout."""
    who = principal_of(principal, tenant)
    if not has_extra():
        raise ToolrailError(NEEDS_EXTRA)
    from ...mcp.stdio import serve

    asyncio.run(serve(who, wait))
