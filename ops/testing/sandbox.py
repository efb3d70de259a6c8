"""One test's namespace and database, and the event loop in which its workers run."""

import asyncio
import contextlib
import threading
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import asyncpg

from ...infra.kafka.connection import Connection
from ...infra.kafka.topics import delete_namespace
from ...infra.settings import Settings
from ...infra.stack import Addresses

T = TypeVar("T")


class Sandbox:
    def __init__(self, stack: Addresses, name: str) -> None:
        self._stack, self.name = stack, name
        self.postgres = urlsplit(stack.postgres)._replace(path=f"/{name}").geturl()
        self.undo = contextlib.ExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        """It is entered and left by one task, as a lifespan may require."""
        done = asyncio.Event()

        async def hold(entered: asyncio.Future[T]) -> None:
            async with manager as value:
                entered.set_result(value)
                await done.wait()

        async def start() -> T:
            entered: asyncio.Future[T] = self._loop.create_future()
            holding = asyncio.create_task(hold(entered))
            either: list[asyncio.Future[Any]] = [entered, holding]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not entered.done():
                holding.result()
            self.undo.callback(lambda: self.run(stop(holding)))
            return entered.result()

        async def stop(holding: asyncio.Task[None]) -> None:
            done.set()
            await holding

        return self.run(start())

    def open(self) -> None:
        self.run(self._administer(f"CREATE DATABASE {self.name}"))
        self.undo.callback(lambda: self.run(self._remove()))

    def close(self) -> None:
        try:
            self.undo.close()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _remove(self) -> None:
        await self._administer(f"DROP DATABASE {self.name} WITH (FORCE)")
        async with Connection(Settings.load(kafka=self._stack.kafka)) as kafka:
            await delete_namespace(kafka, self.name)

    async def _administer(self, statement: str) -> None:
        db = await asyncpg.connect(self._stack.postgres)
        try:
            await db.execute(statement)
        finally:
            await db.close()
