"""The tasks extension, output schemas and media, with the official MCP client."""

import asyncio
from typing import Literal

import pytest
from mcp import MCPError, types
from mcp.client.extension import ClientExtension, ResultClaim
from pydantic import BaseModel, ConfigDict

from tests.gateway.front import Front, front, problem
from tests.integrations.test_mcp_server import LIST, connect, paid, refund, status
from tests.support.fleet import until
from toolrail.tools import Context, Toolset

__all__ = ["front"]

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Created(types.Result):
    model_config = ConfigDict(extra="allow")
    result_type: Literal["task"]
    task_id: str


class Loose(types.Result):
    model_config = ConfigDict(extra="allow")


class Tasks(ClientExtension):
    """Hands a task to the test, in place of polling it."""

    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        async def resolve(created, ctx):
            assert (created.status, created.ttlMs > 0) == ("working", True)
            raise Made(created.task_id)

        return [ResultClaim(result_type="task", model=Created, resolve=resolve)]


class Made(Exception):
    pass


async def task_of(calling):
    with pytest.raises(Made) as made:
        await calling
    return made.value.args[0]


async def ask(client, method, id):
    request = types.Request[dict, str](method=f"tasks/{method}", params={"taskId": id})
    return await client.session.send_request(request, Loose)


async def ended(client, id):
    async def poll():
        task = await ask(client, "get", id)
        return task.status != "working" and task

    return await until(poll)


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_call_that_needs_approval_is_a_task(front, transport):
    order, admin = f"task-{transport}", await front.fleet.admin()
    async with connect(front, transport, extensions=[Tasks()]) as client:
        assert Tasks.identifier in client.server_capabilities.extensions
        assert status(await refund(client, order, 5)) == "ok"
        approved = await task_of(refund(client, order, 6000))
        assert await task_of(refund(client, order, 6000))  # a repeat, which follows that call
        assert "6000 cents" in (await ask(client, "get", approved)).statusMessage
        [waiting] = [each async for each in admin.approvals() if order in each.key]
        await admin.approve(waiting.id)
    async with connect(front, transport, extensions=[Tasks()]) as client:
        done = await ended(client, approved)
        assert (done.status, done.result["structuredContent"]["cents"]) == ("completed", 6000)
        cancelled = await task_of(refund(client, order, 6000))  # its answer was had, so this is new
        await ask(client, "cancel", cancelled)
        assert (await ended(client, cancelled)).status == "cancelled"
    assert paid(front, order) == [5, 6000]


async def test_a_task_outlives_its_gateway_and_opens_only_to_its_owner(front):
    slow, tokens = Toolset("deferring", partitions=1), []

    @slow.write(key="{order}")
    async def charge(ctx: Context, order: str):
        """Wait for a webhook."""
        tokens.append(ctx.completion_token)
        return ctx.defer(timeout=3600)

    await front.fleet.serve(slow)
    async with connect(front, "http", extensions=[Tasks()]) as client:
        id = await task_of(client.call_tool("charge", {"order": "A"}, meta={"toolrail/id": "d"}))
    for options, code in [
        ({"user": "other", "extensions": [Tasks()]}, types.INVALID_PARAMS),
        ({"tenant": "other", "extensions": [Tasks()]}, types.INVALID_PARAMS),
        ({}, types.MISSING_REQUIRED_CLIENT_CAPABILITY),
    ]:
        async with connect(front, "http", **options) as client:
            with pytest.raises(MCPError) as refused:
                await ask(client, "get", id)
            assert refused.value.code == code
    await (await front.fleet.client()).complete(tokens[0], output="R-1")
    async with connect(await Front(front.fleet).open(), "http", extensions=[Tasks()]) as client:
        assert (await ended(client, id)).result["content"][0]["text"] == "R-1"
    assert len(tokens) == 1


async def test_a_slow_call_is_a_task_and_runs_once(front):
    slow, ran, gate = Toolset("slow", partitions=1), [], asyncio.Event()

    @slow.read
    async def crawl() -> int:
        """Take long."""
        ran.append(1)
        await gate.wait()
        return len(ran)

    await front.fleet.serve(slow)
    async with connect(front, "http", wait=0, extensions=[Tasks()]) as client:
        id = await task_of(client.call_tool("crawl"))
        gate.set()
        await front.fleet.holds(
            "EXISTS (SELECT FROM {schema}.every_call WHERE tool = 'crawl' AND state = 'done')"
        )
        assert (await ended(client, id)).result["structuredContent"] == {"result": 1}


class Receipt(BaseModel):
    cents: int


IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


async def test_outputs_fit_their_schemas_and_media_stay_media(front):
    kit = Toolset("outputs", partitions=1)

    @kit.read
    async def give(value: object = None) -> Receipt | list[int]:
        """Give back the value, whatever the return type says."""
        return value

    await front.fleet.serve(kit)
    async with connect(front, "http") as client:  # which checks each output against the schema
        [tool] = [each for each in (await client.list_tools()).tools if each.name == "give"]
        assert tool.output_schema["$defs"]["Receipt"]["required"] == ["cents"]
        for value, structured in [
            ({"cents": 5}, {"cents": 5}),
            ([1], {"result": [1]}),
            ({"cents": "x"}, {"cents": "x", "toolrail/unchecked": True}),
        ]:
            assert (
                await client.call_tool("give", {"value": value})
            ).structured_content == structured
        for value in [IMAGE], {"cents": 5, "toolrail/content": [IMAGE]}:
            [block] = (await client.call_tool("give", {"value": value})).content
            assert (block.type, block.data) == ("image", "aGk=")


async def test_a_page_of_another_origin_is_refused(front):
    other = await Front(front.fleet).open(allowed_origins="https://App.example/")
    http = await other.key("submit")
    for origin in "https://evil.example", "null", other.url:
        answer = await http.post("/v1/mcp", json=LIST, headers={"Origin": origin})
        assert problem(answer) == (403, "other_origin")
    headers = {"Origin": "https://app.example", "Accept": "application/json, text/event-stream"}
    assert (await http.post("/v1/mcp", json=LIST, headers=headers)).status_code == 200
