"""Chores: the catalog, schedules, the feed, the key, bounding waits, tallying and pruning."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..infra.errors import ToolrailError
from ..infra.kafka.connection import KAFKA_ERRORS, Connection
from ..infra.ledger import DB_ERRORS, Ledger
from ..infra.ledger.keyring import Keyring
from .peers import Peers
from .publish.catalog import Catalog
from .publish.feed import Feed
from .schedules import Schedules, fire_due
from .store.clear_calls import ClearCalls
from .store.followers import tend_followers
from .store.own_upkeep import OwnUpkeep
from .store.retention import prune, prune_toolsets
from .store.tallies import tally

log = logging.getLogger("toolrail")

WATCH_SECONDS = 1
SCHEDULE_SECONDS = 0.05  # the least between two looks
FEED_SECONDS = 0.05
TOPICS_SECONDS = 5
REPUBLISH_SECONDS = 300  # mends a catalog that was lost, or written out of turn
TALLY_SECONDS = 5
PRUNE_SECONDS = 10
COMPLAIN_SECONDS = 60  # between the reports of a chore that keeps failing


@dataclass(kw_only=True)
class Upkeep:
    ledger: Ledger
    kafka: Connection
    toolset: str
    worker: int
    catalog: Catalog
    schedules: Schedules
    peers: Peers
    feed: Feed
    own: OwnUpkeep | None
    keys: Keyring
    needs_key: bool
    keep_seconds: float
    published_key: str
    _workers: tuple[int, ...] = ()
    _republish_at: float = 0

    async def run(self) -> None:
        pruning = min(PRUNE_SECONDS, self.keep_seconds)
        await asyncio.gather(
            self._tend_own_database(),
            _every(WATCH_SECONDS, "look for the feed's topic", self._look_for_feed),
            _every(FEED_SECONDS, "send the feed", self._send_feed),
            _every(WATCH_SECONDS, "keep the sealing key current", self._keep_key),
            _every(PRUNE_SECONDS, "seal the stored calls", self._seal_clear_calls),
            _every(WATCH_SECONDS, "keep the catalog current", self._keep_catalog),
            _every(WATCH_SECONDS, "look after calls that follow others", self._tend_followers),
            _every(SCHEDULE_SECONDS, "fire the schedules", self._fire_schedules),
            _every(TOPICS_SECONDS, "check the topics", self.catalog.ensure_topics),
            _every(TALLY_SECONDS, "tally the finished calls", lambda: tally(self.ledger)),
            _every(pruning, "prune the ledger", self._prune),
        )

    @property
    def _is_newest(self) -> bool:
        return self._workers[-1:] == (self.worker,)

    async def _keep_catalog(self) -> None:
        """The newest worker speaks for the toolset, so a deploy and a rollback both show."""
        workers = await self.peers.meet()
        if workers != self._workers or time.monotonic() > self._republish_at:
            if workers[-1:] == (self.worker,):
                await self.catalog.publish()
                await self.schedules.declare(self.ledger)
            self._workers, self._republish_at = workers, time.monotonic() + REPUBLISH_SECONDS

    async def _keep_key(self) -> None:
        await self.keys.settle()
        if self.keys.public != self.published_key:
            self.published_key, self._republish_at = self.keys.public, 0
        if self.needs_key:
            await self.keys.require()

    async def _seal_clear_calls(self) -> None:
        """Once the workers from before this one have gone. Also for toolsets that have none."""
        if self._workers[:1] == (self.worker,) and self.keys.is_open:
            toolsets = await self.ledger.fetch(self.ledger.sql.toolset_retentions)
            for name in (self.toolset, *(r["name"] for r in toolsets if not r["has_workers"])):
                await ClearCalls(self.ledger, self.keys, name).seal(is_last_time=True)

    async def _fire_schedules(self) -> None:
        [(seconds,)] = await self.ledger.fetch(self.ledger.sql.until_next_schedule, self.toolset)
        await asyncio.sleep(WATCH_SECONDS if seconds is None else min(seconds, WATCH_SECONDS))
        if seconds is not None and seconds <= WATCH_SECONDS:
            await fire_due(self.ledger, self.kafka, self.toolset)

    async def _tend_followers(self) -> None:
        if self._is_newest:
            await tend_followers(self.ledger, self.kafka, self.toolset)

    async def _look_for_feed(self) -> None:
        if self._is_newest:
            await self.feed.look_for_topic()

    async def _send_feed(self) -> None:
        if self.feed.is_followed and self._is_newest:
            await self.feed.send_all()
        else:
            await asyncio.sleep(WATCH_SECONDS / 2)

    async def _tend_own_database(self) -> None:
        if own := self.own:
            await asyncio.gather(
                _every(WATCH_SECONDS, "end lost workers' transactions", own.end_lost_transactions),
                _every(PRUNE_SECONDS, "prune the toolset's database", own.prune),
            )

    async def _prune(self) -> None:
        await prune(self.ledger, self.toolset, self.keep_seconds)
        if self._is_newest:
            await prune_toolsets(self.ledger, served=False)


async def _every(seconds: float, what: str, chore: Callable[[], Awaitable[object]]) -> None:
    complain_at = 0.0
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except (*DB_ERRORS, *KAFKA_ERRORS, ToolrailError) as error:
            if time.monotonic() >= complain_at:
                complain_at = time.monotonic() + COMPLAIN_SECONDS
                log.error("can't %s, and will try again: %r", what, error)
            await asyncio.sleep(max(0, WATCH_SECONDS - seconds))
