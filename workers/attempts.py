"""The attempts that are running in this process."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from ..contracts.keys import MissingPrincipal
from ..contracts.problems import InvalidArguments
from ..infra.kafka.names import Names
from ..infra.kafka.sending import Record
from ..infra.ledger import Db, Pool
from ..infra.telemetry.logs import running_call
from ..tools import Context
from .attempt import Attempt
from .endings import Ending
from .entry import Entry
from .guards import Guards
from .handle import Handle, release
from .lease import Lease
from .limits import Grant
from .metrics import Metrics
from .outcomes import (
    Failed,
    Interrupted,
    Misplaced,
    Outcome,
    Returned,
    Unstarted,
    cancelled,
    expired,
    refused,
)
from .reader import Reader, action_of, is_late, refusal_for
from .replies import Replies
from .slots import Slots
from .spans import attempt_span, describe
from .transactional import Transactions

log = logging.getLogger("toolrail")

ANNOUNCE_SECONDS = 0.25  # a quicker call's result says all that a `started` notice would
USUAL_WINDOW_SECONDS = 86_400  # few providers remember an idempotency key for longer
_LEASE_LOST = Interrupted("The worker lost its lease while the call was running.")
_KEY_FORGOTTEN = refused("expired", "Its provider may have forgotten its idempotency key.")
_STOPPING = Interrupted("The worker had to stop while the call was running.")


@dataclass(slots=True)
class Finished:
    ending: Ending
    outcome: Outcome
    grant: Grant
    stored: bool = False
    holds_slot: bool = True  # until the turn that stores it, so that a suspect is alone there too

    def free_slot(self, slots: Slots) -> None:
        if self.holds_slot:
            self.holds_slot = False
            slots.give_back(self.ending.entry.tool)


@dataclass(kw_only=True)
class Attempts:
    names: Names
    toolset: str
    reader: Reader
    replies: Replies
    lease: Lease
    pool: Pool
    threads: Executor
    transactions: Transactions
    guards: Guards
    deps: Any
    metrics: Metrics | None
    on_finish: Callable[[Finished], None] = lambda finished: None
    on_fault: Callable[[BaseException], None] = lambda error: None
    closed: bool = False  # nothing more may start
    running: dict[int, Attempt] = field(default_factory=dict)  # by token

    def start(self, entry: Entry, grant: Grant, term: int | None) -> None:
        tool = self.reader.tool(entry)
        assert tool
        attempt = self.running[entry.token] = Attempt(entry, tool, grant, term, self.threads)
        if entry.writes and entry.key is not None:
            self.guards.cache.drop(entry.key)
        # The era of now: the partition may be gone by the time that the task first runs.
        attempt.task = asyncio.create_task(
            self._run(attempt, self.guards.cache.era), name=entry.tool
        )

    def stop_lapsed(self) -> None:
        """Stop what another worker may now repeat."""
        term = self.lease.term()
        for attempt in self.running.values():
            if attempt.term != term and attempt.entry.effect == "idempotent":
                attempt.interrupt(_LEASE_LOST)

    def announce(self) -> list[Record]:
        """Give the `started` notices that are due."""
        early, notices = time.monotonic() - ANNOUNCE_SECONDS, []
        for attempt in self.running.values():
            entry = attempt.entry
            if attempt.started_at < early and not attempt.announced:
                attempt.announced = True
                message = "The call is running."
                notices.append(self.replies.notice(entry, "started", entry.attempts, message))
        return notices

    def long_reads(self) -> list[bytes]:
        """Those that it is worth asking whether an operator has cancelled."""
        return [a.entry.ident for a in self.running.values() if a.announced and not a.entry.writes]

    def cancel(self, token: int) -> None:
        if attempt := self.running.get(token):
            attempt.interrupt(cancelled())

    def interrupt_all(self) -> None:
        for attempt in self.running.values():
            attempt.interrupt(_STOPPING)

    async def _run(self, attempt: Attempt, era: int) -> None:
        entry, grant = attempt.entry, attempt.grant
        try:
            running_call.set((entry.sent().id, entry.tool, entry.attempts))
            with attempt_span(self.names, self.toolset, entry) as span:
                outcome, stored = await self._perform(attempt)
                ending = stored or attempt.conclude(outcome)
                _log(outcome, ending)
                if span:
                    describe(span, outcome, ending)
            if self.metrics:
                self.metrics.attempted(attempt, outcome)
        except Exception as error:
            self.on_fault(error)
            return
        if attempt.tool.cache and isinstance(outcome, Returned) and ending.output:
            self.guards.cache.put(
                entry, ending.output, attempt.started_at + attempt.tool.cache, era
            )
        del self.running[attempt.token]
        self.on_finish(Finished(ending, outcome, grant, stored is not None))

    async def _perform(self, attempt: Attempt) -> tuple[Outcome, Ending | None]:
        entry, call = attempt.entry, attempt.entry.sent()
        window = attempt.tool.idempotency_window or USUAL_WINDOW_SECONDS
        at_risk = entry.effect == "idempotent" and entry.doubtful and not entry.forced
        if at_risk and time.monotonic() - entry.admitted_at > window:
            return _KEY_FORGOTTEN, None
        arguments, entry.arguments = entry.arguments, None  # the tool may change them
        if arguments is None:
            try:
                arguments, key = attempt.tool.bind(call.arguments, call.principal)
            except (InvalidArguments, MissingPrincipal) as error:
                return refusal_for(error), None
            if key != entry.key or attempt.tool.spec.effect != entry.effect:
                return Misplaced(), None
            entry.action = action_of(entry, attempt.tool, arguments)
        identity = self.names.namespace.encode() + entry.ident
        ctx = Context(
            call_id=call.id,
            attempt=entry.attempts,
            principal=call.principal,
            deadline=call.deadline,
            deps=self.deps,
            idempotency_key=hashlib.sha256(identity).hexdigest()[:32],
            fencing_token=entry.token,
        )

        async def run(db: Db | None) -> Outcome:
            if held_back := await self._wait_to_start(attempt):
                return held_back
            handle: Any = Handle(self.pool, db)
            ctx.db = db or handle  # type: ignore[assignment]
            outcome = await attempt.call(ctx, arguments, handle, self.guards.check)
            if (borrowed := handle.detach()) and borrowed is not db:
                await release(self.pool, borrowed)
            return outcome

        if entry.effect == "transactional":
            return await self.transactions.run(attempt, run)
        return await run(None), None

    async def _wait_to_start(self, attempt: Attempt) -> Outcome | None:
        """Give the reason why the tool must not run after all, if there is one."""
        grant = attempt.grant
        if (wait := grant.start_at - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        # Once a lease has lapsed, the claims made under it may have been given to others.
        if self.closed or attempt.interrupted or attempt.term != self.lease.term():
            return Unstarted()
        if (now := time.monotonic()) > grant.start_by:
            return Unstarted(needs_lead=now - grant.start_at)
        return expired() if is_late(attempt.entry.sent()) else None


def _log(outcome: Outcome, ending: Ending) -> None:
    entry = ending.entry
    if isinstance(outcome, Failed):
        log.warning("%s, call %r: %s", entry.tool, entry.sent().id, outcome.message)
    elif ending.status == "ok" and ending.output is None:
        log.warning("%s, call %r: its output is not JSON", entry.tool, entry.sent().id)
