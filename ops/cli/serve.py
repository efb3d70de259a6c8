"""`toolrail serve`."""

import asyncio
import signal
from typing import Annotated

import typer

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")]


def serve(
    port: Port = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
) -> None:
    """Run the HTTP gateway and the console until SIGTERM or Ctrl-C."""
    import uvloop

    uvloop.run(_serve(host, port))


async def _serve(host: str, port: int) -> None:
    from ..gateway.gateway import Gateway
    from ..gateway.server import opened

    async with opened(Gateway(), host, port) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, server.stop)
        await server.until_stopped()
