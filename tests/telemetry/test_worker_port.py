"""A worker's metrics and health."""

import asyncio
import socket
import time

import pytest

from tests.support.fleet import until
from tests.support.metrics import Samples, get, problems
from toolrail.infra.errors import ToolrailError
from toolrail.infra.stack.ports import free_ports, is_free
from toolrail.tools import Context, RetryPolicy, ToolError, Toolset, TryAgain


@pytest.fixture
def port():
    return free_ports(1)[0]


def idle(name):
    toolset = Toolset(name, partitions=1)
    toolset.add(name=name, description="Idle.", schema={}, effect="read", handler=lambda *_: None)
    return toolset


async def test_calls_are_counted_under_bounded_labels(fleet, tools, port):
    @tools.write(key=None, effect="transactional", retry=RetryPolicy(attempts=2, base=0.01))
    async def act(ctx: Context, code: str = "") -> None:
        """Fails as it is told."""
        if code == "busy":
            raise TryAgain("busy")
        if code:
            raise ToolError(code, "No.")

    await fleet.serve(tools, metrics_port=port)
    calls = [("act", {"code": code}) for code in ("", "", "own_1", "own_2", "busy")]
    calls += [("act", {"typo": 1}), ("made_up_1", {}), ("made_up_2", {})]
    for id, (tool, arguments) in [*enumerate(calls), (0, calls[0])]:
        await fleet.send("kit", {"id": str(id), "tool": tool, "arguments": arguments})

    def scrape():
        figures = Samples(get(port, "/metrics").text)
        return figures if figures("toolrail_results_total") >= len(calls) else None

    figures = await until(scrape)

    def series(name, *labels):
        found = [s for s in figures.all if s.name == name and s.value]
        return {tuple(s.labels[each] for each in labels): s.value for s in found}

    assert series("toolrail_results_total", "tool", "status", "code") == {
        ("act", "ok", ""): 2,
        ("act", "error", "tool_error"): 2,
        ("act", "error", "invalid_arguments"): 1,
        ("act", "dead", "retries_exhausted"): 1,
        ("(other)", "error", "unknown_tool"): 2,
    }
    attempts = series("toolrail_attempts_total", "outcome")
    assert attempts == {("ok",): 2, ("error",): 2, ("try_again",): 2}
    assert figures("toolrail_attempt_duration_seconds_count") == 6
    assert figures("toolrail_call_duration_seconds_count") == len(calls)
    assert get(port, "/").status_code == 404


async def test_an_outage_fails_readiness_and_not_liveness(fleet, port):
    async with fleet.new_worker(idle("kit")):
        pass
    proxy = await fleet.proxy()
    await fleet.serve(idle("kit"), metrics_port=port, postgres=proxy.url, create=False)
    assert problems(port) == []
    proxy.refusing = True
    proxy.cut()
    await until(lambda: "kit: ledger" in problems(port))
    assert problems(port, "/healthz") == []
    assert Samples(get(port, "/metrics").text)("toolrail_unready_workers", reason="ledger") == 1
    proxy.resume()
    await until(lambda: not problems(port))
    async with fleet.kafka_admin() as admin:
        await admin.delete_topics([f"{fleet.namespace}.kit.calls"])
    await until(lambda: problems(port) == ["kit: consumer"])
    assert problems(port, "/healthz") == []


async def test_a_blocked_loop_and_draining_show(fleet, tools, port, signals):
    @tools.read()
    async def block() -> list[str]:
        """Blocks until liveness says so."""
        while not problems(port, "/healthz"):
            time.sleep(0.02)
        return problems(port, "/healthz") + problems(port)

    @tools.read()
    async def linger() -> list[str]:
        """Runs into the drain."""
        signals["running"].set()
        return await until(lambda: problems(port)) + problems(port, "/healthz")

    async with fleet.new_worker(tools, metrics_port=port, stuck_seconds=5, drain_seconds=25):
        client = await fleet.client()
        assert (await client.call("block")).output == ["kit: loop"] * 2
        await until(lambda: not problems(port))
        pending = await client.submit("linger")
        await signals["running"].wait()
        assert Samples(get(port, "/metrics").text)("toolrail_running_attempts") == 1
    assert (await pending.result()).output == ["kit: draining"]
    assert is_free(port)


async def test_the_workers_of_a_process_share_a_port(fleet, port):
    await fleet.serve(idle("one"), metrics_port=port)
    second = fleet.new_worker(idle("two"), metrics_port=port)
    starting = asyncio.create_task(second.__aenter__())
    assert await until(lambda: problems(port)) == ["two: starting"]
    await starting
    owned = Samples(get(port, "/metrics").text).labels("toolrail_owned_partitions", "toolset")
    await second.__aexit__(None, None, None)
    assert (owned, problems(port)) == ({"one", "two"}, [])


async def test_a_port_that_is_taken_is_named(fleet):
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(ToolrailError, match="TOOLRAIL_METRICS_PORT"):
        await fleet.serve(idle("kit"), metrics_port=taken.getsockname()[1])


async def test_each_process_takes_the_next_port(fleet):
    first = next(port for port in free_ports(20) if is_free(port + 1))
    target = "tests.telemetry.toolset:kit"
    supervisor = await fleet.worker(target, "--processes", "2", metrics_port=first)
    await until(lambda: supervisor.log.count("ready:") == 2)

    def owned(port):
        return Samples(get(port, "/metrics").text)("toolrail_owned_partitions")

    await until(lambda: sorted(map(owned, (first, first + 1))) == [0, 1])
    await until(lambda: problems(first) == problems(first + 1) == [])
    assert await supervisor.stop() == 0
