"""Tools for worker processes."""

import logging

from opentelemetry import trace

from toolrail.tools import Context, RetryPolicy, Toolset

kit = Toolset("kit", partitions=1)


@kit.read(key="card:{card}", retry=RetryPolicy(attempts=2, base=0.01))
def flaky(ctx: Context, card: str) -> str:
    """Fails once."""
    with trace.get_tracer("mine").start_as_current_span("mine"):
        logging.getLogger("mine").warning("line one\n\x1b[2Jline two")
    if ctx.attempt == 1:
        raise OSError(card)
    return f"output of {card}"


@kit.workflow(key=None)
async def flow(ctx: Context) -> None:
    await ctx.call("flaky", {"card": "4242"})
