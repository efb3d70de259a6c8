"""A program that installs conda-forge packages: `PREFIX SPEC...`. A failure goes to stdout."""

import asyncio
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve
from rattler.install import InstallerReporter

from .progress import progress_bar


class Reporter(InstallerReporter):
    def __init__(self, show: Callable[[int, int], None], packages: int) -> None:
        self._show = show
        self._packages = packages
        self._done: list[int] = []

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._done.append(operation)
        self._show(len(self._done), self._packages)


async def fetch(prefix: Path, specs: list[str]) -> None:
    downloads = prefix.parent / "downloads"
    with progress_bar(prefix.name) as show:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=downloads / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(
            records,
            prefix,
            cache_dir=downloads / "packages",
            show_progress=False,
            reporter=Reporter(show, len(records)),  # type: ignore[abstract]  # Has defaults.
        )
    shutil.rmtree(downloads, ignore_errors=True)


if __name__ == "__main__":
    try:
        asyncio.run(fetch(Path(sys.argv[1]), sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        print(error)
        sys.exit(1)
