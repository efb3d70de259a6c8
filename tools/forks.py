"""Keeping the signals of a forked child apart from its worker's.

A child inherits its parent's handlers, and the socket by which they wake the parent's event loop.
So a SIGTERM for the child would leave it running, and stop the worker.
"""

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator

_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_users: list[object] = []
_forking = threading.local()


@contextlib.contextmanager
def own_signals_in_children() -> Iterator[None]:
    _register()
    _users.append(user := object())
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # in a child
            _users.remove(user)


def end_children() -> None:
    """For a worker that exits at once. Their work must not go on beside its successor's."""
    for child in multiprocessing.active_children():
        child.kill()


@functools.cache
def _register() -> None:
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_reset)


def _hold() -> None:
    """A signal may come before the child has run its first line."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS) if _users else None


def _release() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset() -> None:
    if _forking.mask is None:
        return
    _users.clear()  # the handlers that the child sets are for its own children to inherit
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        if callable(signal.getsignal(number)):
            # A KeyboardInterrupt that is raised in here would be ignored.
            raises = number == signal.SIGINT and number not in signal.sigpending()
            signal.signal(number, signal.default_int_handler if raises else signal.SIG_DFL)
    _release()
