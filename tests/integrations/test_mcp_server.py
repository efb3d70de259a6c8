"""The official MCP client, against `toolrail mcp` and the gateway."""

import asyncio
import contextlib
import json
import secrets
from decimal import Decimal

import httpx2
import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ToolListChangedNotification

from tests.gateway.front import Front, front, problem
from tests.support.desk import dead_address
from tests.support.fleet import TOOLRAIL, until
from toolrail.tools import Toolset

__all__ = ["front"]

pytestmark = pytest.mark.asyncio(loop_scope="module")

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@contextlib.asynccontextmanager
async def connect(front, transport, *, tenant="acme", user="u-7", wait=45, **options):
    if transport == "stdio":
        words = [*TOOLRAIL, "mcp", "--principal", user, "--tenant", tenant, "--wait", str(wait)]
        env = front.fleet.env()
        del env["TOOLRAIL_POSTGRES"]
        server = StdioServerParameters(command=words[0], args=words[1:], env=env)
        async with Client(server, **options) as client:
            yield client
        return
    _, token = await front.keys.create(["submit"], principal=user, tenant=tenant)
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        server = streamable_http_client(f"{front.url}/v1/mcp?wait={wait}", http_client=http)
        async with Client(server, **options) as client:
            yield client


def refund(client, order, cents, id=None):
    meta = None if id is None else {"toolrail/id": id}
    return client.call_tool("refund", {"order": order, "cents": cents}, meta=meta)


def paid(front, order):
    return [cents for each, cents in front.till.paid if each == order]


def text(answer):
    return answer.content[0].text


def status(answer):
    return answer.meta["toolrail/status"]


async def add_tool(front):
    name = "t" + secrets.token_hex(4)
    toolset = Toolset(name, partitions=1)
    toolset.write(key=None, name=name, description="Give a number.")(lambda: 7)
    await front.fleet.serve(toolset)
    return name


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_refund_that_is_retried_pays_once(front, transport, mode):
    order, heard = f"{transport}-{mode}", asyncio.Queue()
    async with connect(front, transport, mode=mode, message_handler=heard.put) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["refund"].input_schema["required"] == ["order"]
        hints = tools["refund"].annotations
        assert (hints.read_only_hint, hints.destructive_hint) == (False, True)
        assert (hints.idempotent_hint, tools["echo"].annotations.read_only_hint) == (False, True)

        for _ in range(2):
            answer = await refund(client, order, 500, id=order)
            assert (answer.is_error, answer.meta["toolrail/applied"]) == (False, "yes")
            assert answer.structured_content == json.loads(text(answer))
            assert answer.structured_content["cents"] == 500
        assert "id_conflict" in text(await refund(client, order, 1, id=order))
        assert paid(front, order) == [500]
        await refund(client, order, 2), await refund(client, order, 2)
        assert paid(front, order) == [500, 2, 2]

        who = (await client.call_tool("echo")).structured_content["principal"]
        assert (who["id"], who["tenant"]) == ("u-7", "acme")

        async def progress(count, total, message):
            if "busy" in message:
                front.till.gates[order].set()

        held = await client.call_tool("hold", {"order": order}, progress_callback=progress)
        assert (text(held), held.structured_content) == ("released", {"result": "released"})

        if mode == "auto":
            async with client.listen(tools_list_changed=True) as changes:
                name = await add_tool(front)
                await anext(aiter(changes))
        elif transport == "stdio":
            name = await add_tool(front)
            while not isinstance(await heard.get(), ToolListChangedNotification):
                pass
        else:
            assert not client.server_capabilities.tools.list_changed
            return
        assert name in [tool.name for tool in (await client.list_tools()).tools]


async def test_a_model_can_read_what_went_wrong(front):
    async with connect(front, "http") as client:
        refused = await refund(client, "wrong", 0)
        assert (refused.is_error, refused.structured_content) == (True, None)
        assert "Give an amount.\nThe write was not applied." in text(refused)
        doubtful = await refund(client, "wrong", -1)
        assert (status(doubtful), doubtful.meta["toolrail/applied"]) == ("dead", "unknown")
        assert "Do not send it again" in text(doubtful)
        assert "cents" in text(await refund(client, "wrong", "many"))
        assert "refund" in text(await client.call_tool("refunds"))
        gone = await client.call_tool("withdrawn", meta={"toolrail/id": "old"})
        assert "may have run" in text(gone)
        assert "toolrail/applied" not in gone.meta
        for id in ("", 7, "x" * 10_000):
            with pytest.raises(MCPError, match=r"Nothing was sent\. id"):
                await refund(client, "wrong", 1, id=id)
    assert not paid(front, "wrong")


