"""What every part of `Admin` stands on: the ledger, Kafka, and finding a call by its id."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Collection
from typing import Any, Self

from ...contracts.jsontext import printable
from ...contracts.records import hash_range, identify
from ...contracts.stored import StoredSpec
from ...infra.errors import ToolrailError, Unreachable
from ...infra.kafka.connection import KAFKA_ERRORS, Connection
from ...infra.kafka.names import Names
from ...infra.kafka.offsets import Share, unread
from ...infra.ledger import Db, Ledger, Row
from ...infra.ledger.database import POOL_SIZE
from ...infra.ledger.keyring import Keyring
from ...infra.ledger.migrate import migrate, version
from ...infra.settings import Settings
from ...workers.for_ops import Redaction, RestoreCheck

TIMEOUT_SECONDS = 60  # a list whose filters match little reads the whole archive
LETTER = ("dead", "held")
_KINDS = {LETTER: "open dead letter", ("awaiting",): "call that awaits approval"}

Unread = tuple[dict[str, Share], str | None]


class NotFound(ToolrailError, LookupError):
    """Nothing has that id or name, or not in the state that the request needs."""


class Session:
    _timeout_seconds = TIMEOUT_SECONDS

    def __init__(
        self, *, kafka: str | None = None, postgres: str | None = None, namespace: str | None = None
    ) -> None:
        self._settings = Settings.load(kafka=kafka, postgres=postgres, namespace=namespace)
        self._exit = contextlib.AsyncExitStack()
        self._reports = asyncio.Semaphore(POOL_SIZE - 1)  # which leaves a connection for decisions

    async def __aenter__(self) -> Self:
        self._ledger = Ledger(
            self._settings.postgres_url,
            self._settings.namespace,
            label="toolrail:admin",
            timeout_seconds=self._timeout_seconds,
        )
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._ledger)
            await self._require_ledger()
            self._keys = Keyring(self._ledger, self._settings.sealing_keys)
            self._restores = RestoreCheck(self._ledger, self._settings)
            stack.push_async_callback(self._restores.close)
            self._exit = stack.pop_all()
        return self

    async def _require_ledger(self) -> None:
        async with self._transaction() as db:
            exists = await version(self._ledger, db)
        if not exists:
            raise ToolrailError(f"No worker has run in namespace {self._ledger.namespace!r} yet.")
        await migrate(self._ledger, create=self._settings.create)

    async def __aexit__(self, *exception: object) -> None:
        await self._exit.aclose()

    @contextlib.asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Db]:
        with self._ledger.explained():
            async with self._ledger.transaction() as db:
                yield db

    async def _fetch(self, query: str, *values: Any) -> list[Row]:
        async with self._transaction() as db:
            return await db.fetch(query, *values)

    async def _report(self, query: str, *values: Any, scans: bool = True) -> list[Row]:
        """Run a query that may be slow. Without `scans` it must go by an index."""
        async with self._reports, self._transaction() as db:
            if scans:
                await db.execute(self._ledger.sql.allow_scans)
            return await db.fetch(query, *values)

    @contextlib.asynccontextmanager
    async def _kafka(self) -> AsyncIterator[Connection]:
        async with Connection(self._settings) as kafka:
            with self._ledger.explained(), kafka.explained():
                yield kafka

    async def _unread(self, toolsets: list[str], seconds_each: float) -> Unread:
        """What Kafka has for each toolset, as far as it answered, and why it said no more."""
        ledger, found = self._ledger, dict[str, Share]()
        try:
            async with self._kafka() as kafka:
                try:
                    for name in toolsets:
                        topic = Names(ledger.namespace).calls(name)
                        admitted = functools.partial(self._fetch, ledger.sql.admitted_offsets, name)
                        async with asyncio.timeout(seconds_each):
                            found[name] = await unread(kafka, topic, admitted)
                except KAFKA_ERRORS as error:  # or a time-out would be blamed on PostgreSQL
                    return found, f"Kafka at {kafka.address} failed: {error!r}"
        except Unreachable as error:
            return found, str(error)
        return found, None

    async def _specs(self) -> list[StoredSpec]:
        rows = await self._fetch(self._ledger.sql.all_specs)
        return [StoredSpec.model_validate_json(row["spec"]) for row in rows]

    async def _redaction(self) -> Redaction:
        redaction = Redaction()
        redaction.learn(await self._specs())
        return redaction

    async def _keyring(self) -> Keyring:
        """As it is now. Raises if the key is missing."""
        with self._ledger.explained():
            await self._keys.load()
            await self._keys.require()
        return self._keys

    async def _find(
        self,
        id: str,
        toolset: str | None,
        tenant: str | None,
        states: Collection[str] = (),
        revision: int | None = None,
        *,
        principal: str | None = None,
    ) -> Row:
        """The one call with this id. The tenant "" stands for none, and None for any."""
        sql, toolset = self._ledger.sql, toolset and printable(toolset)
        if not _is_unicode(id + (tenant or "")):
            rows = []
        elif tenant is not None:
            names = [toolset] if toolset else [row[0] for row in await self._fetch(sql.toolsets)]
            rows = await self._fetch(sql.calls_by_hash, [identify(n, tenant, id) for n in names])
        else:
            wanted = id.encode(), toolset, list(states) or None
            rows = await self._fetch(sql.calls_by_id, *hash_range(id), *wanted)
        rows = [row for row in rows if not states or row["state"] in states]
        if principal is not None:
            rows = [row for row in rows if row["principal"] == as_bytes(principal)]
        if not rows:
            hint = "" if states else " It is unknown, or no worker has admitted it yet."
            kind = _KINDS.get(tuple(states), "call")
            raise NotFound(f"No {kind} has the id {id!r}.{hint}")
        if len(rows) > 1:
            which = (
                f"toolset {r['toolset']}, tenant {(r['tenant'] or b'').decode()!r}" for r in rows
            )
            raise ToolrailError(f"Several calls have the id {id!r}. Name one: {'; '.join(which)}.")
        if revision not in (None, rows[0]["revision"]):
            raise ToolrailError(f"Call {id!r} has changed since you saw it. Look at it again.")
        return rows[0]


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def as_bytes(text: str | None) -> bytes | None:
    """A filter's value. One that is not Unicode matches nothing."""
    return None if text is None else text.encode(errors="surrogatepass")
