"""Tools that start processes. As a program, it serves them on asyncio's own event loop."""

import asyncio
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from toolrail.tools import Context, Toolset
from toolrail.workers import Worker


async def lifespan():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield pool


kit = Toolset("kit", lifespan=lifespan, partitions=1)


def sleep(ready):
    try:
        ready.set()
        # A signal that comes just before a sleep is acted on only after it, so each is short.
        for _ in range(12_000):
            time.sleep(0.05)
    except KeyboardInterrupt:
        os._exit(7)


@kit.read(timeout=120)
def stop_child(method: str, number: int, at_once: bool = False) -> int | None:
    context = multiprocessing.get_context(method)
    ready = context.Event()
    child = context.Process(target=sleep, args=[ready])
    child.start()
    if not at_once:
        ready.wait()
    os.kill(child.pid, number)
    child.join(20)
    return child.exitcode


@kit.read(timeout=120)
async def break_pool() -> str:
    """An executor terminates its other processes when one has died."""
    loop = asyncio.get_running_loop()
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        jobs = [loop.run_in_executor(pool, *job) for job in [(time.sleep, 20), (os._exit, 1)]]
        ends = await asyncio.gather(*jobs, return_exceptions=True)
    return "broken" if all(isinstance(end, BrokenProcessPool) for end in ends) else "whole"


@kit.read
def end_lifespans_pool(ctx: Context) -> None:
    ctx.deps.apply_async(time.sleep, [600])
    ctx.deps.terminate()


@kit.read
def leave_child() -> int:
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
    child.start()
    return child.pid


async def main():
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with Worker(kit):
        print("ready:", flush=True)
        await stopping.wait()


if __name__ == "__main__":
    asyncio.run(main())