async def test_only_a_person_approves(front):
    async def agree(*asked):
        raise AssertionError("the client must not be asked")

    async with connect(front, "http", elicitation_callback=agree) as client:
        first = await refund(client, "large", 9000)
        id = first.meta["toolrail/id"]
        for answer in (first, await refund(client, "large", 9000, id=id)):
            assert (answer.is_error, status(answer)) == (True, "awaiting_approval")
            assert "Refund 9000 cents of large." in text(answer)
            assert "Do not call the tool again" in text(answer)
        assert not paid(front, "large")
        await (await front.fleet.admin()).approve(id, by="ann")
        assert status(await refund(client, "large", 9000, id=id)) == "ok"
    assert paid(front, "large") == [9000]


async def test_a_write_with_no_answer_yet_is_picked_up_at_another_gateway(front):
    async with connect(front, "http", wait=0) as client:
        answer = await client.call_tool("hold", {"order": "slow"})
    assert (answer.is_error, status(answer)) == (True, "pending")
    assert "Do not call the tool again" in text(answer)
    other, same = await Front(front.fleet).open(), {"toolrail/id": answer.meta["toolrail/id"]}
    async with connect(other, "http") as client:
        front.till.gates["slow"].set()
        assert text(await client.call_tool("hold", {"order": "slow"}, meta=same)) == "released"

        async def stop(*progress):
            other.process.signal(15)

        cut = await client.call_tool("hold", {"order": "never"}, progress_callback=stop)
        assert status(cut) == "pending"
    assert await other.process.wait() == 0


async def add_charge(front):
    """A write that waits for its gate, and the list of what it has charged."""
    name, charged, gate = "t" + secrets.token_hex(4), [], asyncio.Event()
    toolset = Toolset(name, partitions=1)

    @toolset.write(key="card", name=name)
    async def charge(amount: Decimal) -> str:
        """Charge the card."""
        charged.append(amount)
        await gate.wait()
        return str(amount)

    await front.fleet.serve(toolset)
    return name, charged, gate


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_write_that_a_model_repeats_after_pending_acts_once(front, transport):
    name, charged, gate = await add_charge(front)
    async with connect(front, transport, wait=0.2) as client:
        for _ in range(3):
            assert status(await client.call_tool(name, {"amount": 5})) == "pending"
    gate.set()
    async with connect(front, "http") as client:  # for stdio, another process
        assert text(await client.call_tool(name, {"amount": 5.0})) == "5"
        assert charged == [5]
        await client.call_tool(name, {"amount": 5})
        assert charged == [5, 5]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_write_whose_request_was_dropped_acts_once(front, transport, mode):
    name, charged, gate = await add_charge(front)
    async with connect(front, transport, mode=mode) as client:
        dropped = asyncio.create_task(client.call_tool(name, {"amount": 5}))
        await until(lambda: charged)
        dropped.cancel()
        await asyncio.wait([dropped])
        await client.call_tool("echo")  # by its answer, the server has heard of that
        gate.set()
        assert text(await client.call_tool(name, {"amount": 5})) == "5"
    assert charged == [5]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_equal_requests_in_flight_together_are_distinct(front, transport):
    name, charged, gate = await add_charge(front)
    async with connect(front, transport) as client:
        both = asyncio.gather(*(client.call_tool(name, {"amount": 5}) for _ in range(2)))
        await front.fleet.holds("count(*) = 2 FROM {schema}.every_call WHERE tool = $1", name)
        gate.set()
        assert len({answer.meta["toolrail/id"] for answer in await both}) == 2
    assert charged == [5, 5]


async def test_a_repeat_of_a_write_in_doubt_or_awaiting_approval_is_that_call(front):
    async with connect(front, "http") as client:
        for cents in (-1, 9000):
            first, again = [await refund(client, "repeated", cents) for _ in range(2)]
            assert (again.meta, text(again)) == (first.meta, text(first))
        own = await refund(client, "repeated", 9000, id="mine")
        assert own.meta["toolrail/id"] == "mine"


