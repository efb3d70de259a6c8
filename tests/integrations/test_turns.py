"""What holds for a model's turns behind each framework, and behind toolrail's own loop."""

import asyncio
import itertools
import json
import uuid
from decimal import Decimal

import agents
import pydantic_ai
import pytest
import pytest_asyncio
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import WrapperToolset

from tests.integrations.till import NO_REPEAT, Till
from tests.support.fleet import Fleet, until
from tests.support.script import Script
from toolrail.contracts.jsontext import loads
from toolrail.producers import (
    Agent,
    BlockingClient,
    MemoryStore,
    ToolCall,
    langchain,
    openai_agents,
    order,
)
from toolrail.producers.pydantic_ai import load_toolset

pytestmark = pytest.mark.asyncio(loop_scope="module")

agents.set_tracing_disabled(True)
agents.set_trace_processors([])


@pytest.fixture(autouse=True)
def no_hosted_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def till(stack, tmp_path_factory):
    till = Till()

    @till.toolset.read
    async def price(amount: Decimal) -> str:
        """Give the amount as text."""
        return str(amount)

    async with Fleet(stack.running() or stack.up(), tmp_path_factory.mktemp("turns")) as till.fleet:
        await till.fleet.serve(till.toolset)
        till.client, till.admin = await till.fleet.client(), await till.fleet.admin()
        yield till


def texts(turns):
    """Each call as a label, a tool and JSON text."""
    labels = map("call_{}".format, itertools.count())
    return [
        [(next(labels), tool, a if isinstance(a, str) else json.dumps(a)) for tool, a in turn]
        for turn in turns
    ]


# Each plays turns of (tool, arguments) in a new conversation, and gives what the model was told.
# `hook` is awaited with a call's arguments before the call reaches toolrail. True drops the call.


async def by_pydantic_ai(till, *turns, wait=60, hook=None, ending=None):
    left = texts(turns)

    def model(messages, info):
        calls = [ToolCallPart(f"my_{tool}", text, id) for id, tool, text in (left or [[]]).pop(0)]
        return ModelResponse(calls or [TextPart("Done.")], finish_reason=ending if calls else None)

    class Hooked(WrapperToolset):
        async def call_tool(self, name, arguments, ctx, tool):
            if hook and await hook(arguments):
                return "dropped"
            return await super().call_tool(name, arguments, ctx, tool)

    toolset = Hooked((await load_toolset(till.client, wait=wait)).prefixed("my"))
    outputs = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(FunctionModel(model), toolsets=[toolset], output_type=outputs)
    parts = [part for message in (await agent.run("Go.")).all_messages() for part in message.parts]
    return [part.content for part in parts if part.part_kind == "tool-return"]


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def langchain_model(turns, ending=None):
    def message(turn):
        raw = [{"id": id, "function": {"name": n, "arguments": text}} for id, n, text in turn]
        said = {"finish_reason": ending}
        return AIMessage("", additional_kwargs={"tool_calls": raw}, response_metadata=said)

    return Model(messages=iter([*map(message, texts(turns)), "Done."]))


async def by_langchain(till, *turns, wait=60, hook=None, ending=None):
    @wrap_tool_call
    async def hooked(request, handler):
        if hook and await hook(request.tool_call["args"]):
            return ToolMessage("dropped", tool_call_id=request.tool_call["id"])
        return await handler(request)

    tools = await langchain.load_tools(till.client, wait=wait)
    agent = create_agent(langchain_model(turns, ending), tools, middleware=[hooked])
    state = await agent.ainvoke({"messages": ["Go."]})
    return [message.content for message in state["messages"] if message.type == "tool"]


async def by_langchain_threads(till, *turns, wait=60, hook=None):
    loop = asyncio.get_running_loop()

    @wrap_tool_call
    def hooked(request, handler):
        arguments = request.tool_call["args"]
        if hook and asyncio.run_coroutine_threadsafe(hook(arguments), loop).result():
            return ToolMessage("dropped", tool_call_id=request.tool_call["id"])
        return handler(request)

    def run():
        with BlockingClient(kafka=till.fleet.kafka, namespace=till.fleet.namespace) as client:
            tools = langchain.load_tools_blocking(client, wait=wait)
            agent = create_agent(langchain_model(turns), tools, middleware=[hooked])
            return agent.invoke({"messages": ["Go."]})

    state = await asyncio.to_thread(run)
    return [message.content for message in state["messages"] if message.type == "tool"]


