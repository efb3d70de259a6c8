"""One request to the shop on each route, judged by the run's results and the shop's tables."""

import time

from benchmarks.rig import Rig
from toolrail.producers import Agent, Budget, MemoryStore

from .downloads import MODEL

ROUTES = ("openai-chat", "openai", "anthropic")
ORDER, OWNER, CENTS = "A-104", "u-7", 500
PROMPT = f"Refund {CENTS} cents of order {ORDER}."
TOOLS = ["get_order", "refund_order"]


async def shop_on_every_route(stack):
    """Print a line for each run, and say whether all of them passed."""
    passed = True
    async with Rig(stack) as rig:
        await rig.fleet(1, target="toolrail.tools.shop:shop")
        async with rig.client() as client:
            for route in ROUTES:
                agent = Agent(
                    model=f"{route}:{MODEL}",
                    client=client,
                    tools=TOOLS,
                    budget=Budget(turns=4),
                    store=MemoryStore(),
                )
                for ask in (whole, streamed):
                    passed &= await judge(f"{route}, {ask.__name__}", ask(agent), rig)
    return passed


async def whole(agent):
    return await agent.run(PROMPT, principal={"id": OWNER})


async def streamed(agent):
    events = [event async for event in agent.stream(PROMPT, principal={"id": OWNER})]
    return events[-1]


async def judge(label, running, rig):
    before, start = await refunded(rig), time.monotonic()
    run = await running
    paid = await refunded(rig) - before
    refunds = [
        (result.output["order_id"], result.output["cents"])
        for result in run.results
        if (result.tool, result.status) == ("refund_order", "ok")
    ]
    passed = run.status == "done" and refunds == [(ORDER, CENTS)] and paid == CENTS
    calls = ", ".join(f"{result.tool} {result.status}" for result in run.results) or "no call"
    print(
        f"{'passed' if passed else 'FAILED'}  {label}: {run.status} in {run.turns} turns and "
        f"{time.monotonic() - start:.0f} s; {calls}; {paid} cents paid; {run.reason or run.text!r}",
        flush=True,
    )
    return passed


async def refunded(rig):
    return await rig.sql("SELECT sum(refunded_cents) FROM {schema}.shop_orders")
