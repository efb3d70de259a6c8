"""A worker's life: starting, serving and draining."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from ..infra.errors import ToolrailError
from ..infra.kafka.connection import Connection
from ..infra.ledger import Ledger
from ..infra.ledger.migrate import migrate
from ..infra.settings import WorkerSettings
from ..tools import Toolset
from .assembly import assemble
from .catalog import Catalog
from .health import Health
from .intake import Intake
from .janitor import Janitor
from .lease import Lease
from .metrics import Metrics
from .monitor import monitored
from .watchdog import Watchdog
from .writer import Writer

log = logging.getLogger("toolrail")

MIN_PATIENCE_SECONDS = 5  # for one transaction, however short the lease
UNWIND_SECONDS = 1  # for tools that were cancelled
FLUSH_SECONDS = 2  # for the last outcomes to reach the ledger and Kafka


class Worker:
    """Runs a toolset's calls for as long as its `async with` block lasts.

    The options are the settings of docs/settings.md. One that is not given comes from its variable.
    """

    def __init__(self, toolset: Toolset, **settings: Any) -> None:
        if not toolset.tools:
            raise ToolrailError(f"The toolset {toolset.name!r} has no tools.")
        for tool in toolset.versions.values():
            if tool.fallback and tool.fallback not in toolset.tools:
                raise ToolrailError(
                    f"The fallback of {tool.spec.name} is {tool.fallback!r}, which is no tool of "
                    f"the toolset {toolset.name!r}."
                )
        self._toolset = toolset
        self._settings = WorkerSettings.load(**settings)
        self._id = secrets.randbits(62) + 1
        self._writer: Writer | None = None
        self._exit = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._fault: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        async with contextlib.AsyncExitStack() as stack:
            await self._start(stack)
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exit.aclose()
        if self._fault.done() and exception[1] is not self._fault.result():
            raise self._fault.result()

    async def serve(self) -> None:
        """Wait for ever, or raise the reason why this worker can't go on."""
        raise await asyncio.shield(self._fault)

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        toolset, settings = self._toolset, self._settings
        health = self._health = Health(toolset.name, settings.stuck_seconds)
        metrics = None
        if port := settings.metrics_port:
            instruments = stack.enter_context(monitored(settings.metrics_host, port, health))
            metrics = Metrics(instruments, toolset)
        kafka, group = Connection(settings), Connection(settings)
        ledger = Ledger(
            settings.postgres_url,
            settings.namespace,
            label=f"toolrail:{self._id}",
            patience_seconds=max(settings.lease_seconds, MIN_PATIENCE_SECONDS),
        )
        await stack.enter_async_context(ledger)
        for connection in (kafka, group):
            await stack.enter_async_context(connection)
        await migrate(ledger, create=settings.create)
        pool = await ledger.pool(settings.connections)
        stack.callback(pool.terminate)
        deps = await stack.enter_async_context(toolset.open(pool, namespace=settings.namespace))
        catalog = Catalog(toolset, settings, ledger, kafka)
        with ledger.explained(), kafka.explained():
            await catalog.register()
        lease = Lease(ledger, self._id, toolset, settings.lease_seconds)
        stack.push_async_callback(lambda: lease.stop(give_up=not self._is_running_tools()))
        await lease.start()
        threads = ThreadPoolExecutor(settings.slots * len(toolset.tools), "toolrail-tool")
        stack.callback(threads.shutdown, wait=False)
        writer = self._writer = health.writer = assemble(
            toolset,
            settings,
            worker=self._id,
            ledger=ledger,
            kafka=kafka,
            lease=lease,
            pool=pool,
            threads=threads,
            deps=deps,
            metrics=metrics,
        )
        writer.attempts.on_fault = self._fail
        health.watchdog = Watchdog(writer.attempts, settings.stuck_seconds, self._fail)
        stack.enter_context(health.watchdog)
        self._spawn(stack, writer.publisher.run())
        writing = self._spawn(stack, writer.run())
        stack.push_async_callback(self._drain, writer, writing, group)
        janitor = Janitor(
            ledger=ledger,
            toolset=toolset.name,
            worker=self._id,
            catalog=catalog,
            reader=writer.attempts.reader,
            # A resend that was in time may wait in Kafka for as long as the retention.
            keep_seconds=settings.id_memory_seconds + settings.retention_seconds,
        )
        with ledger.explained(), kafka.explained():
            await janitor.meet_fleet()
            await catalog.publish()
            await self._consume(stack, writer, group)
        self._spawn(stack, janitor.run())
        health.started = True
        log.info(
            "ready: toolset %s in namespace %s, with %s",
            *(toolset.name, settings.namespace, ", ".join(toolset.tools)),
        )

    async def _consume(
        self, stack: contextlib.AsyncExitStack, writer: Writer, group: Connection
    ) -> None:
        ownership = writer.ownership
        intake = Intake(self._toolset.name, self._settings, writer.attempts.reader, ownership)
        await intake.start(group)
        stack.callback(intake.leave)
        self._spawn(stack, ownership.run(intake.is_member))
        self._spawn(stack, intake.commit_offsets())
        self._spawn(stack, intake.follow_lease(writer.lease))
        self._spawn(stack, intake.run(writer.take))
        self._health.intake = intake
        if self._settings.metrics_port:
            self._spawn(stack, intake.probe())
        await _until(lambda: ownership.complete.is_set() or self._fault.done())
        if self._fault.done():
            raise self._fault.result()

    async def _drain(self, writer: Writer, writing: asyncio.Task[None], group: Connection) -> None:
        """Leave the group at once. The new owners keep a lane shut until its attempt here ends."""
        attempts = writer.attempts
        attempts.closed = True
        if attempts.running:
            log.info("stopping: %d attempts may finish first", len(attempts.running))
        drained_by = time.monotonic() + self._settings.drain_seconds
        leaving = asyncio.create_task(group.stop())
        if not await _until(lambda: not attempts.running, self._settings.drain_seconds):
            log.warning("interrupting %d attempts", len(attempts.running))
            attempts.interrupt_all()
            await _until(lambda: not attempts.running, UNWIND_SECONDS)
        # An outcome that is only in memory is worth the rest of the wait for the ledger.
        await _until(lambda: writer.is_idle or writing.done(), drained_by - time.monotonic())
        if not await _until(lambda: _is_flushed(writer), FLUSH_SECONDS):
            log.warning("other workers must finish what could not be stored or published")
        await leaving

    def _is_running_tools(self) -> bool:
        return bool(self._writer and self._writer.attempts.running)

    def _spawn(
        self, stack: contextlib.AsyncExitStack, work: Coroutine[Any, Any, None]
    ) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        async def stop() -> None:
            while not task.done():  # aiokafka and asyncpg can swallow a cancellation
                task.cancel()
                await asyncio.wait([task], timeout=0.1)

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        stack.push_async_callback(stop)
        return task

    def _fail(self, error: BaseException) -> None:
        self._health.failed = True
        if not self._fault.done():
            self._fault.set_result(error)


def _is_flushed(writer: Writer) -> bool:
    unstarted = any(not each.interrupted for each in writer.attempts.running.values())
    return (
        writer.is_idle and not writer.marks.is_owed and writer.publisher.is_idle and not unstarted
    )


async def _until(check: Callable[[], bool], seconds: float = float("inf")) -> bool:
    give_up_at = time.monotonic() + seconds
    while not check() and time.monotonic() < give_up_at:
        await asyncio.sleep(0.01)
    return check()
