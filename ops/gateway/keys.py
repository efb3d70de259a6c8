"""API keys, and the console's logins. `Admin` has neither, so that no role can grant another."""

import hashlib
import secrets
from collections.abc import Collection
from datetime import datetime
from functools import cached_property, partial
from typing import Literal, get_args

from pydantic import BaseModel

from ...contracts.bounds import MAX_ID_CHARS
from ...contracts.jsontext import printable
from ...contracts.messages import Priority
from ...infra.errors import ToolrailError
from ...infra.ledger.migrate import migrate
from ...tools.limits import interval_seconds
from ..admin.session import NotFound, Session
from .shared_query import SharedQuery

Role = Literal["submit", "approve", "operate"]

PREFIX = "trk_"  # by which a secret scanner, and the gateway, know a key
LOGIN_SECONDS = 12 * 3600


class Key(BaseModel):
    id: str
    roles: list[Role]
    principal: str
    tenant: str | None
    acts_for_users: bool
    rate: str | None
    max_priority: Priority
    created_at: datetime
    revoked_at: datetime | None


class Keys(Session):
    _timeout_seconds = 5  # every request waits for it

    async def _require_ledger(self) -> None:
        await migrate(self._ledger, create=self._settings.create)

    async def create(
        self,
        roles: Collection[Role],
        *,
        principal: str | None = None,
        tenant: str | None = None,
        acts_for_users: bool = False,
        rate: str | None = None,
        max_priority: Priority = "high",
    ) -> tuple[Key, str]:
        """The key, and its token, which is not kept."""
        for name, text in {"principal": principal, "tenant": tenant}.items():
            if text is not None and not (0 < len(text) <= MAX_ID_CHARS and text.isprintable()):
                raise ToolrailError(f"A {name} has 1 to {MAX_ID_CHARS} printable characters.")
        try:
            if rate is not None:
                interval_seconds(rate)
        except ValueError as error:
            raise ToolrailError(str(error)) from None
        if max_priority not in get_args(Priority):
            raise ToolrailError(f"{max_priority!r} is no priority. Use low, normal or high.")
        id = secrets.token_hex(6)
        token = f"{PREFIX}{id}_{secrets.token_hex(24)}"
        fields = sorted(set(roles)), principal or f"key:{id}", tenant, acts_for_users, rate
        (row,) = await self._fetch(
            self._ledger.sql.add_key, id, _digest(token), *fields, max_priority
        )
        return Key(**row), token

    async def every(self) -> list[Key]:
        return [Key(**row) for row in await self._report(self._ledger.sql.every_key)]

    async def revoke(self, id: str) -> None:
        if not await self._fetch(self._ledger.sql.revoke_key, printable(id)):
            raise NotFound("No key has that id. `toolrail keys list` shows them.")

    async def of_token(self, token: str) -> Key | None:
        row = (await self._valid.rows([digest := _digest(token)])).get(digest)
        return Key(**row) if row else None

    @cached_property
    def _valid(self) -> SharedQuery:
        return SharedQuery(partial(self._fetch, self._ledger.sql.valid_keys), "digest")

    async def log_in(self, key: Key) -> str:
        """Give the cookie's value."""
        cookie = secrets.token_hex(24)
        await self._fetch(self._ledger.sql.log_in, _digest(cookie), key.id, LOGIN_SECONDS)
        return cookie

    async def of_login(self, cookie: str) -> Key | None:
        rows = await self._fetch(self._ledger.sql.key_if_logged_in, _digest(cookie))
        return Key(**rows[0]) if rows else None

    async def log_out(self, cookie: str) -> None:
        await self._fetch(self._ledger.sql.log_out, _digest(cookie))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()
