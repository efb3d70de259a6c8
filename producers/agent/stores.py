"""Where runs are saved: numbered records under a name, with one writer at a time."""

import asyncio
import contextlib
import itertools
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

import filelock

from ...infra.errors import ToolrailError
from ...infra.settings import Settings


class RunBusy(ToolrailError):
    """Another task or process is advancing the run."""

    def __init__(self) -> None:
        super().__init__("This run is under way elsewhere. Try again when it has returned.")


class Store(Protocol):
    """A name is 64 hex digits, and a record is ASCII text."""

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:
        """Hold the run, or raise RunBusy at once. A holder that dies lets go."""

    async def load(self, name: str) -> list[str]:
        """The run's records in order, or none."""

    async def append(self, name: str, number: int, record: str) -> None:
        """Save a record for good. They count from 0. Raise RunBusy if the number is taken."""


@runtime_checkable
class ListedStore(Store, Protocol):
    """One whose runs can be listed, pruned and erased."""

    async def names(self) -> dict[str, float]:
        """Of all its runs, each with the Unix time of its last record or `touch`."""

    async def touch(self, name: str) -> None:
        """Note that a later run needs this one."""

    async def delete(self, name: str) -> None:
        """The caller holds its lock."""


class FolderStore:
    """A folder for each run and a file for each record, which only their owner can read."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = Settings.load().home / "runs" if folder is None else Path(folder)

    def __repr__(self) -> str:
        return f"FolderStore({str(self._folder)!r})"

    @contextlib.asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        lock = filelock.FileLock(self._folder / name / "lock", blocking=False)
        with self._explained():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._folder / name).mkdir(mode=0o700, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunBusy from None
        try:
            yield
        finally:
            lock.release()

    async def load(self, name: str) -> list[str]:
        def read() -> list[str]:
            paths = (self._folder / name / f"{number}.json" for number in itertools.count())
            return [path.read_text() for path in itertools.takewhile(Path.exists, paths)]

        with self._explained():
            return await asyncio.to_thread(read)

    async def append(self, name: str, number: int, record: str) -> None:
        with self._explained():
            await asyncio.to_thread(self._write, self._folder / name, number, record)

    async def names(self) -> dict[str, float]:
        def read() -> dict[str, float]:
            found = {}
            for path in self._folder.glob("*"):
                with contextlib.suppress(FileNotFoundError):  # another process has deleted it
                    if re.fullmatch("[0-9a-f]{64}", path.name):
                        found[path.name] = path.stat().st_mtime
            return found

        with self._explained():
            return await asyncio.to_thread(read)

    async def touch(self, name: str) -> None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            os.utime(self._folder / name)

    async def delete(self, name: str) -> None:
        def remove(folder: Path) -> None:
            # The first record goes last, so that a run which is half gone is still listed.
            for path in sorted(folder.iterdir(), key=lambda path: path.name == "0.json"):
                path.unlink()
            folder.rmdir()

        with self._explained():
            await asyncio.to_thread(remove, self._folder / name)

    def _write(self, folder: Path, number: int, record: str) -> None:
        with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
            draft.write(record)
            draft.flush()
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, folder / f"{number}.json")  # whole, and never over another
            except FileExistsError:
                raise RunBusy from None
        for changed in (folder,) if number else (folder, self._folder, self._folder.parent):
            descriptor = os.open(changed, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ToolrailError(f"Can't keep runs in {self._folder}: {error}") from error


class MemoryStore:
    """For runs that need not outlive the process."""

    def __init__(self) -> None:
        self._records: dict[str, list[str]] = defaultdict(list)
        self._used_at: dict[str, float] = {}
        self._held: set[str] = set()

    @contextlib.asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        if name in self._held:
            raise RunBusy
        self._held.add(name)
        try:
            yield
        finally:
            self._held.remove(name)

    async def load(self, name: str) -> list[str]:
        return list(self._records.get(name, ()))

    async def append(self, name: str, number: int, record: str) -> None:
        if number != len(self._records[name]):
            raise RunBusy
        self._records[name].append(record)
        await self.touch(name)

    async def names(self) -> dict[str, float]:
        return dict(self._used_at)

    async def touch(self, name: str) -> None:
        self._used_at[name] = time.time()

    async def delete(self, name: str) -> None:
        self._records.pop(name, None)
        self._used_at.pop(name, None)
