"""A worker in front of a real MCP server."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.desk import dead_address
from tests.support.fleet import until
from toolrail.tools import RetryPolicy, TryAgain
from toolrail.tools.mcp import MCPToolset
from toolrail.tools.mcp.link import linked

BANK = [sys.executable, str(Path(__file__).with_name("mcp_bank.py"))]
PATIENT = RetryPolicy(attempts=200, base=0.05, cap=0.2)


def declare(**where):
    bank = MCPToolset("bank", partitions=1, **where)
    bank.offer("pid", effect="read", retry=PATIENT)
    bank.offer("pay", key="{account}", retry=PATIENT, is_refusal=lambda text: "No such" in text)
    bank.offer("pay", name="pay_plain", key="{account}")
    bank.offer(
        "transfer",
        key="{account}",
        effect="idempotent",
        idempotency_argument="request_id",
        retry=PATIENT,
    )
    return bank


def entries(folder, account):
    return (folder / account).read_text().split()


async def retried(client, account):
    """Send a payment, and return once an attempt has found the server down."""
    notices = []
    pending = await client.submit("pay", {"account": account}, on_notice=notices.append)
    await until(lambda: any(notice.kind == "retrying" for notice in notices))
    return pending


async def test_an_error_of_a_write_proves_nothing_unless_declared(fleet, tmp_path):
    await fleet.serve(declare(command=BANK, env={"BOOK": str(tmp_path)}))
    client = await fleet.client()
    tools = {entry.name: entry for entry in await client.tools()}
    assert tools.keys() == {"pid", "pay", "pay_plain", "transfer"}
    assert (tools["pay"].effect, tools["pay"].description) == (
        "at_most_once",
        "Pay into an account.",
    )
    assert list(tools["transfer"].input_schema["properties"]) == ["account"]

    for _ in range(2):
        assert (await client.call("pay", {"account": "a"}, id="once")).output == {"count": 1}
    for tool in ("pay", "pay_plain"):
        failed = await client.call(tool, {"account": tool, "then": "fail"})
        assert (failed.error.code, failed.applied) == ("outcome_unknown", "unknown")
        assert entries(tmp_path, tool) == ["paid"]
    refused = await client.call("pay", {"account": "closed"})
    assert (refused.error.code, refused.applied) == ("mcp_error", "no")
    assert "Not today." in (await client.call("pid", {"fail": True})).error.message


async def test_a_process_that_exits_is_started_again(fleet, tmp_path):
    await fleet.serve(declare(command=BANK, env={"BOOK": str(tmp_path)}))
    client = await fleet.client()
    lost = await client.call("pay", {"account": "a", "then": "exit"})
    assert (lost.error.code, entries(tmp_path, "a")) == ("outcome_unknown", ["paid"])

    assert (await client.call("transfer", {"account": "b"})).output == {"cents": 5}
    first, second = entries(tmp_path, "b")
    assert first == second

    idle = int((await client.call("pid")).output)
    (tmp_path / "down").touch()
    os.kill(idle, signal.SIGKILL)
    await until(lambda: not psutil.pid_exists(idle))
    pending = await retried(client, "c")
    (tmp_path / "down").unlink()
    assert (await pending.result()).output == {"count": 1}


async def test_an_http_server_is_reconnected(fleet, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def start():
        server = subprocess.Popen([*BANK, str(port)], env={"BOOK": str(tmp_path)})
        fleet._exit.callback(lambda: (server.kill(), server.wait()))
        await until(psutil.Process(server.pid).net_connections)
        return server

    server = await start()
    await fleet.serve(declare(url=f"http://127.0.0.1:{port}/mcp"))
    client = await fleet.client()
    lost = await client.call("pay", {"account": "a", "then": "exit"})
    assert (lost.error.code, entries(tmp_path, "a")) == ("outcome_unknown", ["paid"])
    await asyncio.to_thread(server.wait)
    pending = await retried(client, "b")
    await start()
    assert (await pending.result()).output == {"count": 1}


async def test_a_request_that_http_refuses_was_not_run(fleet, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([*BANK, str(port)], env={"BOOK": str(tmp_path)})
    fleet._exit.callback(lambda: (server.kill(), server.wait()))
    await until(psutil.Process(server.pid).net_connections)
    headers, url = {}, f"http://127.0.0.1:{port}/mcp"
    bank = declare(url=url, headers=lambda: headers)
    bank.offer("pay", name="pay_once", key="{account}", retry=RetryPolicy(attempts=1))
    await fleet.serve(bank)
    client = await fleet.client()
    for status, applied in ("401", "no"), ("403", "no"), ("502", "unknown"):
        headers["X-Refuse"] = status
        assert (await client.call("pay_once", {"account": status})).applied == applied

    headers["X-Refuse"] = "429"
    async with linked(bank._address) as link:
        with pytest.raises(TryAgain, match="HTTP 429") as refused:
            await bank.tools["pay"].function(SimpleNamespace(deps=link, idempotency_key="k"), {})
    assert refused.value.after == 1
    pending = await retried(client, "a")
    headers.clear()
    assert (await pending.result()).output == {"count": 1}


async def test_media_arrive_and_a_process_that_hangs_is_replaced(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr("toolrail.tools.mcp.link.HUNG_SECONDS", 0.5)
    bank = declare(command=BANK, env={"BOOK": str(tmp_path)})
    bank.offer("scan", effect="read")
    bank.offer("pay", name="hasty", key="{account}", timeout=1)
    await fleet.serve(bank)
    client = await fleet.client()
    image = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
    assert (await client.call("scan")).output == {"pages": 1, "toolrail/content": [image]}
    first = int((await client.call("pid")).output)
    assert (await client.call("hasty", {"account": "a", "then": "hang"})).applied == "unknown"
    await until(lambda: not psutil.pid_exists(first))
    assert (await client.call("pay", {"account": "b"})).output == {"count": 1}


async def test_an_empty_cursor_does_not_end_the_list(monkeypatch):
    async def page(self, cursor):
        name, following = {None: ("a", ""), "": ("b", None)}[cursor]
        return SimpleNamespace(tools=[SimpleNamespace(name=name)], next_cursor=following)

    monkeypatch.setattr("mcp.Client.list_tools", page)
    assert list(MCPToolset("bank", command=BANK, env={"BOOK": "."})._listed) == ["a", "b"]


def test_mistakes_are_named(tmp_path):
    bank = MCPToolset("bank", command=BANK, env={"BOOK": str(tmp_path)})
    idempotent = {"key": None, "effect": "idempotent"}
    for tool, options, message in [
        ("pays", {"key": None}, "no such tool; it has pay, pid"),
        ("pay", {}, "key=None"),
        ("pay", {"key": None, "effect": "transactional"}, "ledger's transaction"),
        ("pay", idempotent, "name the argument"),
        ("pay", idempotent | {"idempotency_argument": "token"}, "no argument of it"),
        ("pay", {"key": None, "idempotency_argument": "then"}, "is for effect"),
        ("pay", {"key": None, "is_refusal": True}, "plain function"),
        ("pay", {"key": None, "is_refusal": lambda text: (yield)}, "plain function"),
    ]:
        with pytest.raises(ValueError, match=message):
            bank.offer(tool, **options)
    for where in ({}, {"command": "python x.py"}, {"url": "x"}, {"command": BANK, "headers": {}}):
        with pytest.raises(ValueError, match=r"command|url"):
            MCPToolset("bank", **where)
    with dead_address() as address:
        for where in ({"command": [tmp_path / "none"]}, {"url": f"http://{address}"}):
            with pytest.raises(ConnectionError, match="can't list its MCP server's tools"):
                MCPToolset("bank", **where).offer("pay", key=None)


def test_mcp_is_loaded_only_when_it_is_wanted():
    code = "import sys, toolrail.tools, toolrail.producers; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
