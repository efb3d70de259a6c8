"""Seeing what a tool starts and waits for. Outside an attempt, a hook only passes its call on."""

import asyncio
import functools
import inspect
import sys
import threading
import weakref
from asyncio.subprocess import Process
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any

from .leftovers import CURRENT, Awaited, Leftovers, Started, Task

# asyncio's functions that wait for a task, by the names of the callbacks that they give it.
_SHIELD, _WAIT = "shield.", "_wait."
_JOINS = (_SHIELD, "gather.", "as_completed.", "_AsCompletedIterator.")


def install(loop: asyncio.AbstractEventLoop) -> None:
    """Cheap enough for every attempt, since anyone may replace the loop's task factory."""
    if (factory := loop.get_task_factory()) is not _new_task and not hasattr(factory, "watches"):
        loop.set_task_factory(_watching(factory) if factory else _new_task)
        _wrap_libraries()


def _current() -> Leftovers | None:
    leftovers = CURRENT.get()
    return leftovers if leftovers and leftovers.is_open else None


def _new_task(loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Any:
    task = asyncio.Task(coro, loop=loop, **options)
    if (leftovers := CURRENT.get()) and leftovers.is_open:
        _watch(task, leftovers)
    return task


def _watching(factory: Callable[..., Any]) -> Any:
    """For a loop that has a task factory of its own, as Sentry gives it."""

    def new_task(*values: Any, **options: Any) -> Any:
        task = factory(*values, **options)
        if leftovers := _current():
            _watch(task, leftovers)
        return task

    vars(new_task)["watches"] = True
    return new_task


def _watch(task: Task, leftovers: Leftovers) -> None:
    """Whoever waits for a task gives it a callback."""
    kind, weak = type(task), weakref.ref(task)  # a cycle would keep its result until a collection

    def note(task: Task, name: str) -> None:
        if leftovers.is_open:
            waiter = asyncio.current_task(task.get_loop())
            leftovers.add_awaited(task, Awaited(waiter, name.startswith(_SHIELD)))

    def add(callback: Any, /, **options: Any) -> None:
        if task := weak():
            kind.add_done_callback(task, callback, **options)
            if (name := getattr(callback, "__qualname__", "")).startswith(_JOINS):
                note(task, name)

    def remove(callback: Any, /) -> int:
        if not (task := weak()):
            return 0
        # A `wait` that returns has left its pending tasks to the tool.
        name = getattr(callback, "__qualname__", "")
        if name.startswith(_WAIT) and isinstance(sys.exception(), asyncio.CancelledError):
            note(task, name)
        return kind.remove_done_callback(task, callback)

    leftovers.add_task(task)
    task.add_done_callback, task.remove_done_callback = add, remove  # type: ignore[method-assign]


@functools.cache
def _wrap_libraries() -> None:
    from anyio._backends._asyncio import AsyncIOBackend

    for owner, name, hook in (
        (Future, "cancel", _cancel_job),
        (threading.Thread, "start", _start_thread),
        (Process, "__init__", _start_process),
        (AsyncIOBackend, "run_sync_in_worker_thread", _run_in_anyio_thread),
    ):
        setattr(owner, name, hook(getattr(owner, name)))


def _cancel_job(cancel: Callable[..., bool]) -> Callable[..., bool]:
    """`to_thread`, `run_in_executor` and `wrap_future` all cancel their job when they are."""

    @functools.wraps(cancel)
    def hooked(job: Future[Any]) -> bool:
        cancelled = cancel(job)
        if not job.done() and (leftovers := _current()):
            leftovers.add_job(job)
        return cancelled

    return hooked


def _run_in_anyio_thread(run: Callable[..., Any]) -> Any:
    """anyio has threads of its own. They are given a job, such as an executor has."""

    async def hooked(function: Callable[..., Any], *values: Any, **options: Any) -> Any:
        if not _current():
            return await run(function, *values, **options)
        job = Future[None]()

        def as_job(*arguments: Any) -> Any:
            if not job.set_running_or_notify_cancel():
                return None
            try:
                return function(*arguments)
            finally:
                job.set_result(None)

        try:
            return await run(as_job, *values, **options)
        finally:
            job.cancel()

    return staticmethod(hooked)


def _start_thread(start: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(start)
    def hooked(thread: threading.Thread) -> None:
        start(thread)
        if not thread.daemon and not type(thread).__module__.startswith("anyio."):
            _note_start(thread, sys._getframe(1))

    return hooked


def _start_process(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def hooked(process: Process, *values: Any, **options: Any) -> None:
        init(process, *values, **options)
        _note_start(process, sys._getframe(2))  # which called `create_subprocess_exec`

    return hooked


def _note_start(work: threading.Thread | Process, frame: FrameType) -> None:
    """Only a function that is cut off can have been waiting. One that returns, such as a pool's
    `submit`, has started something that is meant to outlive it."""
    if leftovers := _current():
        in_task = frame.f_code.co_flags & inspect.CO_COROUTINE and asyncio._get_running_loop()
        leftovers.add_started(Started(work, frame, asyncio.current_task() if in_task else None))
