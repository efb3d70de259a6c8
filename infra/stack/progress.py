"""The bar that a download shows on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn


@contextmanager
def progress_bar(subject: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the steps done and their total. Until then the bar pulses."""
    console = Console(stderr=True)
    console.print(f"Fetching {subject} (first use only)", markup=False, highlight=False)
    with Progress(
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(subject, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