async def by_openai_agents(till, *turns, wait=60, hook=None, config=None):
    @agents.tool_input_guardrail
    async def hooked(data):
        if await hook(json.loads(data.context.tool_arguments)):
            return agents.ToolGuardrailFunctionOutput.reject_content("dropped")
        return agents.ToolGuardrailFunctionOutput.allow()

    steps = [[function_call(n, text, call_id=id) for id, n, text in each] for each in texts(turns)]
    tools = await openai_agents.load_tools(till.client, run_id=lambda ctx: ctx.context, wait=wait)
    for tool in tools if hook else ():
        tool.tool_input_guardrails = [hooked]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    agent = agents.Agent(name="clerk", model=model, tools=tools)
    run = await agents.Runner.run(agent, "Go.", context=str(uuid.uuid4()), run_config=config)
    return [item.output for item in run.new_items if item.type == "tool_call_output_item"]


async def by_agent(till, *turns, wait=60):
    model = Script(*([ToolCall(*call) for call in turn] for turn in turns))
    await Agent(model=model, client=till.client, wait=wait, store=MemoryStore()).run("Go.")
    return model.told


FRAMEWORKS = [by_pydantic_ai, by_langchain, by_langchain_threads, by_openai_agents]
frameworks = pytest.mark.parametrize("play", FRAMEWORKS)
doors = pytest.mark.parametrize("play", [*FRAMEWORKS, by_agent])


@pytest.fixture
def page():
    return uuid.uuid4().hex


def append(page, text=""):
    return "append", {"page": page, "text": text}


@frameworks
async def test_calls_on_a_key_keep_the_models_order(till, play, page):
    came = {text: asyncio.Event() for text in "abc"}

    async def in_reverse(arguments):
        """Each call is let through after the next, and after a call on another key has run."""
        if arguments["page"] == page:
            came[text := arguments["text"]].set()
            await asyncio.gather(*(came[later].wait() for later in came if later > text))
            await until(lambda: text != "a" or till.pages[f"{page}-other"])

    turn = [*(append(page, text) for text in "abc"), append(f"{page}-other")]
    assert await play(till, turn, hook=in_reverse) == ["1", "2", "3", "1"]
    assert till.pages[page] == [*"abc"]


@frameworks
async def test_a_call_that_a_hook_drops_does_not_stop_the_next(till, play, page, monkeypatch):
    async def drop(arguments):
        return arguments["text"] == "a"

    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.1)
    assert await play(till, [append(page, "a"), append(page, "b")], hook=drop) == ["dropped", "1"]


async def test_a_tool_that_the_sdk_no_longer_asks_about_keeps_its_place(till, page):
    steps = [
        [function_call("append", {"page": page, "text": "a"}, call_id="1")],
        [
            function_call("append", {"page": page, "text": "b"}, call_id="2"),
            function_call("tear", {"page": page, "how": "well"}, call_id="3"),
        ],
        [assistant_message("Done.")],
    ]
    tools = await openai_agents.load_tools(till.client, run_id=lambda ctx: page)
    next(tool for tool in tools if tool.name == "append").needs_approval = True
    agent = agents.Agent(name="clerk", model=ScriptedModel(steps), tools=tools)
    state = (await agents.Runner.run(agent, "Go.")).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    await agents.Runner.run(agent, state)
    assert till.pages[page] == ["a", "b", "well"]


@doors
async def test_a_write_with_no_answer_yet_is_the_same_call_when_repeated(till, play, page):
    hold = [("hold", {"page": page})]
    for _ in range(2):
        for told in await play(till, hold, hold, wait=0.3):
            assert NO_REPEAT in told or "earlier_write_open" in told
    till.gates[page].set()
    assert await play(till, [("hold", f'{{ "page":"{page}" }}')]) == ["released"]
    assert till.pages[page] == ["held"]
    assert await play(till, hold, hold) == ["released"] * 2
    assert till.pages[page] == ["held"] * 3


@doors
async def test_a_write_of_unknown_outcome_is_not_run_again(till, play, page):
    for _ in range(2):
        first, _ = await play(till, *[[("tear", {"page": page})]] * 2)
        assert "It is not known whether the write was applied." in first
    assert till.pages[page] == ["crash"]


