"""An agent whose call is deferred neither fails nor claims success."""

import asyncio

from tests.producers.test_serving import served
from tests.support.payments import Payments
from tests.support.script import Script, call
from toolrail.producers import Agent


async def test_the_run_is_left_and_resumed_when_the_result_is_in(fleet):
    pay, model = await Payments(fleet).open(), Script(call("charge", order="A"), "Paid.")
    pay.steps["r:1.1"] += ["defer"]
    agent = Agent(model=model, client=pay.client, wait=3, on_failure="stop")
    for _ in range(2):
        run = await agent.run("Pay.", run_id="r")
        assert (run.status, run.pending, run.results) == ("deferred", ["r:1.1"], [])
        assert ([each.id for each in run.deferred], len(model.seen)) == (run.pending, 1)

    result = await pay.client.complete(pay.tokens["r:1.1"], output="R-1")
    run = await Agent(model=model, client=await fleet.client()).run(run_id=result.run_id)
    assert (run.status, run.failed_writes, run.deferred) == ("done", [], [])
    assert (model.told, pay.ran) == (["R-1"], ["r:1.1"])


async def test_a_quick_completion_needs_no_resuming(fleet):
    pay, model = await Payments(fleet).open(), Script(call("charge", order="A"), "Paid.")
    pay.steps["r:1.1"] += ["defer"]
    running = asyncio.create_task(Agent(model=model, client=pay.client).run("Pay.", run_id="r"))
    await pay.reach("r:1.1", "deferred")
    await pay.client.complete(pay.tokens["r:1.1"], output="R-1")
    assert ((await running).status, model.told) == ("done", ["R-1"])


async def test_a_run_goes_on_when_its_deferred_call_is_completed(fleet):
    pay, model = await Payments(fleet).open(), Script(call("charge", order="A"), "Paid.")
    pay.steps["r:1.1"] += ["defer"]
    agent = Agent(model=model, client=pay.client, wait=1)
    async with served(agent) as runs:
        assert (await agent.run("Pay.", run_id="r")).status == "deferred"
        await pay.client.complete(pay.tokens["r:1.1"], output="R-1")
        assert ((await runs.get()).status, model.told, pay.ran) == ("done", ["R-1"], ["r:1.1"])
