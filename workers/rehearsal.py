"""One attempt of one call by the worker's own code, with no ledger and no Kafka, for tests."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

from ..contracts.stored import StoredSpec
from ..infra.errors import ToolrailError
from ..infra.kafka.names import Names
from ..tools import Context, Toolset
from ..tools.tool import Tool
from .core.buckets import UNLIMITED
from .core.call import OpenCall
from .core.lifecycle import next_state
from .core.outcomes import Outcome
from .core.rules import RetryRule
from .core.transition import Transition
from .intake.parse import Parser, Unread
from .policies import rules_of
from .publish.messages import Messages
from .publish.redaction import Redaction
from .run.attempt import Attempt
from .run.checks import authorize


async def rehearse(
    toolset: Toolset,
    record: bytes,
    lifespan: Callable[[], contextlib.AbstractAsyncContextManager[Any]],
    db: Any,
    threads: Executor,
) -> tuple[bytes, Sequence[tuple[str, str]]]:
    """Give the result, and the events. The call needs no approval and is not retried."""
    lowest = {name: tool.spec.version for name, tool in toolset.tools.items()}
    parser = Parser(toolset, lowest, _no_specs)
    (arrival,) = await parser.read([Unread(record, 0, "-")])
    call, refusal = arrival.call, arrival.refusal
    tool = toolset.versions.get((call.tool, call.version))
    if refusal and refusal.error.code == "unknown_tool" and call.tool in toolset.tools:
        raise ToolrailError(f"{call.tool} has no version {call.version}.")
    if call.effect == "workflow" and not refusal:
        raise ToolrailError(f"{call.tool} is a workflow. Run it with the fixture toolrail_worker.")
    if refusal:
        change = next_state(call, refusal)
    else:
        assert tool
        async with lifespan() as deps:
            change = await asyncio.create_task(_attempt(call, tool, deps, db, threads))
    if change.defers:
        raise ToolrailError(
            f"{call.tool} was deferred. Complete it with the fixture toolrail_worker."
        )
    redaction = Redaction(parser.validated)
    redaction.learn(each.spec for each in toolset.versions.values())
    Messages(Names("test"), toolset.name, redaction).render([change])
    assert change.result
    return change.result, change.events


async def _attempt(call: OpenCall, tool: Tool, deps: Any, db: Any, threads: Executor) -> Transition:
    task = asyncio.current_task()
    assert task
    assert call.payload
    call.state, call.attempts = "running", 1
    attempt = Attempt(call, tool, UNLIMITED, threads)
    attempt.task = task
    ctx = Context(
        call_id=call.id,
        principal=call.sent().principal,
        deps=deps,
        db=db,
        idempotency_key=call.call_hash.hex(),
        fencing_token=1,
    )
    outcome = await attempt.perform(ctx, call.payload.arguments or {}, db, _authorize)
    return attempt.conclude(
        outcome, dataclasses.replace(rules_of(tool), retry=RetryRule(1), reconciles=False)
    )


async def _authorize(attempt: Attempt) -> Outcome | None:
    return await authorize(attempt) if attempt.tool.authorize else None


async def _no_specs() -> list[StoredSpec]:
    return []
