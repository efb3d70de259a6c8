"""One performance of the demo, which cleans up after itself however it ends."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack

from ...producers import Model
from .stage import set_stage
from .story import Story, play

log = logging.getLogger("toolrail")


async def perform(model: Model, show: Callable[[Story], None], *, console: bool) -> None:
    """On a signal, exit as a shell expects, once everything is undone."""
    signals: list[int] = []

    async def work() -> None:
        stage = await set_stage(undo)
        show(await play(stage, model))
        if console:
            from .console import keep_open

            await keep_open(stage)

    def interrupt(number: int) -> None:
        log.info("cleaning up before the demo exits")
        if not signals:
            working.cancel()  # and never the cleaning up, which is outside that task
        signals.append(number)

    try:
        async with AsyncExitStack() as undo:
            working = asyncio.create_task(work())
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
            await working
    finally:
        if signals:
            raise SystemExit(128 + signals[0])
