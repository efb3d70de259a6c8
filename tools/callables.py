"""What kind of function something is, through partials, decorators and callable objects."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

# The names by which a plain wrapper runs a coroutine on an event loop of its own.
_RUNNERS = frozenset({"run", "run_until_complete", "run_sync", "async_to_sync"})
_CONTEXT_MANAGERS = {
    decorator(lambda: None).__code__  # type: ignore[arg-type, return-value]
    for decorator in (contextlib.contextmanager, contextlib.asynccontextmanager)
}


def layers(function: Any) -> Iterator[Any]:
    """From the outside in, as far as decorators say what they wrap."""
    while function is not None:
        if isinstance(function, functools.partial):
            function = function.func
            continue
        is_function = inspect.isroutine(function) or inspect.iscoroutinefunction(function)
        yield function if is_function else type(function).__call__
        function = getattr(function, "__wrapped__", None)


def _is_async_def(layer: Any) -> bool:
    return inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer)


def is_async(function: Any) -> bool:
    """Whether it is called on the event loop. What it then gives is awaited either way."""
    for layer in layers(function):
        if _is_async_def(layer):
            return True
        names = getattr(getattr(layer, "__code__", None), "co_names", ())
        if _RUNNERS.intersection(names) and "get_running_loop" not in names:
            return False
    return False


def has_async_body(function: Any) -> bool:
    *_, body = layers(function)
    return _is_async_def(body)


def yields(function: Any) -> bool:
    """Whether a call surely gives a generator or a context manager, and runs none of its body."""
    return (
        inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
        or getattr(next(layers(function)), "__code__", None) in _CONTEXT_MANAGERS
    )
