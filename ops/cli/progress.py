"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from ...contracts.jsontext import printable
from ...contracts.messages import Notice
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


@contextlib.contextmanager
def progress_of_call() -> Iterator[Callable[[Notice], None]]:
    """Gives a function for `on_notice`. Nothing is shown unless the call has news."""
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    bar, logged = Progress(*columns, console=err, transient=True), -math.inf
    task = bar.add_task("", total=None)

    def show(notice: Notice) -> None:
        nonlocal logged
        text = printable(progress_text(notice.done, notice.total, notice.message))
        if notice.kind == "deferred":
            tell(f"{notice.message} Its id is {notice.id!r}.")
        elif notice.kind == "progress" and err.is_terminal:
            bar.update(task, completed=notice.done, total=notice.total, description=text)
            bar.start()
        elif notice.kind == "progress" and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            tell(text)

    try:
        yield show
    finally:
        if err.is_terminal:
            bar.stop()


def progress_text(done: float | None, total: float | None, message: str) -> str:
    counts = " of ".join(
        f"{each:,}" for each in (done, total) if each is not None and done is not None
    )
    return ": ".join(filter(None, (counts, message))) or "under way"
