import asyncio
import json
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from tests.integrations.till import NO_REPEAT, OWNER, lose_confirmation, refund, till
from toolrail.producers import BlockingClient, ToolrailError
from toolrail.producers.langchain import load_tools, load_tools_blocking

__all__ = ["till"]

pytestmark = pytest.mark.asyncio(loop_scope="module")

ASK = {"messages": [("user", "Do it.")]}


@pytest.fixture(autouse=True)
def no_hosted_tracing(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")  # the first of the names that are read


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def says(calls):
    """A turn is a list of (tool, arguments). The provider gives every call the same id."""
    return AIMessage("", tool_calls=[{"name": n, "args": a, "id": "call_0"} for n, a in calls])


def agent_with(tools, *turns, **options):
    model = Model(messages=iter(map(says, [*turns, [], [], []])))
    return create_agent(model, tools, **{"checkpointer": InMemorySaver()} | options)


async def agent_for(till, *turns, wait=60, **options):
    return agent_with(await load_tools(till.client, principal=OWNER, wait=wait), *turns, **options)


def graph_of(node):
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools")
    return graph.compile(InMemorySaver())


def thread():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


def answers(state):
    return [message for message in state["messages"] if message.type == "tool"]


def crash_once():
    crashes = [RuntimeError("after the call")]

    @wrap_tool_call
    async def crash(request, handler):
        answer = await handler(request)
        if crashes:
            raise crashes.pop()
        return answer

    return crash


async def test_a_resumed_edited_or_replayed_thread_pays_once(till):
    tools = await load_tools(till.client, principal=lambda runtime: runtime.context)
    agent = agent_with(tools, [("refund_order", refund(11))], middleware=[crash_once()])
    with pytest.raises(RuntimeError, match="after the call"):
        await agent.ainvoke(ASK, config := thread(), context=OWNER)
    before = (await agent.aget_state(config)).config
    edited = await agent.aupdate_state(before, {"messages": []}, as_node="model")
    for checkpoint in (before, edited, before):
        [answer] = answers(await agent.ainvoke(None, checkpoint, context=OWNER))
        assert json.loads(answer.content)["cents"] == 11
    assert await till.paid(11) == 1


async def test_a_retry_with_no_checkpointer_pays_once(till):
    middleware = [ToolRetryMiddleware(initial_delay=0), crash_once()]
    turn = [("refund_order", refund(12))]
    agent = await agent_for(till, turn, middleware=middleware, checkpointer=None)
    [answer] = answers(await agent.ainvoke(ASK))
    assert (answer.status, await till.paid(12)) == ("success", 1)


@pytest.mark.parametrize(("cents", "checkpointer"), [(13, InMemorySaver()), (14, None)])
async def test_a_reused_id_is_a_new_call(till, cents, checkpointer):
    call = ("refund_order", refund(cents))
    agent = await agent_for(
        till, [call, call], [call], [call], [], [call], checkpointer=checkpointer
    )
    for paid in (4, 5):
        await agent.ainvoke(ASK, thread() if checkpointer else None)
        assert await till.paid(cents) == paid


async def test_only_a_person_approves(till):
    agent, config = await agent_for(till, [("sign", {"page": "a"})]), thread()
    [first] = (await agent.ainvoke(ASK, config))["__interrupt__"]
    for _ in range(2):
        [again] = (await agent.ainvoke(Command(resume=True), config))["__interrupt__"]
        assert (again.value["id"], again.value["preview"]) == (first.value["id"], "Sign a.")
    assert not till.pages["a"]

    await till.admin.approve(first.value["id"])
    [answer] = answers(await agent.ainvoke(None, config))
    assert (answer.content, till.pages["a"]) == ("signed", ["signed"])


async def test_a_tool_node_that_runs_again_pays_once(till):
    graph, config = graph_of(ToolNode(await load_tools(till.client, principal=OWNER))), thread()
    turn = says([("refund_order", refund(15)), ("sign", {"page": "b"})])
    [paused] = (await graph.ainvoke({"messages": [turn]}, config))["__interrupt__"]
    await till.admin.deny(paused.value["id"], reason="Not today.")
    refunded, denied = answers(await graph.ainvoke(Command(resume=True), config))
    assert (refunded.status, denied.status, await till.paid(15)) == ("success", "error", 1)
    assert "Not today." in denied.content


async def test_calls_from_a_second_list_of_messages_have_their_own_ids(till):
    class State(MessagesState):
        scratch: list

    node = ToolNode(await load_tools(till.client, principal=OWNER), messages_key="scratch")
    graph = StateGraph(State).add_node("tools", node).set_entry_point("tools")
    graph, config = graph.compile(InMemorySaver()), thread()
    await graph.aupdate_state(config, {"messages": [says([("hand_over", {})])]}, as_node="tools")
    for id, paid in [("first", 1), ("first", 1), ("second", 2)]:
        turn = says([("refund_order", refund(18))]).model_copy(update={"id": id})
        await graph.ainvoke({"scratch": [turn]}, config)
        assert await till.paid(18) == paid


async def test_a_tool_runs_alone_but_not_in_a_node_that_gives_it_no_id(till):
    [echo] = await load_tools(till.client, tools=["echo"])
    assert await echo.ainvoke({"value": "é"}) == "é"

    async def node(state):
        await echo.ainvoke({})

    with pytest.raises(ToolrailError, match="ToolNode"):
        await graph_of(node).ainvoke(ASK, thread())


async def test_invoke_with_a_blocking_client(till):
    turns = [("refund_order", refund(17))], [("sign", {"page": "c"})], [], [("echo", {"value": 1})]
    client = BlockingClient(kafka=till.fleet.kafka, namespace=till.fleet.namespace)
    with client:  # the workers run on this thread, so whatever waits for them must not
        agent, config = agent_with(load_tools_blocking(client, principal=OWNER), *turns), thread()
        [paused] = (await asyncio.to_thread(agent.invoke, ASK, config))["__interrupt__"]
        await till.admin.approve(paused.value["id"])
        state = await asyncio.to_thread(agent.invoke, Command(resume=True), config)
        assert answers(await agent.ainvoke(ASK, thread()))[0].content == "1"
    assert [answer.status for answer in answers(state)] == ["success"] * 2
    assert (await till.paid(17), till.pages["c"]) == (1, ["signed"])


async def test_invoke_with_an_async_client_says_what_to_do(till):
    with pytest.raises(ToolrailError, match="ainvoke"):
        (await agent_for(till, [("echo", {})])).invoke(ASK, thread())


async def test_the_worker_gets_the_arguments(till):
    turns = [("configure", {"config": "a", "runtime": "b"})], [("append", {"page": 1})]
    named, wrong = answers(await (await agent_for(till, *turns)).ainvoke(ASK, thread()))
    assert json.loads(named.content) == ["a", "b"]
    assert wrong.status == "error"
    assert wrong.content.startswith("Error (invalid_arguments)")


@pytest.mark.parametrize(("tool", "wait"), [("tear", 60), ("hold", 0.2)])
async def test_a_write_in_doubt_is_not_a_failure(till, tool, wait):
    agent = await agent_for(till, [(tool, {"page": tool})], wait=wait)
    [answer] = answers(await agent.ainvoke(ASK, thread()))
    till.gates[tool].set()
    assert answer.status == "success"
    assert NO_REPEAT in answer.content


async def test_an_unconfirmed_send_is_repeated_under_its_id(till, monkeypatch):
    agent = await agent_for(till, [("refund_order", refund(16))])
    lose_confirmation(monkeypatch)
    [answer] = answers(await agent.ainvoke(ASK, thread()))
    assert (json.loads(answer.content)["cents"], await till.paid(16)) == (16, 1)
