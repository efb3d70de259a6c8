"""Serving until a signal comes."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from prometheus_client import CollectorRegistry

from ...infra.errors import ToolrailError
from ...infra.telemetry.endpoint import Endpoint
from .app import application
from .gateway import Gateway
from .metrics import Scraper

log = logging.getLogger("toolrail")

STOP_SECONDS = 20  # for a send to be confirmed, within the 30 s that Kubernetes allows
KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it is the one to close


class Server(uvicorn.Server):
    def __init__(self, gateway: Gateway, listener: socket.socket) -> None:
        config = uvicorn.Config(
            application(gateway),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        super().__init__(config)
        self.gateway, self._listener = gateway, listener
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def until_stopped(self) -> None:
        log.info("ready: the gateway and the console are at %s", self.url)
        await self.serve([self._listener])

    def stop(self) -> None:
        """Those who wait are answered at once, with what is known."""
        self.should_exit = True
        self.gateway.closing.set()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command does that


@contextlib.asynccontextmanager
async def opened(
    gateway: Gateway, host: str, port: int, metrics_port: int | None = None
) -> AsyncIterator[Server]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ToolrailError(f"Can't listen on {host}, port {port}: {error.strerror}.") from None
    with listener:
        async with gateway.open():
            with _exported(gateway, metrics_port) if metrics_port else contextlib.nullcontext():
                yield Server(gateway, listener)


def _exported(gateway: Gateway, port: int) -> contextlib.closing[Endpoint]:
    registry = CollectorRegistry()
    registry.register(Scraper(gateway.metrics, asyncio.get_running_loop()))
    return contextlib.closing(Endpoint(gateway.settings.metrics_host, port, registry, {}))
