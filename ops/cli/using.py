"""Running a command's work with an open `Admin`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ..admin import Admin

T = TypeVar("T")


def with_admin(work: Callable[["Admin"], Awaitable[T]]) -> T:
    from ..admin import Admin

    async def run() -> T:
        async with Admin() as admin:
            return await work(admin)

    return asyncio.run(run())
