import json

import pytest
from pydantic_ai import Agent, DeferredToolRequests, ModelMessagesTypeAdapter, capture_run_messages
from pydantic_ai.exceptions import UnexpectedModelBehavior, UserError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.integrations.till import NO_REPEAT, OWNER, lose_confirmation, refund, till
from toolrail.producers import ToolrailError
from toolrail.producers.pydantic_ai import load_toolset

__all__ = ["till"]

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def agent_for(till, *turns, principal=OWNER, **options):
    """A turn is a list of (tool, arguments). The provider gives every call the same id."""
    turns = list(turns)

    def model(messages, info):
        calls = [ToolCallPart(*call, "call_0") for call in (turns.pop(0) if turns else ())]
        return ModelResponse(calls or [TextPart("Done.")])

    toolset = await load_toolset(till.client, principal=principal, **options)
    return Agent(FunctionModel(model), toolsets=[toolset], output_type=[str, DeferredToolRequests])


def answers(run):
    return [p for m in run.all_messages() for p in m.parts if p.part_kind == "tool-return"]


def saved(messages):
    return ModelMessagesTypeAdapter.validate_json(ModelMessagesTypeAdapter.dump_json(messages))


def resume(agent, run, history=None, **options):
    return agent.run(
        message_history=history or saved(run.all_messages()),
        deferred_tool_results=run.output.build_results(approve_all=True),
        **options,
    )


async def test_a_run_resumed_from_before_its_result_pays_once(till):
    agent = await agent_for(till, [("refund_order", refund(11))], principal=lambda ctx: ctx.deps)
    with capture_run_messages() as messages:
        first = await agent.run("Refund it.", deps=OWNER)
    again = await agent.run(message_history=saved(messages[:2]), deps=OWNER)
    assert json.loads(answers(first)[0].content)["cents"] == 11
    assert answers(again)[0].content == answers(first)[0].content
    assert await till.paid(11) == 1

    other = await agent.run(message_history=saved(messages[:2]), deps={"id": "u-9"})
    assert answers(other)[0].outcome == "success"
    assert NO_REPEAT in answers(other)[0].content


async def test_a_reused_id_is_a_new_call(till):
    turn = [("refund_order", refund(12))]
    agent = await agent_for(till, turn, turn, [], turn, [], turn)
    first = await agent.run("Twice.")
    await agent.run("Again.", message_history=first.all_messages())
    await agent.run("In another conversation.")
    assert await till.paid(12) == 4


async def test_the_framework_refuses_one_id_twice_in_a_turn(till):
    agent = await agent_for(till, [("refund_order", refund(13))] * 2)
    with pytest.raises(UnexpectedModelBehavior, match="unique"):
        await agent.run("Twice.")
    assert await till.paid(13) == 0


async def test_only_a_person_approves(till):
    agent = await agent_for(till, [("sign", '{"page": "a"}')])
    paused = await agent.run("Sign.")
    notice = paused.output.metadata["call_0"]
    early = await resume(agent, paused)
    assert (early.output.metadata["call_0"]["id"], notice["preview"]) == (notice["id"], "Sign a.")
    assert not till.pages["a"]

    await till.admin.approve(notice["id"])
    for _ in range(2):
        assert [answer.content for answer in answers(await resume(agent, early))] == ["signed"]
    assert till.pages["a"] == ["signed"]


async def test_a_denial_reaches_the_model(till):
    agent = await agent_for(till, [("sign", {"page": "b"})])
    paused = await agent.run("Sign.")
    await till.admin.deny(paused.output.metadata["call_0"]["id"], reason="Not today.")
    [answer] = answers(await resume(agent, paused))
    assert answer.outcome == "failed"
    assert "Not today." in answer.content


async def test_a_rebuilt_history_is_refused(till):
    agent = await agent_for(till, [("sign", {"page": "c"})])
    paused = await agent.run("Sign.")
    request, response = paused.all_messages()[:2]
    with pytest.raises(UserError, match="rebuilt"):
        await resume(agent, paused, [request, ModelResponse(response.parts)])


@pytest.mark.parametrize("text", ['{"page": "d", "text": "cut of', '{"page": 1}', "[]"])
async def test_the_worker_judges_what_the_model_wrote(till, text):
    agent = await agent_for(till, *[[("append", text)]] * 3)
    told = (await till.client.call("append", text)).error.message
    for answer in (found := answers(await agent.run("Write."))):
        assert answer.outcome == "failed"
        assert told in answer.content
    assert len(found) == 3  # they use up none of the framework's retries


@pytest.mark.parametrize(("tool", "wait"), [("tear", 60), ("hold", 0.2)])
async def test_a_write_in_doubt_is_not_a_failure(till, tool, wait):
    agent = await agent_for(till, [(tool, {"page": tool})], wait=wait)
    [answer] = answers(await agent.run("Write."))
    till.gates[tool].set()
    assert answer.outcome == "success"
    assert NO_REPEAT in answer.content


async def test_an_unconfirmed_send_is_repeated_under_its_id(till, monkeypatch):
    agent = await agent_for(till, [("refund_order", refund(14))])
    lose_confirmation(monkeypatch)
    [answer] = answers(await agent.run("Refund it."))
    assert json.loads(answer.content)["cents"] == 14
    assert await till.paid(14) == 1


async def test_tools_are_chosen_by_name_or_tag(till):
    def model(messages, info):
        return ModelResponse([TextPart(" ".join(tool.name for tool in info.function_tools))])

    toolset = await load_toolset(till.client, tools=["legal", "echo"])
    assert (await Agent(FunctionModel(model), toolsets=[toolset]).run("?")).output == "echo sign"


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"tools": ["ehco"]}, ToolrailError, "name or tag 'ehco'"),
        ({"tools": "echo"}, ValueError, "as a list"),
        ({"wait": 0}, ValueError, "more than 0"),
        ({"principal": {"name": "u-7"}}, TypeError, "no field 'name'"),
    ],
)
async def test_bad_options(till, options, error, words):
    with pytest.raises(error, match=words):
        await load_toolset(till.client, **options)
