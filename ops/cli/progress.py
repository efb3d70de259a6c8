"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from .terminal import err, tell

LOG_SECONDS = 5


@contextlib.contextmanager
def progress(things: str, total: int, verb: str) -> Iterator[Callable[[int], None]]:
    if err.is_terminal:
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        shared = sys.stdout.isatty()
        with Progress(*columns, console=err, transient=True, redirect_stdout=shared) as bar:
            task = bar.add_task(things, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    logged = time.monotonic()

    def log(done: int) -> None:
        nonlocal logged
        if time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            tell(f"{done:,} of {total:,} {things} {verb}.")

    yield log
