"""An identity provider's keys. A token with a known one never waits for the provider."""

import asyncio
import logging
import math
import time

import httpx2
import jwt

from .link import not_sent

log = logging.getLogger("toolrail")

FETCH_SECONDS = 5
FRESH_SECONDS = 300  # after which a key that was withdrawn stops working
PAUSE_SECONDS = 10  # between fetches, so that made-up key ids can't flood the provider
STALE_SECONDS = 86_400  # for which the known keys serve while the provider is away


class Jwks:
    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[bool] | None = None

    async def named(self, id: str | None) -> list[jwt.PyJWK]:
        """All of them for a token that names none. Raises a Problem if the provider is away."""
        age = time.monotonic() - self._fetched_at
        if (known := self._with(id)) and age < STALE_SECONDS:
            if age > FRESH_SECONDS and time.monotonic() - self._tried_at > PAUSE_SECONDS:
                self._fetch_once()
            return known
        if age > PAUSE_SECONDS and not await asyncio.shield(self._fetch_once()):
            raise not_sent("The identity provider")
        return self._with(id)

    def _with(self, id: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if id in (None, key.key_id)]

    def _fetch_once(self) -> asyncio.Task[bool]:
        if not self._fetching or self._fetching.done():
            self._fetching, self._tried_at = asyncio.create_task(self._fetch()), time.monotonic()
        return self._fetching

    async def _fetch(self) -> bool:
        try:
            async with asyncio.timeout(FETCH_SECONDS), httpx2.AsyncClient() as http:
                listed = (await http.get(self._url)).raise_for_status().json()["keys"]
            keys = jwt.PyJWKSet(listed).keys
        except (
            httpx2.HTTPError,
            OSError,
            ValueError,
            LookupError,
            TypeError,
            jwt.PyJWTError,
        ) as error:
            log.warning("can't read the keys at TOOLRAIL_JWKS_URL: %r", error)
            return False
        self._keys = [key for key in keys if key.public_key_use in ("sig", None)]
        self._fetched_at = time.monotonic()
        return True
