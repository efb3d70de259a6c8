"""The attempts that are running in this process."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from ...contracts.records import idempotency_key
from ...contracts.tokens import Token
from ...infra.holding import HOLDING, Holding
from ...infra.kafka.names import Names
from ...infra.ledger import Db, Pool
from ...infra.telemetry import traces
from ...infra.telemetry.logs import running_call
from ...tools import Context, Toolset
from ...tools.tool import Tool
from ..core.buckets import Reservation
from ..core.call import OpenCall
from ..core.outcomes import (
    Failed,
    Interrupted,
    Outcome,
    Returned,
    Unstarted,
    expired,
    refused,
)
from ..core.protocol import Ended
from ..core.rules import ToolRules
from ..core.transition import Transition
from ..flows.post import Post
from .attempt import Attempt
from .checks import Checks
from .connection import ToolConnection, release
from .progress import Relay
from .reconciling import Question, as_answer
from .spans import attempt_span, describe
from .transaction import Transactions
from .workflow import WorkflowAttempt

log = logging.getLogger("toolrail")

ANNOUNCE_SECONDS = 0.25  # a quicker call's result says all that a `started` notice would
USUAL_WINDOW_SECONDS = 86_400  # few providers remember an idempotency key for longer
_LEASE_LOST = Interrupted("The worker lost its lease while the call was running.")
_KEY_FORGOTTEN = refused("expired", "Its provider may have forgotten its idempotency key.")
_UNTRACED = contextlib.nullcontext()
_STOPPING = Interrupted("The worker had to stop while the call was running.")


@dataclass(kw_only=True)
class Runner:
    names: Names
    toolset: Toolset
    rules: Mapping[tuple[str, int], ToolRules]
    arguments: Callable[[OpenCall, Tool], dict[str, Any] | Outcome]
    lease_generation: Callable[[], int | None]
    pool: Pool
    threads: Executor
    transactions: Transactions
    checks: Checks
    relay: Relay
    post: Post
    sign: Callable[[Token], str]
    deps: Any
    on_ended: Callable[[Attempt, Ended], None]
    on_fault: Callable[[BaseException], None]
    is_closed: bool = False  # nothing more may start
    running: dict[int, Attempt] = field(default_factory=dict)  # by fencing token
    workflows: dict[bytes, WorkflowAttempt] = field(default_factory=dict)  # of those, by hash

    def start(self, claims: list[tuple[OpenCall, Reservation]], generation: int | None) -> None:
        """`generation` is that of the lease under which they were claimed."""
        if not claims:
            return
        # The cache's of now: the partition may be gone by the time that the task first runs.
        loop, cache_generation = asyncio.get_running_loop(), self.checks.cache.generation
        attempts, is_traced = [], traces.has_sdk()
        for call, reservation in claims:
            tool = self.toolset.versions[call.tool, call.version]
            kind = WorkflowAttempt if call.effect == "workflow" else Attempt
            attempt = (Question if call.doubt else kind)(call, tool, reservation, self.threads)
            self.running[call.fencing_token] = attempt
            if isinstance(attempt, WorkflowAttempt):
                attempt.post, self.workflows[call.call_hash] = self.post, attempt
            attempt.lease_generation, attempt.defers_timer = generation, True
            attempt.relay, attempt.announced = self.relay, attempt.is_question or call.is_under_way
            attempt.task = loop.create_task(self._run(attempt, cache_generation, is_traced))
            attempts.append(attempt)
        loop.call_soon(_set_timers, attempts)

    def review(self) -> None:
        """Stop what another worker may now repeat, and tell senders of what takes long."""
        early = time.monotonic() - ANNOUNCE_SECONDS
        for attempt in self.running.values():
            may_stop = (
                attempt.call.effect == "idempotent" or attempt.is_question or not attempt.invoked
            )
            if may_stop and self._has_lapsed(attempt):
                attempt.interrupt(_LEASE_LOST)
            if attempt.started_at < early and not attempt.announced:
                attempt.announced = True
                self.checks.notify(attempt.call, "started", "The call is running.")

    def cancel(self, fencing_token: int) -> None:
        if attempt := self.running.get(fencing_token):
            attempt.cancel()

    def wake(self, word: OpenCall) -> bool:
        """Say whether a workflow that is running here will look at that step."""
        attempt = self.workflows.get(word.call_hash)
        return bool(attempt and attempt.wake(word.id))

    def interrupt_all(self) -> None:
        for attempt in self.running.values():
            attempt.interrupt(_STOPPING)

    async def _run(self, attempt: Attempt, cache_generation: int, is_traced: bool) -> None:
        call = attempt.call
        rules = self.rules[call.tool, call.version]
        parent = call.sent().step_of
        holding = Holding(
            self.names.namespace,
            self.toolset.name,
            call.keys,
            call.writes,
            parent.hold if parent else None,
        )
        try:
            HOLDING.set(holding)
            running_call.set((call.id, call.tool, call.attempts))
            is_traced = is_traced or bool(call.trace)
            with (
                attempt_span(self.names, self.toolset.name, call)
                if is_traced
                else _UNTRACED as span
            ):
                outcome, stored = await self._perform(attempt, rules)
                if attempt.is_question:
                    outcome = as_answer(outcome)
                change = stored or attempt.conclude(outcome, rules)
                if span:
                    describe(span, outcome, change)
                if isinstance(outcome, Failed):
                    log.warning("%s, call %r: %s", call.tool, call.id, outcome.message)
                elif change.status == "ok" and change.output is None:
                    log.warning("%s, call %r: its output is not JSON", call.tool, call.id)
        except Exception as error:
            self.on_fault(error)
            return
        if rules.cache_seconds and isinstance(outcome, Returned) and change.output:
            until = attempt.started_at + rules.cache_seconds
            self.checks.cache.put(call, change.output, until, cache_generation)
        del self.running[change.fencing_token]
        if self.workflows.get(call.call_hash) is attempt:
            del self.workflows[call.call_hash]
        holding.is_over = True
        ended = Ended(change, outcome, attempt.reservation, attempt.invoked, stored is not None)
        self.on_ended(attempt, ended)

    async def _perform(
        self, attempt: Attempt, rules: ToolRules
    ) -> tuple[Outcome, Transition | None]:
        call, sent = attempt.call, attempt.call.sent()
        if call.doubt and call.effect == "transactional":
            return await self.transactions.ask(call), None
        if (
            call.may_have_applied
            and call.effect == "idempotent"
            and not (call.forced or call.doubt)
        ):
            window = attempt.tool.idempotency_window or USUAL_WINDOW_SECONDS
            if time.monotonic() - call.first_started_at > window:
                return _KEY_FORGOTTEN, None
        arguments = self.arguments(call, attempt.tool)
        if not isinstance(arguments, dict):
            return arguments, None
        ctx = Context(
            call_id=call.id,
            attempt=call.attempts - attempt.is_question,
            principal=sent.principal,
            deadline=sent.deadline,
            deps=self.deps,
            idempotency_key=idempotency_key(self.names.namespace, call.call_hash),
            fencing_token=call.fencing_token,
        )
        if call.checkpoint:
            ctx.checkpoint, call.checkpoint = json.loads(call.checkpoint), None
        if call.effect == "transactional":
            return await self.transactions.run(
                attempt, rules, lambda db: self._invoke(attempt, ctx, arguments, db)
            )
        ctx.completion_token = self.sign(Token(self.toolset.name, call.partition, call.call_hash))
        return await self._invoke(attempt, ctx, arguments, None), None

    async def _invoke(
        self, attempt: Attempt, ctx: Context, arguments: dict[str, Any], db: Db | None
    ) -> Outcome:
        if self.is_closed or attempt.interrupted or self._has_lapsed(attempt):
            return Unstarted()
        if attempt.reservation.buckets and (missed := attempt.missed_start()):
            return missed
        has_begun = attempt.is_question or attempt.call.is_under_way
        if ctx.deadline and ctx.deadline.timestamp() < time.time() and not has_begun:
            return expired()
        connection: Any = ToolConnection(self.pool, db)
        ctx.db = db or connection  # type: ignore[assignment]
        outcome = await attempt.perform(ctx, arguments, connection, self._check)
        if (borrowed := connection.detach()) and borrowed is not db:
            await release(self.pool, borrowed)
        return outcome

    async def _check(self, attempt: Attempt) -> Outcome | None:
        outcome = await self.checks.check(attempt)
        return outcome or (Unstarted() if self._has_lapsed(attempt) else None)

    def _has_lapsed(self, attempt: Attempt) -> bool:
        """Once a lease has lapsed, the claims made under it may have been given to others."""
        return attempt.lease_generation != self.lease_generation()


def _set_timers(attempts: list[Attempt]) -> None:
    for attempt in attempts:
        if attempt.defers_timer:
            attempt.set_timer()
