"""A worker's lease: while it stands, nobody else gives up its outside writes."""

import asyncio
import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from ...infra.ledger import DB_ERRORS, Db, Ledger
from ...infra.ledger.database import terminate
from ...tools import Toolset
from .judging import judge_others, silence_seconds
from .liveness import LockFile

log = logging.getLogger("toolrail")

MAX_RENEW_SECONDS = 0.5
STOP_SECONDS = 1


class Lease:
    """Renewed in a thread, so that a tool that blocks the event loop keeps its key."""

    def __init__(self, ledger: Ledger, worker: int, toolset: Toolset, seconds: float) -> None:
        self._ledger = ledger
        self._worker = worker
        self._seconds = seconds
        offered = [f"{tool.spec.name}@{tool.spec.version}" for tool in toolset.versions.values()]
        self._row = worker, toolset.name, offered, socket.gethostname(), os.getpid(), seconds
        self._generation_and_end = 0, 0.0  # its generation, and until when it surely lasts
        self._steady_since: float | None = None
        self._first: Future[None] = Future()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._main, name="toolrail-lease", daemon=True)

    def generation(self) -> int | None:
        """Changes whenever the lease may have lapsed, and is None while it may have."""
        generation, until = self._generation_and_end
        return generation if time.monotonic() < until else None

    @property
    def is_heard(self) -> bool:
        """False once the others may take this worker for silent."""
        renewed_at = self._generation_and_end[1] - self._seconds
        return time.monotonic() < renewed_at + silence_seconds(self._seconds)

    async def start(self, member: Callable[[], str | None], expel: Callable[[str], None]) -> None:
        """`member` gives its id in Kafka's group, and `expel` removes another's from that."""
        self._member, self._expel, self._loop = member, expel, asyncio.get_running_loop()
        self._lock_file = LockFile(self._worker)
        self._thread.start()
        with self._ledger.explained():
            await asyncio.wrap_future(self._first)

    async def stop(self, *, give_up: bool) -> None:
        """Without `give_up` it is left to expire, as it must while a tool's thread still runs."""
        self._stopping.set()
        if not self._thread.ident:
            return
        await asyncio.to_thread(self._thread.join, STOP_SECONDS)
        if not give_up:
            return
        with contextlib.suppress(*DB_ERRORS):
            async with asyncio.timeout(STOP_SECONDS):
                await self._ledger.fetch(self._ledger.sql.end_lease, self._worker)
        self._lock_file.let_go()

    def _main(self) -> None:
        pause = min(self._seconds / 5, MAX_RENEW_SECONDS)
        db: Db | None = None
        with asyncio.Runner() as runner:
            while not self._stopping.is_set():
                db = runner.run(self._renew(db))
                self._lock_file.touch()
                self._stopping.wait(pause if db else pause / 2)
            if db:
                terminate(db)

    async def _renew(self, db: Db | None) -> Db | None:
        """Each statement commits by itself, so a process frozen here holds no lock."""
        try:
            async with asyncio.timeout(self._seconds / 2 if self._first.done() else None):
                db = db or await self._ledger.connect("lease")
                asked_at = time.monotonic()
                await db.execute(self._ledger.sql.renew_lease, *self._row, self._member())
                steady = self._extend(asked_at)
                for member in await judge_others(self._ledger, db, *self._row[:2], steady):
                    if not self._loop.is_closed():
                        self._loop.call_soon_threadsafe(self._expel, member)
        except DB_ERRORS as error:
            self._steady_since = None
            if db:
                terminate(db)
            if not self._first.done():
                self._first.set_exception(error)
            return None
        if not self._first.done():
            self._first.set_result(None)
        return db

    def _extend(self, asked_at: float) -> float:
        """Give for how long the database has been reached without a break."""
        (generation, until), now = self._generation_and_end, time.monotonic()
        since_renewal = now - (until - self._seconds)
        if self._steady_since is None or since_renewal > silence_seconds(self._seconds) * 3 / 4:
            self._steady_since = now
        if generation and now >= until:
            log.warning("this worker's lease had lapsed, so others may have ended its attempts")
        self._generation_and_end = generation + (now >= until), asked_at + self._seconds
        return now - self._steady_since
