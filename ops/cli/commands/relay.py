"""`toolrail relay`."""

import asyncio
import contextlib
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import Create, Database

if TYPE_CHECKING:
    from ...relay.relay import Relay


def relay(
    database: Database = None,
    create: Create = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, help="Serve /metrics, /healthz and /readyz.")
    ] = None,
) -> None:
    """Send the calls that your transactions enqueue, until SIGTERM or Ctrl-C."""
    import uvloop

    from ...relay.relay import Relay, RelaySettings

    settings = RelaySettings.load(database=database, create=create, metrics_port=metrics_port)
    uvloop.run(_serve(Relay(settings)))


async def _serve(relay: "Relay") -> None:
    running, stop = asyncio.create_task(relay.run()), asyncio.Event()
    running.add_done_callback(lambda _: stop.set())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    while running.cancel():  # aiokafka and asyncpg can swallow a cancellation
        await asyncio.wait([running], timeout=5)
    with contextlib.suppress(asyncio.CancelledError):
        running.result()
