"""`toolrail worker`."""

import asyncio
import logging
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ....infra.errors import ToolrailError
from ....infra.settings import WorkerSettings
from ....infra.telemetry.export import flush_traces
from ..garbage import collect_seldom
from ..options import Create
from ..reloader import Reloader
from ..supervisor import LIFELINE_VARIABLE, Supervisor
from ..target import Target, load_toolset
from ..terminal import tell

if TYPE_CHECKING:
    from ....workers import Worker

log = logging.getLogger("toolrail")


def worker(
    target: Target,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Run this many processes, and restart any that dies.")
    ] = None,
    create: Create = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65_535,
            help="Serve /metrics, /healthz and /readyz. Further processes take the next ports.",
        ),
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="For development: restart when a Python file changes.")
    ] = False,
) -> None:
    """Run a toolset's calls until SIGTERM or Ctrl-C. Start more workers to share the load."""
    if processes or reload:
        flags = [] if create is None else ["--create" if create else "--no-create"]
        first = WorkerSettings.load(metrics_port=metrics_port).metrics_port
        ports = [[f"--metrics-port={first + n}"] if first else [] for n in range(processes or 1)]
        children = [[*flags, *port, "--", target] for port in ports]
        raise typer.Exit(not asyncio.run((Reloader if reload else Supervisor)().run(children)))

    import uvloop

    from ....workers import Worker

    loop = uvloop.new_event_loop()
    toolset = load_toolset(target)
    main = loop.create_task(_serve(Worker(toolset, create=create, metrics_port=metrics_port)))
    while not main.done():
        try:
            loop.run_until_complete(asyncio.wait([main]))
        except (SystemExit, KeyboardInterrupt):  # asyncio lets these out of any task
            log.warning("a task that a tool started has tried to exit")
    error = None if main.cancelled() else main.exception()
    if isinstance(error, ToolrailError):
        tell(f"error: {error}")
    elif error:
        log.critical("the worker has failed", exc_info=error)
    flush_traces()
    sys.stdout.flush()
    _exit(bool(error))


def _exit(code: int) -> None:
    from ....tools.forks import end_children

    end_children()
    os._exit(code)  # a normal exit would wait for a tool's thread, which may never return


async def _serve(worker: "Worker") -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    interrupted = False

    def stop(number: int) -> None:
        nonlocal interrupted
        if number == signal.SIGINT:
            if interrupted:
                _exit(128 + number)
            interrupted = True
            tell("Stopping. Press Ctrl-C again to stop at once.")
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop, number)
    lifeline = int(os.environ.pop(LIFELINE_VARIABLE, 0))

    def orphaned() -> None:
        loop.remove_reader(lifeline)
        stop(signal.SIGTERM)

    if lifeline:
        loop.add_reader(lifeline, orphaned)
    async with worker:
        collect_seldom()
        if lifeline:
            os.write(lifeline, b".")
        await worker.serve()
