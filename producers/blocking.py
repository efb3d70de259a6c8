"""`Client` for code that has no event loop. It runs on a thread of its own."""

import asyncio
import atexit
import contextlib
import contextvars
import os
import selectors
import sys
import threading
import time
from asyncio import _get_running_loop
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from ..contracts.messages import Call, CatalogEntry, Notice, Result
from .client import CallOptions, Client, fields_of
from .completing import completed
from .pending import Pending, StillPending

T = TypeVar("T")

# A forked child must not collect these: closing a socket's stream would disturb the parent.
_inherited: list["_Runner"] = []


class BlockingClient:
    """Connects on first use, in each process. One client serves any number of threads."""

    def __init__(
        self,
        *,
        kafka: str | None = None,
        namespace: str | None = None,
        reply_topic: str | None = None,
    ) -> None:
        self._make = partial(Client, kafka=kafka, namespace=namespace, reply_topic=reply_topic)
        self._runner: _Runner | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one held

    def __enter__(self) -> Self:
        self._run(lambda client: asyncio.sleep(0))
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the sends under way, and disconnect. The next use connects again."""
        with self._lock():
            runner, self._runner = self._current(), None
        if runner:
            runner.stop()

    def tools(self) -> list[CatalogEntry]:
        """The tools that workers offer now, by name and version."""
        return self._run(Client.tools)

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        wait: float | None = None,
        on_notice: Callable[[Notice], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Send a call and return its result, or raise StillPending after `wait` seconds."""
        calls = [fields_of(tool, arguments, options)]
        [pending] = self._send(Client._submit_or_answer, calls, on_notice)
        return pending.result(wait=wait)

    def submit(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        on_notice: Callable[[Notice], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> "BlockingPending":
        """Send a call, and return once Kafka has it. Raises NotSent if it can't be sent."""
        [pending] = self.submit_many([fields_of(tool, arguments, options)], on_notice=on_notice)
        return pending

    def call_many(
        self, calls: Iterable[Call | Mapping[str, Any]], *, wait: float | None = None
    ) -> list[Result]:
        """Send calls in order, and return their results in that order."""
        pendings = self._send(Client._submit_or_answer, calls, None)
        if wait is None:
            return [pending.result() for pending in pendings]
        until = time.monotonic() + wait
        return [pending.result(wait=until - time.monotonic()) for pending in pendings]

    def submit_many(
        self,
        calls: Iterable[Call | Mapping[str, Any]],
        *,
        on_notice: Callable[[Notice], object] | None = None,
    ) -> list["BlockingPending"]:
        """Send calls in order, or raise NotSent and send none.

        Each is a Call, or its fields, of which `id` may be left out.
        """
        return self._send(Client.submit_many, calls, on_notice)

    def complete(
        self,
        token: str,
        *,
        output: Any = None,
        error: Mapping[str, Any] | None = None,
        wait: float | None = None,
    ) -> Result:
        """End a deferred call, and return its result. A second completion changes nothing."""

        async def send(client: Client) -> BlockingPending:
            return BlockingPending(await client._complete(token, output, error), self)

        return completed(self._run(send).result(wait=wait))

    def _send(
        self,
        how: Callable[..., Awaitable[list[Pending]]],
        calls: Iterable[Call | Mapping[str, Any]],
        on_notice: Callable[[Notice], object] | None,
    ) -> list["BlockingPending"]:
        listed = list(calls)  # a generator may use this thread's database connection

        async def send(client: Client) -> list[BlockingPending]:
            pendings = await how(client, listed, on_notice=on_notice)
            return [BlockingPending(pending, self) for pending in pendings]

        return self._run(send)

    def _run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        with self._lock():
            runner = self._runner = self._current() or _Runner(self._make)
            future = runner.schedule(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _lock(self) -> threading.Lock:
        _check_thread()
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _current(self) -> "_Runner | None":
        if self._runner and not self._runner.is_here():
            _inherited.append(self._runner)
            self._runner = None
        return self._runner


class BlockingPending:
    """A call that Kafka has acknowledged."""

    def __init__(self, pending: Pending, client: BlockingClient) -> None:
        self.id, self._client = pending.id, client
        self._pending, self._pid = pending, os.getpid()
        self._answered = threading.Event()
        pending._when_settled(self._answered.set)

    def cancel(self) -> None:
        """Return once Kafka has the cancel. The call's result says whether it came in time."""
        if self._pending._route and self._pending._result is None:
            self._client._run(lambda client: client._cancel(self._pending))

    def result(self, *, wait: float | None = None) -> Result:
        """Wait for the result. After `wait` seconds raise StillPending; you may wait again."""
        pending = self._pending
        if not pending._is_settled and self._pid == os.getpid():  # no result reaches a forked child
            _check_thread()
            self._answered.wait(None if wait is None else min(wait, threading.TIMEOUT_MAX))
        if pending._result is None:
            raise StillPending(self.id)
        return pending._result


class _Loop(asyncio.SelectorEventLoop):
    """A runner's."""


class _Runner:
    """An event loop, and the client that lives on it."""

    def __init__(self, make: Callable[[], Client]) -> None:
        self._make, self._pid = make, os.getpid()
        self._opening: asyncio.Task[Client] | None = None
        self._jobs: set[asyncio.Task[Any]] = set()
        self._stopping = asyncio.Event()
        self._ended, looping = threading.Event(), Future[_Loop]()
        _start_thread(partial(self._run, looping))
        self._loop = looping.result()
        atexit.register(self.stop)

    def is_here(self) -> bool:
        return self._pid == os.getpid() and not self._ended.is_set()

    def schedule(self, work: Callable[[Client], Awaitable[T]]) -> Future[T]:
        """The work gets a copy of the caller's context variables, and so its current span."""
        return asyncio.run_coroutine_threadsafe(self._do(work), self._loop)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        if self.is_here():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._ended.wait()

    def _run(self, looping: Future[_Loop]) -> None:
        # Not asyncio.Runner, which starts a thread as it closes: Python 3.12 refuses that at exit.
        try:
            # Made here, since gevent ties a selector to its thread.
            loop = _Loop(selectors.PollSelector())  # a forked child would share an epoll object
        except OSError as error:
            return looping.set_exception(error)
        try:
            with contextlib.closing(loop):
                loop.set_default_executor(_Unpooled())
                looping.set_result(loop)
                loop.run_until_complete(self._serve())
        finally:
            self._ended.set()

    async def _serve(self) -> None:
        await self._stopping.wait()
        await asyncio.gather(*self._jobs, return_exceptions=True)  # each has a time limit
        if self._opening:
            self._opening.cancel()
            [opened] = await asyncio.gather(self._opening, return_exceptions=True)
            if isinstance(opened, Client):
                await opened.__aexit__()
        for task in (left := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
        await self._loop.shutdown_asyncgens()

    async def _do(self, work: Callable[[Client], Awaitable[T]]) -> T:
        job = asyncio.current_task()
        assert job
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        if not self._opening or (self._opening.done() and self._opening.exception()):
            # The client's own tasks outlive this caller, and must not keep its context.
            opening = self._make().__aenter__()
            self._opening = asyncio.create_task(opening, context=contextvars.Context())
        return await work(await asyncio.shield(self._opening))


class _Unpooled(ThreadPoolExecutor):
    """For the loop's look-ups of hosts. A pool refuses work once the main thread has ended."""

    def submit(self, function: Callable[..., T], /, *values: Any, **options: Any) -> Future[T]:
        future = Future[T]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*values, **options))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


def _start_thread(run: Callable[[], None]) -> None:
    """A real one. In gevent's, all greenlets would see a running loop, which Django refuses."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        from gevent.threadpool import ThreadPool

        ThreadPool(1).spawn(run)
    else:
        threading.Thread(target=run, name="toolrail-client", daemon=True).start()


def _check_thread() -> None:
    if isinstance(_get_running_loop(), _Loop):
        raise RuntimeError("on_notice runs on the client's own thread, so it can't use the client.")
