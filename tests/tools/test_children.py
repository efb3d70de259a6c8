"""A signal for a tool's child process reaches the child, and not the worker."""

import asyncio
import sys
from signal import SIGINT, SIGTERM

import psutil
import pytest

from tests.support.fleet import ROOT, Process, until

TARGET = "tests.tools.children:kit"


async def embedded(fleet):
    path = fleet.folder / "embedded.log"
    with path.open("w") as log:
        options = {"cwd": ROOT, "env": fleet.env(), "stdout": log, "stderr": log}
        started = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "tests.tools.children", start_new_session=True, **options
        )
    fleet.processes.append(worker := Process(started, path))
    await worker.logged("ready:")
    return worker


@pytest.mark.parametrize("loop", ["uvloop", "asyncio"])
async def test_the_child_ends_and_the_worker_goes_on(fleet, loop):
    worker = await (fleet.worker(TARGET) if loop == "uvloop" else embedded(fleet))
    client = await fleet.client()

    async def call(tool, **arguments):
        result = await client.call(tool, arguments, wait=60)
        assert (result.status, result.attempts) == ("ok", 1)
        return result.output

    for method in ("fork", "spawn", "forkserver"):
        assert await call("stop_child", method=method, number=SIGTERM) == -SIGTERM
        assert await call("stop_child", method=method, number=SIGINT) == 7
    for _ in range(10):
        assert await call("stop_child", method="fork", number=SIGTERM, at_once=True) == -SIGTERM
    assert await call("break_pool") == "broken"
    await call("end_lifespans_pool")
    child = psutil.Process(await call("leave_child"))
    assert worker.alive
    assert await worker.stop() == 0

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await until(has_ended)
