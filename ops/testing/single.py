"""One attempt of one call, by the worker's own code, in this process."""

import asyncio
import contextlib
import copy
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...contracts.messages import Principal, Result
from ...infra.errors import ToolrailError
from ...infra.kafka.names import Names
from ...producers.outgoing import Unsendable, encode_call, make_call
from ...tools import Context, RetryPolicy, Toolset
from ...workers.attempt import Attempt
from ...workers.endings import Ending, conclude
from ...workers.entry import Entry
from ...workers.guards import authorize
from ...workers.limits import Grant
from ...workers.outcomes import Outcome
from ...workers.reader import Reader
from ...workers.replies import Replies

_LIFESPAN: Any = object()


class _NoDatabase:
    """Remembers being used, since a worker turns a tool's exception into a result."""

    used = False

    def __getattr__(self, name: str) -> Any:
        self.used = True
        raise ToolrailError(
            "toolrail_call has no database. Use the fixture toolrail_worker, or, if only the "
            "lifespan needs one, pass deps=."
        )


def run_one(
    toolset: Toolset,
    tool: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    principal: Principal | Mapping[str, Any] | None = None,
    deps: Any = _LIFESPAN,
    id: str | None = None,
    tool_version: int | None = None,
) -> Result:
    """The call needs no approval and is not retried. `deps` stands in for the lifespan."""
    fields = {"tool": tool, "arguments": arguments, "principal": principal, "id": id}
    call = make_call(fields | {"tool_version": tool_version})
    try:
        record, _ = encode_call(call, {})
    except Unsendable as why:  # a client answers these itself
        return why.result(call, None, is_new=True)
    with ThreadPoolExecutor() as threads:  # so that an async test may call this too
        return threads.submit(asyncio.run, _run(toolset, record, deps, threads)).result()


async def _run(toolset: Toolset, record: bytes, deps: Any, threads: ThreadPoolExecutor) -> Result:
    reader, db = Reader(toolset), _NoDatabase()
    arrival = reader.read(record, 0, "-")
    entry = arrival.entry
    if arrival.foreign and entry.tool in toolset.tools:
        raise ToolrailError(f"{entry.tool} has no version {entry.version}.")
    if arrival.foreign:
        reader.place([arrival], ())
    if arrival.refusal:
        ending = conclude(entry, arrival.refusal)
    else:
        async with toolset.open(db) if deps is _LIFESPAN else contextlib.nullcontext(deps) as deps:
            ending = await asyncio.create_task(_attempt(reader, entry, deps, db, threads))
    if db.used:
        db.fail()
    reader.secrets.redact(ending)
    for kind, detail in ending.events:  # pytest shows them if the test fails
        print(f"{kind}: {detail}", file=sys.stderr)
    return Result.model_validate_json(Replies(Names("test"), toolset.name).result(ending))


async def _attempt(
    reader: Reader, entry: Entry, deps: Any, db: Any, threads: ThreadPoolExecutor
) -> Ending:
    tool, call, task = copy.copy(reader.tool(entry)), entry.sent(), asyncio.current_task()
    assert tool
    assert task
    tool.retry = RetryPolicy(attempts=1)
    entry.state, entry.attempts = "running", 1
    attempt = Attempt(entry, tool, Grant(), None, threads)
    attempt.task = task
    ctx = Context(
        call_id=call.id,
        principal=call.principal,
        deps=deps,
        db=db,
        idempotency_key=entry.ident.hex(),
        fencing_token=1,
    )

    async def guard(attempt: Attempt) -> Outcome | None:
        return await authorize(attempt) if attempt.tool.authorize else None

    return attempt.conclude(await attempt.call(ctx, entry.arguments or {}, db, guard))
