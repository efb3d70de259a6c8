"""Telling for certain that a worker on this machine has died.

A worker holds a lock on a file for as long as its tools may run, and the kernel frees it when the
process ends. A closed connection or an expired lease proves nothing of the kind.
"""

import contextlib
import fcntl
import os
import tempfile
import time
from pathlib import Path

KEEP_SECONDS = 86_400  # for a dead worker's file, until every key that it held has been freed


class LockFile:
    """Where there is no folder to write to, others must wait for its attempts' time-outs."""

    def __init__(self, worker: int) -> None:
        self._worker = worker
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):
            descriptor = os.open(_path(worker), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError:
                _path(worker).unlink()
                os.close(descriptor)
                raise
            self._descriptor = descriptor
            _sweep()

    def touch(self) -> None:
        """So that nothing takes the file for litter."""
        with contextlib.suppress(OSError):
            os.utime(_path(self._worker))

    def let_go(self) -> None:
        """Say that no tool runs here any more. The file stays, as a restored ledger may ask."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def has_died(worker: int) -> bool:
    """False for a worker that lives, and for one of another machine."""
    with contextlib.suppress(OSError):
        return _is_free(_path(worker))
    return False


def _path(worker: int | str) -> Path:
    return Path(tempfile.gettempdir(), f"toolrail-worker-{worker}.lock")


def _is_free(path: Path) -> bool:
    with path.open("rb") as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _sweep() -> None:
    pattern = _path("*")
    for path in pattern.parent.glob(pattern.name):
        with contextlib.suppress(OSError):
            is_old = path.is_file() and path.stat().st_mtime < time.time() - KEEP_SECONDS
            if is_old and _is_free(path):
                path.unlink()
