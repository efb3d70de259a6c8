"""A relay's life. One holds the lease and sends, and the others stand by."""

import asyncio
import contextlib
import logging
import secrets

from pydantic import Field

from ...infra.errors import ToolrailError
from ...infra.kafka.connection import KAFKA_ERRORS, Connection
from ...infra.ledger import DB_ERRORS, Db, OwnDatabase
from ...infra.settings import Settings
from ...producers import Client
from .monitor import Monitor
from .term import LEASE_SECONDS, Term

log = logging.getLogger("toolrail")

STANDBY_SECONDS = 0.25  # between looks at the lease
FAILED_SECONDS = 1  # in which another relay may take over
TIMEOUT_SECONDS = 5  # for a transaction, and so for the locks of a relay that is frozen


class RelaySettings(Settings):
    """For `toolrail relay`, which also takes a worker's two settings for metrics."""

    database: str | None = Field(default=None, repr=False)
    """Your own database, also for `migrate` and `doctor`. A toolset names its own in code."""
    metrics_port: int | None = Field(default=None, ge=1, le=65_535)
    metrics_host: str = "127.0.0.1"


class Relay:
    def __init__(self, settings: RelaySettings) -> None:
        if not settings.database:
            raise ToolrailError("Name your database with --database URL, or TOOLRAIL_DATABASE.")
        self._settings, self._monitor = settings, Monitor()
        self._database = OwnDatabase(
            settings.database,
            settings.namespace,
            label="toolrail:relay",
            timeout_seconds=TIMEOUT_SECONDS,
        )

    async def run(self) -> None:
        """Until it is cancelled."""
        settings, database, monitor = self._settings, self._database, self._monitor
        async with contextlib.AsyncExitStack() as stack:
            if port := settings.metrics_port:
                stack.callback(monitor.serve(settings.metrics_host, port).close)
            await stack.enter_async_context(database)
            await database.migrate(create=settings.create)
            async with Connection(settings):  # so that a wrong address is told at once
                monitor.problem = None
            stack.callback(asyncio.create_task(monitor.watch(database, counts=bool(port))).cancel)
            log.info("ready: relay of namespace %s", settings.namespace)
            while True:
                await self._serve_until_failure()
                await asyncio.sleep(FAILED_SECONDS)

    async def _serve_until_failure(self) -> None:
        try:
            db = await self._database.connect("sender")
            try:
                while True:
                    await self._lead_if_free(db)
                    await asyncio.sleep(STANDBY_SECONDS)
            finally:
                db.terminate()
        except (*DB_ERRORS, *KAFKA_ERRORS, ToolrailError) as error:
            if not self._monitor.problem:
                log.warning("can't relay, and will try again: %r", error)
            self._monitor.problem = "failing"

    async def _lead_if_free(self, db: Db) -> None:
        database, settings, sql = self._database, self._settings, self._database.sql
        async with asyncio.timeout(TIMEOUT_SECONDS):
            is_free = await db.fetchval(sql.relay_lease_is_free)
        if is_free:
            # First, so that a relay which can't reach Kafka keeps no other from sending.
            async with Client(kafka=settings.kafka, namespace=settings.namespace) as client:
                number = secrets.randbits(62) + 1
                if await database.fetch(sql.take_relay_lease, number, LEASE_SECONDS):
                    await Term(number, database, db, client, self._monitor).run()
        self._monitor.problem = None
