"""A thread that notices tools which hold up their worker."""

import asyncio
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable

from ...infra.errors import ToolrailError
from ...tools.forks import end_children
from ..run.runner import Runner

log = logging.getLogger("toolrail")

TICK_SECONDS = 0.25
WARN_SECONDS = 2
EXIT_STUCK = 70


class Watchdog:
    """It counts ticks and not time, so that a process which was frozen is not taken for stuck."""

    def __init__(
        self, runner: Runner, stuck_seconds: float, on_stuck: Callable[[Exception], None]
    ) -> None:
        self._runner = runner
        self._stuck_seconds = stuck_seconds
        self._on_stuck = on_stuck
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._answered = threading.Event()
        self._stopping = threading.Event()
        self._named: set[int] = set()
        self.blocked_seconds = 0.0

    def __enter__(self) -> None:
        threading.Thread(target=self._watch, name="toolrail-watchdog", daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        self._answered.set()
        while not self._stopping.wait(TICK_SECONDS) and not self._loop.is_closed():
            if self._answered.is_set():
                self.blocked_seconds = 0
                self._answered.clear()
                self._loop.call_soon_threadsafe(self._review)
                continue
            blocked = self.blocked_seconds = self.blocked_seconds + TICK_SECONDS
            if blocked == WARN_SECONDS:
                log.warning("%s. Make it a plain `def`, or await.", self._culprit(blocked))
            if blocked >= self._stuck_seconds:
                log.critical("%s, so the worker ends.", self._culprit(blocked))
                end_children()
                os._exit(EXIT_STUCK)  # nothing else can run, and no attempt may outlive the lease

    def _culprit(self, seconds: float) -> str:
        task = asyncio.current_task(self._loop)
        tools = {each.task: each.call.tool for each in list(self._runner.running.values())}
        who = f"The tool {tools[task]}" if task in tools else "Something"
        frames = traceback.extract_stack(sys._current_frames()[self._loop_thread], limit=3)
        where = " > ".join(f"{frame.name} ({frame.filename}:{frame.lineno})" for frame in frames)
        return f"{who} has blocked the event loop for {seconds:g} s, in {where}"

    def _review(self) -> None:
        """Runs on the event loop, even while a batch waits for the ledger."""
        self._answered.set()
        self._runner.review()
        now, running = time.monotonic(), self._runner.running
        self._named &= running.keys()
        for token, attempt in running.items():
            overdue, tool = now - attempt.interrupted_at, attempt.call.tool
            if overdue > self._stuck_seconds:
                self._on_stuck(
                    ToolrailError(
                        f"The tool {tool} is stuck past its time-out, so the worker ends."
                    )
                )
            elif overdue > WARN_SECONDS and token not in self._named:
                self._named.add(token)
                log.warning("The tool %s is running past its time-out, and holds its key.", tool)