@doors
async def test_a_write_that_awaits_approval_is_asked_about_once(till, play, page):
    sign = [("sign", {"page": page})]
    for _ in range(2):
        await play(till, sign)
    query = "SELECT id FROM {schema}.every_call WHERE state = 'awaiting' AND key = $1"
    [(id,)] = await till.fleet.sql(query, f"page:{page}".encode())
    await till.admin.approve(id.decode())
    assert (await play(till, sign), till.pages[page]) == (["signed"], ["signed"])


@doors
async def test_equal_calls_of_one_turn_and_of_an_answered_one_are_distinct(till, play, page):
    told = await play(till, [append(page)] * 2, [append(page)])
    assert (told, await play(till, [append(page)])) == (["1", "2", "3"], ["4"])


async def test_an_agent_names_the_call_that_it_follows(till, page):
    def start():
        model = Script(ToolCall("sign", {"page": page}))
        return Agent(model=model, client=till.client, store=MemoryStore())

    first, agent = await start().run("Sign."), start()
    second = await agent.run("Sign.")
    assert (second.status, second.awaiting[0].id) == ("awaiting_approval", first.awaiting[0].id)
    await till.admin.approve(second.awaiting[0].id)
    done = await agent.run(run_id=second.run_id)
    [result] = done.results
    assert (done.status, result.output, till.pages[page]) == ("done", "signed", ["signed"])
    assert (result.id, result.duplicate_of) == (second.pending[0], first.pending[0])


async def test_langchain_tools_outside_a_graph_see_repeats_too(till, page):
    [hasty] = await langchain.load_tools(till.client, tools=["hold"], wait=0.3)
    [patient] = await langchain.load_tools(till.client, tools=["hold"])
    assert NO_REPEAT in await hasty.ainvoke({"page": page})
    till.gates[page].set()
    assert await patient.abatch([{"page": page}] * 2) == ["released"] * 2
    assert till.pages[page] == ["held"] * 2


@pytest.mark.parametrize("play", [by_pydantic_ai, by_langchain])
async def test_no_call_runs_from_a_turn_that_is_cut_off(till, play, page):
    stopped = await play(till, [append(page)], ending="length")
    broken = await play(till, [append(page), ("append", f'{{"page": "{page}", "text": "cu')])
    assert ("cut off" in stopped[0], "cut off" in str(broken), till.pages[page]) == (True, True, [])


@doors
async def test_a_number_keeps_every_digit(till, play):
    turn = [("price", '{"amount": 12345678901234567.89}')]
    assert await play(till, turn) == ["12345678901234567.89"]


async def test_a_number_keeps_its_digits_when_the_sdk_traces_no_arguments(till):
    turn = [("price", '{"amount": 12345678901234567.89}')]
    config = agents.RunConfig(trace_include_sensitive_data=False)
    assert await by_openai_agents(till, turn, config=config) == ["12345678901234567.89"]


async def test_an_agent_saves_and_sends_the_digits_of_a_parsed_call(till):
    turn = [("price", loads('{"amount": 12345678901234567.89}'))]
    assert await by_agent(till, turn) == ["12345678901234567.89"]


@doors
async def test_two_conversations_that_wait_at_once_both_mean_their_writes(till, play, page):
    hold = [("hold", {"page": page})]
    first = asyncio.create_task(play(till, hold))
    await until(lambda: till.pages[page])
    second = asyncio.create_task(play(till, hold))
    both = "(SELECT count(*) = 2 FROM {schema}.every_call WHERE key = $1)"
    await till.fleet.holds(both, f"page:{page}".encode())
    till.gates[page].set()
    await asyncio.gather(first, second)
    assert till.pages[page] == ["held"] * 2


async def test_a_write_whose_run_was_cancelled_is_repeated_by_the_next_run(till, page):
    hold = [("hold", {"page": page})]
    first = asyncio.create_task(by_pydantic_ai(till, hold))
    await until(lambda: till.pages[page])
    first.cancel()
    await asyncio.wait([first])
    till.gates[page].set()
    assert (await by_pydantic_ai(till, hold), till.pages[page]) == (["released"], ["held"])
