import json

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    ModelBehaviorError,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    input_guardrail,
    set_trace_processors,
    set_tracing_disabled,
    tool_input_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.integrations.till import NO_REPEAT, OWNER, lose_confirmation, refund, till
from tests.support.fleet import until
from toolrail.producers.openai_agents import call_id, load_tools

__all__ = ["till"]

pytestmark = pytest.mark.asyncio(loop_scope="module")

set_tracing_disabled(True)
set_trace_processors([])


async def agent_for(till, *turns, **options):
    """A turn is a list of (tool, arguments). The provider gives every call the same id."""
    steps = [
        [function_call(*call, call_id="call_0") for call in turn] or [assistant_message("Done.")]
        for turn in [*turns, [], []]
    ]
    tools = await load_tools(
        till.client, run_id=lambda ctx: ctx.context["run"], principal=lambda ctx: OWNER, **options
    )
    return Agent(name="clerk", model=ScriptedModel(steps), tools=tools)


def start(agent, run_id):
    return Runner.run(agent, "Do it.", context={"run": run_id})


async def resume(agent, run, *, approve):
    state = await RunState.from_string(agent, run.to_state().to_string())
    for interruption in state.get_interruptions() if approve else ():
        state.approve(interruption)
    return await Runner.run(agent, state)


def answers(run):
    return [item.output for item in run.new_items if item.type == "tool_call_output_item"]


async def test_a_state_resumed_twice_pays_once(till):
    agent = await agent_for(till, [("refund_order", refund(11))], tools=["refund_order"])
    agent.tools[0].needs_approval = True  # for a checkpoint from before the call
    paused = await start(agent, "twice")
    first, again = [answers(await resume(agent, paused, approve=True)) for _ in range(2)]
    assert json.loads(first[0])["cents"] == 11
    assert (again, await till.paid(11)) == (first, 1)


async def test_an_id_is_new_in_another_run_and_not_in_a_retried_one(till):
    for run_id, paid in [("one", 1), ("one", 1), ("two", 2)]:
        await start(await agent_for(till, [("refund_order", refund(12))]), run_id)
        assert await till.paid(12) == paid


async def test_the_sdk_refuses_an_id_that_one_run_reuses(till):
    first, second = ("refund_order", refund(13)), ("refund_order", refund(14))
    for turns, paid in [([[first, second]], 0), ([[first], [second]], 1)]:
        with pytest.raises(ModelBehaviorError, match="reused"):
            await start(await agent_for(till, *turns), "reuse")
        assert (await till.paid(13), await till.paid(14)) == (paid, 0)


async def test_only_a_person_approves(till):
    agent = await agent_for(till, [("sign", '{ "page":"a" }')])
    early = await resume(agent, await start(agent, "a"), approve=False)
    [interruption] = early.interruptions
    assert not till.pages["a"]

    await till.admin.approve(call_id(interruption, run_id="a"))
    for _ in range(2):
        assert answers(await resume(agent, early, approve=True)) == ["signed"]
    assert till.pages["a"] == ["signed"]


async def test_the_sdks_approval_approves_nothing(till):
    agent = await agent_for(till, [("sign", {"page": "b"})])
    paused = await start(agent, "b")
    [answer] = answers(await resume(agent, paused, approve=True))
    assert "still waits" in answer
    assert not till.pages["b"]

    await till.admin.deny(call_id(paused.interruptions[0], run_id="b"), reason="Not today.")
    assert "Not today." in answers(await resume(agent, paused, approve=True))[0]


async def test_a_guardrail_sees_the_call_before_it_is_sent(till):
    @tool_input_guardrail
    def never(data):
        return ToolGuardrailFunctionOutput.reject_content("No.")

    agent = await agent_for(till, [("refund_order", refund(15))], tools=["refund_order"])
    agent.tools[0].tool_input_guardrails = [never]
    assert answers(await start(agent, "guarded")) == ["No."]
    assert await till.paid(15) == 0


async def test_a_call_is_cancelled_when_an_input_guardrail_trips_beside_it(till):
    async def state():
        query = "SELECT state, code FROM {schema}.every_call WHERE run_id = 'tripped'"
        return [tuple(row) for row in await till.fleet.sql(query)]

    @input_guardrail
    async def late(ctx, agent, input):
        await until(state)
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    held = await till.client.submit("hold", {"page": "trip"})
    agent = await agent_for(till, [("append", {"page": "trip"})])
    agent.input_guardrails = [late]
    with pytest.raises(InputGuardrailTripwireTriggered):
        await start(agent, "tripped")
    await till.fleet.holds(
        "(SELECT code = 'cancelled' FROM {schema}.every_call WHERE run_id = 'tripped')"
    )
    till.gates["trip"].set()
    await held.result()
    assert till.pages["trip"] == ["held"]


async def test_the_worker_judges_the_arguments(till):
    [answer] = answers(await start(await agent_for(till, [("append", {"page": 1})]), "wrong"))
    assert answer.startswith("Error (invalid_arguments)")

    agent = await agent_for(till, [("append", '{"page": "cut of')])
    [answer] = answers(await resume(agent, await start(agent, "cut"), approve=True))
    assert (await till.client.call("append", '{"page": "cut of')).error.message in answer


@pytest.mark.parametrize(("tool", "wait"), [("tear", 60), ("hold", 0.2)])
async def test_a_write_in_doubt_invites_no_repeat(till, tool, wait):
    agent = await agent_for(till, [(tool, {"page": tool})], wait=wait)
    [answer] = answers(await start(agent, tool))
    till.gates[tool].set()
    assert NO_REPEAT in answer


async def test_an_unconfirmed_send_is_repeated_under_its_id(till, monkeypatch):
    agent = await agent_for(till, [("refund_order", refund(16))])
    lose_confirmation(monkeypatch)
    [answer] = answers(await start(agent, "unconfirmed"))
    assert (json.loads(answer)["cents"], await till.paid(16)) == (16, 1)


async def test_a_fixed_run_id_is_refused(till):
    with pytest.raises(TypeError, match="each run needs its own"):
        await load_tools(till.client, run_id="always")
