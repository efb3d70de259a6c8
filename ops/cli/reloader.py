"""Restarting workers when their code changes."""

import asyncio
import contextlib
import logging

from .supervisor import Supervisor

log = logging.getLogger("toolrail")


class Reloader(Supervisor):
    """A worker that ends, as on a syntax error, stays down until the next change."""

    def __init__(self) -> None:
        super().__init__()
        self._changed = asyncio.Event()

    async def run(self, children: list[list[str]]) -> bool:
        watching = asyncio.create_task(self._watch())
        await super().run(children)
        await watching
        return True

    async def _watch(self) -> None:
        from watchfiles import PythonFilter, awatch

        try:
            async for _ in awatch(".", watch_filter=PythonFilter(), stop_event=self._stopping):
                log.info("a file has changed: restarting")
                changed, self._changed = self._changed, asyncio.Event()
                changed.set()
                for child in self._children:
                    with contextlib.suppress(ProcessLookupError):
                        child.terminate()
        finally:
            self._stop()
            self._changed.set()

    async def _keep_one(self, words: list[str]) -> bool:
        while not self._stopping.is_set():
            changed = self._changed
            await self._run_child(words)
            if not (changed.is_set() or self._stopping.is_set()):
                log.warning("the worker has ended, and starts again when a file changes")
            await changed.wait()
        return True
