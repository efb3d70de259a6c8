"""Work that goes on after the tool which waited for it was cancelled, or has raised.

Cancelling a coroutine stops no thread, no process, and no task behind `shield` or `wait`. Python
keeps no list of those, so hooks.py reports them here. What a tool starts and never waits for is
left alone: it may be a client's background task, which runs for as long as the worker does.
"""

import asyncio
import contextlib
import threading
import traceback
from asyncio.subprocess import Process
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple

POLL_SECONDS = 0.02  # a thread's end can't be awaited
MAX_KEPT_TASKS = 100  # each keeps its result in memory

Task = asyncio.Task[Any]


class Awaited(NamedTuple):
    waiter: Task | None
    shielded: bool


class Started(NamedTuple):
    work: threading.Thread | Process
    frame: FrameType  # of the function that started it
    task: Task | None


class Leftovers:
    """Those of one attempt."""

    is_open = True

    # Each is made when it is first needed, which for most attempts is never.
    @cached_property
    def _tasks(self) -> list[Task]:
        return []

    @cached_property
    def _awaited(self) -> dict[Task, Awaited]:
        return {}

    @cached_property
    def _jobs(self) -> list[Future[Any]]:
        return []

    @cached_property
    def _started(self) -> list[Started]:
        return []

    def close(self) -> None:
        """Background tasks keep their context, and with it this object."""
        self.__dict__ = {"is_open": False}

    def add_task(self, task: Task) -> None:
        if len(self._tasks) <= MAX_KEPT_TASKS:
            self._tasks.append(task)

    def add_awaited(self, task: Task, awaited: Awaited) -> None:
        if task not in self._awaited:
            task.add_done_callback(lambda _: self._awaited.pop(task, None))
        if awaited.shielded or task not in self._awaited:
            self._awaited[task] = awaited

    def add_job(self, job: Future[Any]) -> None:
        """An executor's, which was running when it was cancelled."""
        self._jobs.append(job)

    def add_started(self, started: Started) -> None:
        self._started.append(started)

    def all_tasks_raised(self) -> bool:
        """Whether there were tasks, and none of them returned or was cut off."""
        return 0 < len(self._tasks) <= MAX_KEPT_TASKS and all(
            task.done() and not task.cancelled() and task.exception() for task in self._tasks
        )

    async def wait(self, error: BaseException | None, stopping: Callable[[], bool]) -> None:
        """`error` ended the tool. Once `stopping`, tasks that are not shielded are cancelled."""
        me = asyncio.current_task()
        unwound = {frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)}
        with contextlib.suppress(asyncio.CancelledError):  # the tool may have cancelled itself
            await asyncio.sleep(0)  # a cancellation reaches an executor's job one step later
        draining: dict[Process, Task] = {}
        while True:
            tasks = [
                (task, shielded)
                for task, (waiter, shielded) in self._awaited.items()
                if waiter and (waiter is me or waiter.done())
            ]
            for task, shielded in tasks:
                if stopping() and not shielded and not task.cancelling():
                    task.cancel()
            running = [
                work
                for work, frame, task in self._started
                if (frame in unwound or (task and task.cancelled())) and _is_running(work)
            ]
            for work in running:
                if isinstance(work, Process) and work not in draining:
                    draining[work] = asyncio.create_task(_drain(work))
            if not (tasks or running or any(not job.done() for job in self._jobs)):
                return
            await asyncio.sleep(POLL_SECONDS)


CURRENT = ContextVar[Leftovers | None]("leftovers", default=None)


def _is_running(work: threading.Thread | Process) -> bool:
    return work.returncode is None if isinstance(work, Process) else work.is_alive()


async def _drain(process: Process) -> None:
    """A process whose pipes nobody reads would never end."""
    with contextlib.suppress(Exception):
        await process.communicate()
