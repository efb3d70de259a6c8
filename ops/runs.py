"""Opening the store of saved runs that a folder or a URL names."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..infra.errors import ToolrailError

if TYPE_CHECKING:
    from ..producers.agent.stores import ListedStore


@contextlib.asynccontextmanager
async def opened_store(place: str | None) -> AsyncIterator["ListedStore"]:
    from ..producers import FolderStore
    from ..producers.postgres import PostgresStore

    if place and "://" in place:
        async with PostgresStore(place) as store:
            yield store
    elif place and not Path(place).is_dir():
        raise ToolrailError(f"There is no folder {place!r}.")
    else:
        yield FolderStore(place)
