"""Each door for models offers schemas that providers take, and reads the arguments back."""

import json

import pytest
import pytest_asyncio
from agents.tool_context import ToolContext
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.gateway.front import front
from tests.integrations.test_mcp_server import connect
from tests.support.provider_rules import check_anthropic_schema, check_openai_schema
from tests.support.schemas import SCHEMAS, as_a_model_writes, mirrors
from toolrail.producers import langchain, openai_agents, pydantic_ai

__all__ = ["front"]

pytestmark = pytest.mark.asyncio(loop_scope="module")

GIVEN = {name: given for name, (_, given) in SCHEMAS.items()}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(front):
    await front.fleet.serve(mirrors())
    return await front.fleet.client()


def written(name, schema):
    check_openai_schema(schema)
    check_anthropic_schema(schema)
    return as_a_model_writes(name, schema)


async def test_pydantic_ai(client):
    def model(messages, info):
        schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        calls = [ToolCallPart(name, json.dumps(written(name, s))) for name, s in schemas.items()]
        return ModelResponse(calls if len(messages) == 1 else [TextPart("Done.")])

    toolset = await pydantic_ai.load_toolset(client, tools=list(SCHEMAS))
    run = await Agent(FunctionModel(model), toolsets=[toolset]).run("Go.")
    assert {p.tool_name: json.loads(p.content) for p in run.all_messages()[2].parts} == GIVEN


async def test_langchain(client):
    for tool in await langchain.load_tools(client, tools=list(SCHEMAS)):
        answer = await tool.ainvoke(written(tool.name, tool.args_schema))
        assert json.loads(answer) == GIVEN[tool.name]


async def test_the_agents_sdk(client):
    for tool in await openai_agents.load_tools(client, run_id=lambda ctx: "r", tools=list(SCHEMAS)):
        text = json.dumps(written(tool.name, tool.params_json_schema))
        ctx = ToolContext(None, tool_name=tool.name, tool_call_id="c", tool_arguments=text)
        assert json.loads(await tool.on_invoke_tool(ctx, text)) == GIVEN[tool.name]


async def test_mcp(front, client):
    async with connect(front, "http") as mcp:
        schemas = {tool.name: tool.input_schema for tool in (await mcp.list_tools()).tools}
        for name, given in GIVEN.items():
            answer = await mcp.call_tool(name, written(name, schemas[name]))
            assert answer.structured_content == given


async def test_the_gateway(front, client):
    http = await front.key("submit")
    tools = (await http.get("/v1/tools?dialect=anthropic")).json()["tools"]
    schemas = {tool["name"]: tool["input_schema"] for tool in tools}
    for name, given in GIVEN.items():
        call = {"id": name, "tool": name, "arguments": written(name, schemas[name])}
        for _ in range(2):
            assert (await http.post("/v1/calls?wait=60", json=call)).json()["output"] == given
