"""One attempt of one call, by the worker's own code, in this process."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...contracts.messages import Principal, Result
from ...infra.errors import ToolrailError
from ...producers.outgoing import Unsendable, encode_call, make_call
from ...tools import Toolset
from ...workers.for_ops import rehearse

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
    db = _NoDatabase()

    def lifespan() -> contextlib.AbstractAsyncContextManager[Any]:
        return toolset.open(db) if deps is _LIFESPAN else contextlib.nullcontext(deps)

    result, events = await rehearse(toolset, record, lifespan, db, threads)
    if db.used:
        db.fail()
    for kind, detail in events:  # pytest shows them if the test fails
        print(f"{kind}: {detail}", file=sys.stderr)
    return Result.model_validate_json(result)
