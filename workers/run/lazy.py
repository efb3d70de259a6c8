"""Values that stand for work which is yet to be done. A call is not `ok` while it is undone."""

import contextlib
import dataclasses
import functools
import inspect
import io
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from pydantic import BaseModel

from ...contracts.bounds import MAX_STORED_OUTPUT_BYTES

MAX_ITEMS = MAX_STORED_OUTPUT_BYTES // 2  # no longer list can be kept, and it may have no end
PLAIN = frozenset({dict, list, str, int, float, bool, type(None)})

_UNDONE = AsyncIterator, CoroutineType, contextlib._GeneratorContextManagerBase
_FUNCTION = FunctionType, MethodType, functools.partial


def is_pending(value: Any) -> bool:
    """Whether only the event loop can finish it."""
    if type(value) in PLAIN:
        return False
    return inspect.isawaitable(value) or isinstance(value, Future | AsyncIterator)


def is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def listed(items: Iterator[Any], go_on: Callable[[], None]) -> list[Any]:
    """`go_on` raises if it must stop."""
    found: list[Any] = []
    try:
        for item in items:
            _add(found, item, go_on)
    finally:
        if inspect.isgenerator(items):
            items.close()
    return found


async def listed_async(items: AsyncIterator[Any], go_on: Callable[[], None]) -> list[Any]:
    found: list[Any] = []
    try:
        async for item in items:
            _add(found, item, go_on)
    finally:
        if inspect.isasyncgen(items):
            await items.aclose()
    return found


def _add(found: list[Any], item: Any, go_on: Callable[[], None]) -> None:
    go_on()
    found.append(item)
    if len(found) > MAX_ITEMS:
        raise OverflowError(f"the tool's generator gave more than {MAX_ITEMS:,} items")


def refuse_undone(output: Any, layers: Collection[Any] = ()) -> None:
    """Raise if a value that is not JSON holds work which has not run, or not to its end.

    `layers` are the functions of the tool, which a decorator may have put in an object for later.
    """
    left, seen = [output], {}
    while left:
        if id(value := left.pop()) in seen:
            continue
        seen[id(value)] = value
        fields = getattr(value, "__dict__", {}).values()
        if (
            isinstance(value, _UNDONE)
            or is_iterator(value)
            or (value is output and isinstance(value, _FUNCTION))
            or any(field is layer for field in fields for layer in layers)
        ):
            raise TypeError(
                f"it gave a {type(value).__name__} whose work is not done; run it, and return "
                "what it gives"
            )
        if isinstance(value, Mapping):
            left += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            left += value
        elif isinstance(value, BaseModel):
            left += fields
        elif dataclasses.is_dataclass(value):
            left += (getattr(value, each.name, None) for each in dataclasses.fields(value))
