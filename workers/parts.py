"""Connecting a worker's stages to its core and its loop. No stage imports another."""

import random
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from ..infra.kafka.connection import Connection
from ..infra.kafka.names import Names
from ..infra.ledger import Db, Ledger, OwnDatabase, Pool
from ..infra.ledger.keyring import Keyring
from ..infra.settings import WorkerSettings
from ..tools import Toolset
from .core.rules import Bounds
from .core.scheduler import Scheduler
from .core.transition import Transition
from .flows.post import Post
from .intake.consumer import Consumer
from .intake.group import Group
from .intake.parse import Parser
from .intake.seals import Seals
from .loop import Loop
from .observe.failures import Failures
from .observe.metrics import Metrics
from .peers import Peers
from .policies import rules_of
from .publish.outbox import DUE_SECONDS
from .publish.publisher import Publisher
from .publish.redaction import Redaction
from .restore import Restore
from .run.checks import Checks
from .run.db_use import DbUse
from .run.own_transaction import OwnTransactions
from .run.progress import Relay
from .run.runner import Runner
from .run.transaction import Transactions
from .store.commit import Committer, store
from .store.judging import silence_seconds
from .store.lease import Lease
from .store.partitions import Partitions


class Parts:
    def __init__(
        self,
        toolset: Toolset,
        settings: WorkerSettings,
        *,
        worker: int,
        ledger: Ledger,
        keys: Keyring,
        own: OwnDatabase | None,
        own_is_ledgers: bool,
        kafka: Connection,
        pool: Pool,
        threads: Executor,
        deps: Any,
        metrics: Metrics | None,
        on_fault: Callable[[BaseException], None],
    ) -> None:
        name, self._settings, self._ledger = toolset.name, settings, ledger
        self._keys = keys
        rules = {key: rules_of(tool) for key, tool in toolset.versions.items()}
        bounds = Bounds(settings.slots, settings.connections, settings.deploy_wait_seconds)
        core = self.core = Scheduler(worker, rules, bounds, random.random)

        redaction = Redaction(lambda call: parser.validated(call))
        redaction.learn(tool.spec for tool in toolset.versions.values())
        peers = self.peers = Peers(ledger, toolset, core, redaction)
        seals = Seals(keys, redaction.has_secrets, redaction.of_arguments)
        parser: Parser = Parser(toolset, peers.lowest, peers.specs, peers.verified, seals)
        publisher = Publisher(ledger, kafka, name, worker, redaction, keys, core.on_decision)
        grace = settings.lease_seconds + settings.stuck_seconds + settings.drain_seconds
        committer = Committer(ledger, name, worker, grace_seconds=grace, due_seconds=DUE_SECONDS)
        lease = self.lease = Lease(ledger, worker, toolset, settings.lease_seconds)
        loop = self.loop = Loop(
            core=core,
            parser=parser,
            committer=committer,
            publisher=publisher,
            failures=Failures(lambda: lease.is_heard),
            metrics=metrics,
        )

        restore = Restore(ledger, kafka, name, parser, peers, publisher, grace, own_is_ledgers)
        loop.partitions = Partitions(ledger, name, worker, restore, loop.on_partitions)
        self.group = Group(kafka, name, settings, loop.partitions.assign)
        self.consumer = Consumer(
            self.group, parser, lambda: loop.partitions.owned, settings.retention_seconds
        )
        kind = partial(OwnTransactions, toolset=name) if own else Transactions
        loop.runner = Runner(
            names=Names(settings.namespace),
            toolset=toolset,
            rules=rules,
            arguments=parser.arguments,
            lease_generation=self.lease.generation,
            pool=pool,
            threads=threads,
            transactions=kind(
                database=own or ledger, pool=pool, uses=DbUse(ledger), store=self._store_with_tool
            ),
            checks=Checks(
                ledger=ledger,
                cache=core.cache,
                redactor=redaction.redactor,
                notify=publisher.notify,
            ),
            relay=Relay(loop.on_progress),
            post=Post(ledger, kafka, keys, name, loop.save),
            sign=peers.sign,
            deps=deps,
            on_ended=loop.on_ended,
            on_fault=on_fault,
        )

    @property
    def running(self) -> int:
        return len(self.loop.runner.running)

    @property
    def owned(self) -> int:
        return len(self.loop.partitions.owned)

    @property
    def is_consuming(self) -> bool:
        """A member with no partition is: it stands by."""
        hindered = self.group.is_rebalancing or self.group.is_cut_off or self.consumer.is_failing
        return not hindered and self.loop.partitions.is_complete

    @property
    def reaches_ledger(self) -> bool:
        return not self.loop.failures.is_failing and self.is_fit()

    @property
    def refused_seconds(self) -> float:
        return self.loop.failures.seconds

    def is_fit(self) -> bool:
        """Whether it should own partitions."""
        silence = silence_seconds(self._settings.lease_seconds)
        has_key = self._keys.is_open or not self._keys.is_wanted
        return self.lease.is_heard and self.refused_seconds < silence and has_key

    async def _store_with_tool(self, db: Db, change: Transition) -> Callable[[], None] | None:
        publisher = self.loop.publisher
        publisher.messages.render([change], self.loop.committer.ledger_time())
        stored = await store(self._ledger, db, [change], DUE_SECONDS)

        def publish() -> None:
            publisher.outbox.send_stored(stored.outbox_id, [change])
            if stored.has_resends:
                publisher.resends.wake()

        return None if stored.outdated else publish


def needs_key(toolset: Toolset) -> bool:
    """A workflow does, since any step may have secrets."""
    specs = (tool.spec for tool in toolset.versions.values())
    return any(spec.sensitive or spec.effect == "workflow" for spec in specs)
