"""Finding the saved runs that wait for a call, and resuming each when there is news of that."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from ...contracts.messages import Notice
from ...infra.errors import ToolrailError
from ...infra.retrying import retrying
from ..repeats import Followed
from .dispatch import remembered_until, sendable
from .journal import Journal
from .options import Options
from .records import Started, Stopped, decode
from .run import Stop
from .state import State, Try
from .stores import ListedStore, RunBusy

log = logging.getLogger("toolrail")

LOOK_SECONDS = 1  # between listings of the store, at least
LOOK_SHARE = 0.05  # of the time that listing may take, so that a large store is listed less often
MAX_RESUMING = 20  # after an outage thousands may be due, and each asks the model


class Server:
    def __init__(
        self, options: Options, store: ListedStore, resume: Callable[[Started], Awaitable[None]]
    ) -> None:
        self._options, self._store, self._resume = options, store, resume
        self._watched: dict[str, asyncio.Task[None]] = {}  # by the run's name
        self._resuming = asyncio.Semaphore(MAX_RESUMING)
        # A run is read until two listings agree on its time, which may be coarse.
        self._last: dict[str, float] = {}
        self._settled: dict[str, float] = {}

    async def run(self) -> None:
        try:
            while True:
                async for attempt in retrying(ToolrailError, what="list the saved runs", base=1):
                    with attempt:
                        seconds = await self._look()
                await asyncio.sleep(max(LOOK_SECONDS, seconds / LOOK_SHARE))
        finally:
            await _cancel(list(self._watched.values()))

    async def _look(self) -> float:
        """Give the seconds that the listing took."""
        self._options.client._check_open()
        began, listed = time.monotonic(), await self._store.names()
        seconds = time.monotonic() - began
        for name in self._watched.keys() - listed.keys():  # deleted, perhaps to erase it
            self._watched[name].cancel()
        for name, at in listed.items():
            if self._settled.get(name) == at or name in self._watched:
                continue
            if journal := await self._waiting(name):
                self._watched[name] = task = asyncio.create_task(self._watch(journal))
                task.add_done_callback(lambda _, name=name: self._watched.pop(name))  # type: ignore[misc]
            elif self._last.get(name) == at or at < time.time() - 86_400:
                self._settled[name] = at
        self._last = listed
        self._settled = {name: at for name, at in self._settled.items() if name in listed}
        return seconds

    async def _waiting(self, name: str) -> Journal | None:
        """The run, if it is this agent's, and waits or was interrupted after it had waited."""
        options, texts = self._options, await self._store.load(name)
        try:
            start, last = decode(texts[0]), decode(texts[-1])
        except (ValueError, LookupError):
            return None
        if not isinstance(start, Started) or (isinstance(last, Stopped) and last.final):
            return None
        tenant = start.principal.tenant if start.principal else None
        journal = Journal(self._store, options.client.namespace, tenant, start.run_id)
        if journal.name != name or start.agent != options.name:
            return None
        try:
            journal.read(texts)
        except ToolrailError as error:
            log.warning("%s", error)
            return None
        state = journal.state
        if not state.parked or (state.stopped and not _awaited(state)):
            return None
        if start.is_checked and not options.check:
            log.warning("run %r is not resumed: its agent had a check", start.run_id)
            return None
        return journal

    async def _watch(self, journal: Journal) -> None:
        state, run_id = journal.state, journal.run_id
        try:
            if state.stopped:
                await self._hear_news(state)
            async with self._resuming:
                known = len(journal.records)
                if await journal.load() and len(journal.records) == known:  # or another has
                    await self._resume(state.start)
        except RunBusy:
            pass  # it is looked at again
        except Exception:
            log.exception("can't resume run %r", run_id)
            await asyncio.sleep(60 * LOOK_SECONDS)

    async def _hear_news(self, state: State) -> None:
        tasks = [asyncio.create_task(self._hear_of(each, state)) for each in _awaited(state)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(Stop):  # the run comes to the same end, and saves it
                done.pop().result()
        finally:
            await _cancel(tasks)

    async def _hear_of(self, made: Try, state: State) -> None:
        """Send the call again under its id, which runs nothing, and wait for what is new."""
        client, deferred = self._options.client, asyncio.Event()

        def on_notice(notice: Notice) -> None:
            was_asked = state.stopped and any(n.id == notice.id for n in state.stopped.awaiting)
            if notice.kind == "deferred" and was_asked:
                deferred.set()

        # Also while no worker offers the tool.
        async for attempt in retrying(ToolrailError, what=f"follow {made.call.id!r}"):
            with attempt:
                until = remembered_until(made, await client.tools()) if made.is_write else None
                followed = Followed(client, sendable(made, state, until), on_notice)
                await followed.send()
        either = asyncio.create_task(followed.result()), asyncio.create_task(deferred.wait())
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            followed.close()
            await _cancel(either)


async def _cancel(tasks: Sequence[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _awaited(state: State) -> list[Try]:
    return [each for each in state.tries.values() if each.is_pending and not each.unanswered]