async def test_requests_on_stdio_keep_their_order(front):
    async with connect(front, "stdio") as client:
        await asyncio.gather(*(refund(client, "in order", cents) for cents in range(1, 21)))
    assert paid(front, "in order") == [*range(1, 21)]


async def test_a_number_keeps_every_digit(front):
    name, charged, gate = await add_charge(front)
    gate.set()
    amount, hello = "12345678901234567.89", {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": hello}
    call = LIST | {"method": "tools/call", "params": {"name": name, "arguments": {"amount": 0.5}}}
    request = json.dumps(call).replace("0.5", amount)
    http = await front.key("submit")
    await http.post("/v1/mcp", content=request, headers={"content-type": "application/json"})

    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    server = await asyncio.create_subprocess_exec(*TOOLRAIL, "mcp", env=front.fleet.env(), **pipes)
    for line in json.dumps(LIST | {"id": 0, "method": "initialize", "params": hello}), request:
        server.stdin.write(f"{line}\n".encode())
        await server.stdout.readline()
    server.stdin.close()
    assert (await server.wait(), charged) == (0, [Decimal(amount)] * 2)


async def test_a_write_that_kafka_did_not_confirm_is_not_to_be_repeated(front):
    name = await add_tool(front)
    topic, small = f"{front.fleet.namespace}.{name}.calls", {"max.message.bytes": "100"}
    async with front.fleet.kafka_admin() as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, small)])
    async with connect(front, "http") as client:

        async def unconfirmed():
            answer = await client.call_tool(name)
            return answer.is_error and text(answer)

        told = await until(unconfirmed)
    assert "may or may not have been sent" in told
    assert "Do not call the tool again" in told


async def test_a_call_that_was_not_sent_is_safe_to_repeat_unless_it_may_be_a_resend(front):
    with dead_address() as nowhere:
        cut_off = await Front(front.fleet).open(kafka=nowhere)
        async with connect(cut_off, "http") as client:
            new, old = await refund(client, "unsent", 1), await refund(client, "unsent", 1, id="x")
            with pytest.raises(MCPError, match="Kafka does not answer"):
                await client.list_tools()
        await cut_off.process.kill()
    assert (status(new), status(old)) == ("not_sent", "not_sent")
    assert ("is safe" in text(new), "may have run" in text(old)) == (True, True)


async def test_the_gateway_needs_a_token_with_the_role(front):
    assert problem(await front.anyone.post("/v1/mcp", json=LIST)) == (401, "no_token")
    assert problem(await front.holding("x").post("/v1/mcp", json=LIST)) == (401, "bad_token")
    other = await front.key("approve", "operate")
    assert problem(await other.post("/v1/mcp", json=LIST)) == (403, "missing_role")
    right = await front.key("submit")
    listed = await right.post("/v1/mcp", json=LIST)
    assert ("refund" in listed.text, "mcp-session-id" in listed.headers) == (True, False)
    assert (await right.get("/v1/mcp")).status_code == 405

    async def large():
        yield b" " * 600_000

    assert problem(await right.post("/v1/mcp", content=large())) == (413, "too_large")


async def test_an_id_gives_nobody_anothers_result(front):
    meta = {"toolrail/id": "shared", "principal": {"id": "u-7", "tenant": "acme"}}
    answers = []
    for tenant, user in [("acme", "u-7"), ("rival", "u-7"), ("acme", "u-8")]:
        async with connect(front, "http", tenant=tenant, user=user) as client:
            answers.append(await client.call_tool("echo", meta=meta))
    assert [each.structured_content["principal"]["tenant"] for each in answers[:2]] == [
        "acme",
        "rival",
    ]
    assert (status(answers[2]), answers[2].structured_content) == ("rejected", None)


async def test_without_the_extra_the_rest_works(front, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mcp'] = None")
    env = {"PYTHONPATH": str(tmp_path)}
    ran, bare = await asyncio.gather(
        front.fleet.cli("mcp", env=env), Front(front.fleet).open(env=env)
    )
    assert (ran.code, ran.out, "pip install 'toolrail[mcp]'" in ran.err) == (1, "", True)
    http = await bare.key("submit")
    assert problem(await http.post("/v1/mcp", json=LIST)) == (501, "not_installed")
    assert (await http.submit("bare", "echo")).json()["status"] == "ok"
