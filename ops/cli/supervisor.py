"""Keeping several worker processes running."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import sys

log = logging.getLogger("toolrail")

# Names a child's end of a socket. It writes there once it is ready, and stops when that closes.
LIFELINE_VARIABLE = "TOOLRAIL_LIFELINE"
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.2, 5


class Supervisor:
    def __init__(self) -> None:
        self._children: set[asyncio.subprocess.Process] = set()
        self._stopping = asyncio.Event()

    async def run(self, children: list[list[str]]) -> bool:
        """Run `worker` with each list of words, until a signal comes or a first start fails.

        Says whether all went well.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        return all(await asyncio.gather(*map(self._keep_one, children)))

    def _stop(self) -> None:
        self._stopping.set()
        for child in self._children:
            with contextlib.suppress(ProcessLookupError):
                child.terminate()

    async def _keep_one(self, words: list[str]) -> bool:
        pause, has_served = FIRST_PAUSE_SECONDS, False
        while not self._stopping.is_set():
            code, served = await self._run_child(words)
            if self._stopping.is_set():
                return code == 0 or (code < 0 and not served)
            if not (has_served := has_served or served):
                self._stop()  # a mistake in the code or the settings, which a restart won't mend
                return False
            # One that was ready has calls waiting for it. A call that ends it is soon found out.
            pause = FIRST_PAUSE_SECONDS if served else min(2 * pause, MAX_PAUSE_SECONDS)
            log.warning("a worker process ended with status %d, and is started again", code)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
        return True

    async def _run_child(self, words: list[str]) -> tuple[int, bool]:
        mine, theirs = socket.socketpair()
        with mine, theirs:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "toolrail.ops", "worker", *words),
                env=os.environ | {LIFELINE_VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
            )
            self._children.add(child)
            if self._stopping.is_set():
                self._stop()
            code = await child.wait()
            self._children.remove(child)
            with contextlib.suppress(BlockingIOError):
                return code, bool(mine.recv(1, socket.MSG_DONTWAIT))
            return code, False
