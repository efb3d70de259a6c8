"""Listing saved runs, and deleting them."""

import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime

from ...contracts.messages import Principal
from ...infra.errors import ToolrailError
from .journal import name_of
from .records import Heard, Record, Started, Stopped, decode
from .stores import ListedStore, RunBusy

log = logging.getLogger("toolrail")

PRUNE_SECONDS = 3600
MAX_PRUNED_RUNS = 100  # after one run, which waits for that


@dataclass(frozen=True)
class SavedRun:
    run_id: str
    principal: Principal | None
    status: str
    saved_at: datetime
    keys: frozenset[str]  # of its calls that have results
    store: ListedStore
    name: str

    @property
    def tenant(self) -> str | None:
        return (self.principal.tenant or None) if self.principal else None

    def is_about(self, principal: str | None, key: str | None, tenant: str | None) -> bool:
        is_theirs = principal and self.principal and self.principal.id == principal
        return self.tenant == tenant and bool(is_theirs or key in self.keys)

    async def delete(self) -> None:
        """Raises RunBusy."""
        async with self.store.lock(self.name):
            await self.store.delete(self.name)


async def saved_runs(
    store: ListedStore, namespace: str, *, before: float = math.inf
) -> AsyncIterator[SavedRun]:
    """Those last used before that time, the oldest first."""
    for name, at in sorted((await store.names()).items(), key=lambda each: each[1]):
        if at >= before:
            return
        records = list[Record]()
        for text in await store.load(name):
            with contextlib.suppress(ValueError):  # a damaged one must be deletable too
                records.append(decode(text))
        if not records or not isinstance(start := records[0], Started):
            continue
        results = (result for each in records if isinstance(each, Heard) for result in each.results)
        run = SavedRun(
            run_id=start.run_id,
            principal=start.principal,
            status=records[-1].status if isinstance(records[-1], Stopped) else "unfinished",
            saved_at=datetime.fromtimestamp(at, UTC),
            keys=frozenset(key for result in results for key in result.keys),
            store=store,
            name=name,
        )
        if name == name_of(namespace, run.tenant, run.run_id):
            yield run


# By store, and not by agent: many programs make an agent, and its store, for each request.
_due_at: dict[tuple[str, str, float], float] = {}


async def prune_if_due(store: ListedStore, namespace: str, keep_seconds: float) -> None:
    """Delete old runs, a few at a time."""
    now, which = time.monotonic(), (repr(store), namespace, keep_seconds)
    if now < _due_at.get(which, 0):
        return
    for other in [each for each, at in _due_at.items() if at <= now]:
        del _due_at[other]
    _due_at[which], count = now + PRUNE_SECONDS, 0
    try:
        async for run in saved_runs(store, namespace, before=time.time() - keep_seconds):
            with contextlib.suppress(RunBusy):
                await run.delete()
            if (count := count + 1) == MAX_PRUNED_RUNS:
                _due_at[which] = 0
                return
    except ToolrailError as error:
        log.warning("can't delete old runs: %s", error)
