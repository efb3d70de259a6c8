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
from ..infra.kafka.connection import KAFKA_ERRORS, Connection
from ..infra.ledger import DB_ERRORS, Ledger, OwnDatabase
from ..infra.ledger.keyring import Keyring
from ..infra.ledger.migrate import migrate
from ..infra.settings import WorkerSettings
from ..tools import Toolset
from .observe.health import Health
from .observe.metrics import Metrics
from .observe.monitor import monitored
from .observe.watchdog import Watchdog
from .parts import Parts, needs_key
from .publish.catalog import Catalog
from .publish.feed import Feed
from .schedules import Schedules
from .store.clear_calls import ClearCalls
from .store.own_upkeep import OwnUpkeep
from .upkeep import Upkeep

log = logging.getLogger("toolrail")

MIN_TIMEOUT_SECONDS = 5  # for one transaction, however short the lease
LAST_MARK_SECONDS = 0.25  # to wait for a mark, which only the owner of a partition can make
UNWIND_SECONDS = 1  # for tools that were cancelled
FLUSH_SECONDS = 2  # for the last outcomes to reach the ledger and Kafka


class Worker:
    """Runs a toolset's calls for as long as its `async with` block lasts.

    The options are a worker's settings. One that is not given comes from its variable.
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
        self._toolset, self._schedules = toolset, Schedules(toolset)
        self._settings = WorkerSettings.load(**settings)
        self._id = secrets.randbits(62) + 1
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
        kafka = Connection(settings)
        session: dict[str, Any] = {
            "namespace": settings.namespace,
            "label": f"toolrail:{self._id}",
            "timeout_seconds": max(settings.lease_seconds, MIN_TIMEOUT_SECONDS),
        }
        ledger = Ledger(settings.postgres_url, **session)
        await stack.enter_async_context(ledger)
        await stack.enter_async_context(kafka)
        await migrate(ledger, create=settings.create)
        keys = Keyring(ledger, settings.sealing_keys)
        with ledger.explained():
            await keys.settle()
            if needs_key(toolset):
                await keys.require()
        catalog = Catalog(toolset, settings, ledger, kafka)
        with kafka.explained():
            await catalog.ensure_topics()  # before the lifespan, which may open a client
        own = OwnDatabase(toolset.database, **session) if toolset.database else None
        if own:
            await stack.enter_async_context(own)
            await own.migrate(create=settings.create)
        pool = await (own or ledger).pool(settings.connections)
        stack.callback(pool.terminate)
        deps = await stack.enter_async_context(toolset.open(pool, namespace=settings.namespace))
        with ledger.explained(), kafka.explained():
            await catalog.register()
            await ClearCalls(ledger, keys, toolset.name).seal(is_last_time=False)
            feed = Feed(ledger, kafka, settings, toolset.name)
            await feed.look_for_topic()  # before any call can end
        stack.push_async_callback(_finish, feed)
        threads = ThreadPoolExecutor(settings.slots * len(toolset.tools), "toolrail-tool")
        stack.callback(threads.shutdown, wait=False)
        parts = self._parts = health.parts = Parts(
            toolset,
            settings,
            worker=self._id,
            ledger=ledger,
            keys=keys,
            own=own,
            own_is_ledgers=bool(own and await own.is_also(ledger)),
            kafka=kafka,
            pool=pool,
            threads=threads,
            deps=deps,
            metrics=metrics,
            on_fault=self._fail,
        )
        await self._run(stack, parts)
        upkeep = Upkeep(
            ledger=ledger,
            kafka=kafka,
            toolset=toolset.name,
            worker=self._id,
            catalog=catalog,
            schedules=self._schedules,
            peers=parts.peers,
            feed=feed,
            own=OwnUpkeep(ledger, own, toolset.name, settings.lease_seconds) if own else None,
            keys=keys,
            published_key=keys.public,
            needs_key=needs_key(toolset),
            keep_seconds=settings.keep_seconds,
        )
        with ledger.explained(), kafka.explained():
            await parts.peers.meet()
            await catalog.publish()
            await self._schedules.declare(ledger)
            await self._consume(stack, parts)
        self._spawn(stack, upkeep.run())
        health.started = True
        log.info(
            "ready: toolset %s in namespace %s, with %s",
            *(toolset.name, settings.namespace, ", ".join(toolset.tools)),
        )

    async def _run(self, stack: contextlib.AsyncExitStack, parts: Parts) -> None:
        """Start what goes on until the worker has drained."""
        loop = parts.loop
        stack.push_async_callback(lambda: parts.lease.stop(give_up=not parts.running))
        await parts.lease.start(parts.group.member, parts.group.expel)
        self._health.watchdog = Watchdog(loop.runner, self._settings.stuck_seconds, self._fail)
        stack.enter_context(self._health.watchdog)
        self._spawn(stack, parts.group.expel_lost_members())
        self._spawn(stack, loop.publisher.run())
        self._spawn(stack, loop.runner.transactions.watch_locks())
        self._spawn(stack, loop.runner.transactions.uses.run())
        looping = self._spawn(stack, loop.run())
        stack.push_async_callback(self._drain, parts, looping)

    async def _consume(self, stack: contextlib.AsyncExitStack, parts: Parts) -> None:
        group, partitions = parts.group, parts.loop.partitions
        await group.join()
        self._spawn(stack, partitions.run(group.is_member))
        self._spawn(stack, group.stay_while(parts.is_fit))
        self._spawn(stack, parts.consumer.report_offsets())
        self._spawn(stack, parts.consumer.run(parts.loop.on_fetches))
        if self._settings.metrics_port:
            self._spawn(stack, group.probe())
        await _until(lambda: partitions.is_complete or self._fault.done())
        if self._fault.done():
            raise self._fault.result()

    async def _drain(self, parts: Parts, looping: asyncio.Task[None]) -> None:
        """Leave the group at once. The new owners keep a lane shut until its attempt here ends."""
        core, runner, seconds = parts.core, parts.loop.runner, self._settings.drain_seconds
        self._health.draining = runner.is_closed = core.is_draining = True
        parts.loop.wake()
        if runner.running:
            log.info("stopping: %d attempts may finish first", len(runner.running))
        drained_by = time.monotonic() + seconds
        await _until(lambda: not core.owes_mark or looping.done(), LAST_MARK_SECONDS)
        leaving = asyncio.create_task(parts.group.leave())
        if not await _until(lambda: not runner.running, seconds):
            log.warning("interrupting %d attempts", len(runner.running))
            runner.interrupt_all()
            await _until(lambda: not runner.running, UNWIND_SECONDS)
        # An outcome that is only in memory is worth the rest of the wait for the ledger.
        await _until(lambda: core.is_flushed or looping.done(), drained_by - time.monotonic())
        if not await _until(lambda: _is_flushed(parts), FLUSH_SECONDS):
            log.warning("other workers must finish what could not be stored or published")
        await leaving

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


async def _finish(feed: Feed) -> None:
    """Or the last worker's last results would wait for the next."""
    with contextlib.suppress(*DB_ERRORS, *KAFKA_ERRORS):
        async with asyncio.timeout(FLUSH_SECONDS):
            await feed.send_all()
    await feed.close()


def _is_flushed(parts: Parts) -> bool:
    is_starting = any(not each.interrupted for each in parts.loop.runner.running.values())
    return parts.core.is_flushed and parts.loop.publisher.is_idle and not is_starting


async def _until(check: Callable[[], bool], seconds: float = float("inf")) -> bool:
    give_up_at = time.monotonic() + seconds
    while not check() and time.monotonic() < give_up_at:
        await asyncio.sleep(0.01)
    return check()
