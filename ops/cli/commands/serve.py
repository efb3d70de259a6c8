"""`toolrail serve`."""

import asyncio
import signal
from typing import Annotated

import typer

from ..garbage import collect_seldom

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")]


def serve(
    port: Port = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics there, with no token.")
    ] = None,
) -> None:
    """Run the HTTP gateway and the console until SIGTERM or Ctrl-C."""
    import uvloop

    uvloop.run(_serve(host, port, metrics_port))


async def _serve(host: str, port: int, metrics_port: int | None) -> None:
    from ...gateway.gateway import Gateway
    from ...gateway.server import opened

    async with opened(Gateway(), host, port, metrics_port) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        collect_seldom()
        await server.until_stopped()
