"""What one gateway process holds open. All that lasts is in Kafka and the ledger."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Self

from fastapi import Depends, Request
from prometheus_client.registry import Collector, CollectorRegistry

from ...contracts.jsontext import printable
from ...infra.errors import Unreachable
from ...infra.ledger import Row
from .caller import Caller
from .jwts import Jwts
from .keys import PREFIX, Keys
from .link import Link, not_sent
from .lookups import GatewayAdmin, Lookups
from .metrics import fleet_metrics
from .problems import Problem
from .rates import Rates
from .settings import GatewaySettings

MAX_TOKEN_CHARS = 16 * 1024


class _Quick(Keys, Lookups):
    """What every request waits for, on one pool."""


class Gateway:
    def __init__(self, **where: str) -> None:
        self.settings = settings = GatewaySettings.load(**where)
        # Each has its own connections, so that a slow report holds up no call.
        quick, self.admin = _Quick(**where), GatewayAdmin(**where)
        self.keys: Keys = quick
        self.lookups: Lookups = quick
        self.link = Link(settings)
        self.closing = asyncio.Event()
        self._jwts = Jwts(settings.jwks_url, settings) if settings.jwks_url else None
        self.rates = Rates()
        self.registry = CollectorRegistry()
        self._scrape: asyncio.Task[Collector] | None = None

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Self]:
        async with self.keys, self.admin, asyncio.TaskGroup() as tasks:
            self.location_secret, self.token_secret = await self.lookups.secrets()
            linking = tasks.create_task(self.link.run())
            await self.link.tried.wait()
            yield self
            linking.cancel()

    async def authenticate(self, token: str) -> Caller:
        """Raises ValueError, with the reason, for a token that is not valid."""
        if self._jwts and not token.startswith(PREFIX) and len(token) <= MAX_TOKEN_CHARS:
            return await self._jwts.caller(token)
        try:
            key = await self.keys.of_token(token) if token.startswith(PREFIX) else None
        except Unreachable as error:
            raise not_sent("The ledger") from error
        if key is None:
            raise ValueError("It is unknown or revoked")
        return Caller.of(key)

    async def count_request(self, caller: Caller) -> None:
        rate = caller.rate or self.settings.gateway_rate
        if seconds := await self.rates.wait_seconds(caller.name, rate):
            detail = f"This token may make {rate} requests. Nothing was done."
            raise Problem(429, "rate_limited", detail, {"Retry-After": str(seconds)})

    async def metrics(self) -> Collector:
        """The fleet's and its own. Those who ask at once share one answer."""
        if self._scrape is None or self._scrape.done():
            self._scrape = asyncio.create_task(fleet_metrics(self.admin, self.registry))
        return await asyncio.shield(self._scrape)

    async def look_up(
        self, caller: Caller, toolset: str, id: str, tenant: str | None
    ) -> Row | None:
        """Within the caller's tenant, though maybe of a principal whose calls it may not see."""
        tenant = caller.tenant(tenant)
        (row,) = await self.lookups.calls([(printable(toolset), tenant, id)])
        # Not for a key that submits: another tenant's result would pass for that of its own call.
        if row is None and tenant is None and "submit" not in caller.roles:
            row = await self.lookups.of_any_tenant(toolset, id)
        return row


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


Open = Annotated[Gateway, Depends(_gateway)]
