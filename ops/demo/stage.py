"""Starting what the demo needs. Each step first says how it is undone."""

import asyncio
import contextlib
import logging
import os
import secrets
import sys
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import asyncpg
from filelock import AsyncFileLock

from ...infra.errors import ToolrailError
from ...infra.kafka.connection import CONNECT_SECONDS, KAFKA_ERRORS, SEND_SECONDS, Connection
from ...infra.kafka.topics import delete_namespace
from ...infra.ledger import Ledger
from ...infra.settings import Settings
from ...infra.stack import Stack
from ...infra.stack.files import locked
from ...infra.stack.processes import tail
from .logbook import FOLDER_VARIABLE, Logbook

log = logging.getLogger("toolrail")

WORKERS = 2
READY_SECONDS = 90  # on a busy machine, with a broker that has only just started
STOP_SECONDS = 10  # then SIGKILL


@dataclass(frozen=True)
class Stage:
    kafka: str
    postgres: str
    namespace: str
    logbook: Logbook


async def set_stage(undo: AsyncExitStack) -> Stage:
    """Two workers in a new namespace. Closing `undo` removes all that this made."""
    settings = Settings.load()
    if not (settings.kafka or settings.postgres):
        await _local_stack(undo, Stack(settings.home))
    folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="toolrail-demo-"))
    stage = Stage(
        kafka=",".join(settings.kafka_servers),
        postgres=settings.postgres_url,
        namespace=f"demo_{secrets.token_hex(4)}",
        logbook=Logbook(Path(folder)),
    )
    async with Ledger(stage.postgres, stage.namespace, label="demo", timeout_seconds=SEND_SECONDS):
        pass  # a wrong address is told now, and not by a worker's log
    kafka = Connection(settings)
    undo.push_async_callback(kafka.stop)
    await kafka.start()
    undo.push_async_callback(_remove_namespace, stage, kafka)
    log.info("starting %d workers in namespace %s", WORKERS, stage.namespace)
    workers: dict[Path, asyncio.subprocess.Process] = {}
    undo.push_async_callback(_stop_workers, workers)
    for number in range(WORKERS):
        path = stage.logbook.folder / f"worker-{number}.log"
        workers[path] = await _start_worker(stage, path)
    for path, worker in workers.items():
        await _await_ready(worker, path)
    return stage


async def _local_stack(undo: AsyncExitStack, stack: Stack) -> None:
    with locked(stack.home):  # makes the folder, or says why it can't
        pass
    # One demo at a time, or the first to end would stop the servers under the other.
    await undo.enter_async_context(AsyncFileLock(stack.home / "demo.lock"))
    stopped = [server for server in (stack.kafka, stack.postgres) if not server.running()]
    if not stopped:
        return
    log.info("starting Kafka and PostgreSQL")
    starting = asyncio.ensure_future(asyncio.to_thread(stack.up))

    async def stop() -> None:
        await asyncio.gather(starting, return_exceptions=True)  # a thread can't be interrupted
        log.info("stopping the servers that the demo started")
        await asyncio.gather(*(asyncio.to_thread(server.stop) for server in stopped))

    undo.push_async_callback(stop)
    await asyncio.shield(starting)


async def _start_worker(stage: Stage, log_path: Path) -> asyncio.subprocess.Process:
    settings = {
        "TOOLRAIL_KAFKA": stage.kafka,
        "TOOLRAIL_POSTGRES": stage.postgres,
        "TOOLRAIL_NAMESPACE": stage.namespace,
        "TOOLRAIL_CREATE": "true",
        "TOOLRAIL_DRAIN_SECONDS": "1",
        "TOOLRAIL_LOG_FORMAT": "text",
        "TOOLRAIL_METRICS_PORT": "",
        FOLDER_VARIABLE: str(stage.logbook.folder),
    }
    with log_path.open("wb") as output:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "toolrail.ops"),
            *("worker", f"{__package__}.toolset:watched_shop"),
            cwd=stage.logbook.folder,
            env=os.environ | settings,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )


async def _await_ready(worker: asyncio.subprocess.Process, log_path: Path) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(READY_SECONDS):
            while worker.returncode is None:
                if b"ready:" in log_path.read_bytes():
                    return
                await asyncio.sleep(0.05)
    raise ToolrailError(f"A worker did not start. Its log:\n{tail(log_path.read_bytes())}")


async def _stop_workers(workers: dict[Path, asyncio.subprocess.Process]) -> None:
    async def stop(worker: asyncio.subprocess.Process) -> None:
        with contextlib.suppress(ProcessLookupError):
            worker.terminate()
            try:
                await asyncio.wait_for(worker.wait(), STOP_SECONDS)
            except TimeoutError:
                worker.kill()
        await worker.wait()

    await asyncio.gather(*map(stop, workers.values()))


async def _remove_namespace(stage: Stage, kafka: Connection) -> None:
    try:
        await delete_namespace(kafka, stage.namespace)
    except KAFKA_ERRORS as error:
        log.warning("could not delete the topics %s.*: %r", stage.namespace, error)
    try:
        db = await asyncpg.connect(stage.postgres, timeout=CONNECT_SECONDS)
        try:
            drop = f"DROP SCHEMA IF EXISTS {stage.namespace} CASCADE"
            await db.execute(drop, timeout=SEND_SECONDS)
        finally:
            db.terminate()
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        log.warning("could not drop the schema %s: %r", stage.namespace, error)
