"""Workers that are killed, frozen, stopped or stuck."""

import asyncio
import os
import signal

import psutil

from tests.support.fleet import until


def call(id, tool, key=None, until=None):
    return {"id": id, "tool": tool, "arguments": {"key": key or id, "until": until}}


def bare(id, tool, key=None):
    return {"id": id, "tool": tool, "arguments": {"key": key or id}}


async def make_totals(fleet):
    await fleet.sql("CREATE TABLE {schema}.totals AS SELECT 0 AS total")


async def test_each_effect_survives_a_killed_worker_as_it_should(fleet, kit):
    victim = await kit.worker()
    await make_totals(fleet)
    client, tools = await fleet.client(), ("look", "push", "add", "charge")
    firsts = await client.submit_many(call(tool, tool, until="go") for tool in tools)
    nexts = await client.submit_many(call(f"{tool}-next", "charge", tool) for tool in tools)
    for tool in tools:
        await kit.started(tool)
    await victim.kill()
    kit.open("go")
    await kit.worker()
    results = [await pending.result() for pending in firsts]
    assert [(r.status, r.applied, r.attempts) for r in results] == [
        ("ok", None, 2),
        ("ok", "yes", 2),
        ("ok", "yes", 2),
        ("dead", "unknown", 1),
    ]
    assert results[2].output == 1
    assert {(await pending.result()).status for pending in nexts} == {"ok"}
    order = [(what, id) for what, id, _ in kit.journal()]
    assert all(order.index(("end", t)) < order.index(("start", f"{t}-next")) for t in tools[:3])


async def test_a_frozen_worker_loses_its_locks_and_has_no_say_when_it_thaws(fleet, kit):
    proxy = await fleet.proxy()
    frozen = await kit.worker(postgres=proxy.url)
    await make_totals(fleet)
    client = await fleet.client()
    add, charge = await client.submit_many(call(t, t, until="go") for t in ("add", "charge"))
    await kit.started("add")
    await kit.started("charge")
    sprung = proxy.trap(b"in-batch", action="hold")
    (in_batch,) = await client.submit_many([call("in-batch", "charge")])
    await sprung.wait()
    frozen.signal(signal.SIGSTOP)
    kit.open("go")
    successor = await kit.worker()
    assert (await add.result()).output == 1
    assert (await in_batch.result()).output == successor.pid
    assert (await charge.result()).error.code == "outcome_unknown"
    proxy.resume()
    frozen.signal(signal.SIGCONT)
    await fleet.holds("EXISTS (SELECT FROM {schema}.events WHERE kind = 'late_result')")
    letter = await (await fleet.admin()).dead_letter("charge")
    assert [event.kind for event in letter.events] == ["crashed", "late_result"]
    assert f'"output":{frozen.pid}' in letter.events[1].detail
    assert await successor.stop() == 0
    assert (await client.call("add", {"key": "add"})).output == 2
    assert {r["status"] for r in await fleet.dump("results") if r["id"] == "charge"} == {"dead"}
    assert len(kit.journal("in-batch")) == 2


async def test_sigterm_hands_over_at_once_and_lets_attempts_finish(fleet, kit):
    leaving = await kit.worker(lease_seconds=30)
    client = await fleet.client()
    calls = [call(f"{key}-{n}", "charge", str(key), "go") for n in range(5) for key in range(20)]
    pendings = await client.submit_many(calls)
    await until(lambda: len(kit.journal()) == 20)
    successor = await kit.worker(lease_seconds=30)
    leaving.signal(signal.SIGTERM)
    await leaving.logged("stopping: 20 attempts")
    assert (await client.call("charge", {"key": "other"})).output == successor.pid
    assert len(kit.journal()) == 22
    kit.open("go")
    assert await leaving.wait() == 0
    results = [await pending.result() for pending in pendings]
    assert [result.output for result in results] == [leaving.pid] * 20 + [successor.pid] * 80
    assert len(await fleet.sql("SELECT FROM {schema}.workers")) == 1


async def test_attempts_that_outlast_the_drain_end_truthfully(fleet, kit):
    worker = await kit.worker(drain_seconds=0.1)
    client = await fleet.client()
    charge, _ = await client.submit_many(call(t, t, until="never") for t in ("charge", "push"))
    await until(lambda: len(kit.journal()) == 2)
    assert await worker.stop() == 0
    assert (await charge.result()).error.code == "outcome_unknown"
    rows = await fleet.sql(
        "SELECT state, failures, crashes FROM {schema}.calls WHERE tool = 'push'"
    )
    assert list(map(tuple, rows)) == [("waiting", 0, 0)]


async def test_a_call_that_kills_its_worker_dies_alone(fleet, kit):
    supervisor = await kit.worker("--processes", "1", lease_seconds=1)
    client = await fleet.client()
    neighbours = await client.submit_many(call(t, t, until="go") for t in ("look", "push"))
    await until(lambda: len(kit.journal()) == 2)
    (poison,) = await client.submit_many([bare("poison", "poison")])
    await kit.started("poison", times=2)
    await fleet.holds("EXISTS (SELECT FROM {schema}.calls WHERE crashes = 2)")
    kit.open("go")
    result = await poison.result()
    assert (result.error.code, result.applied, result.attempts) == ("worker_crashed", "unknown", 3)
    assert {(await pending.result()).status for pending in neighbours} == {"ok"}
    assert await supervisor.stop() == 0


async def test_a_stuck_tool_is_named_and_never_overlapped(fleet, kit):
    workers = await asyncio.gather(*(kit.worker(stuck_seconds=3, drain_seconds=0.1) for _ in "abc"))
    by_pid, client = {worker.pid: worker for worker in workers}, await fleet.client()
    for tool in ("block_loop", "hang_thread"):
        (pending,) = await client.submit_many([bare(tool, tool)])
        stuck = by_pid[await kit.started(tool)]
        await kit.started(tool, times=2)
        assert not stuck.alive
        assert await stuck.wait() != 0
        assert f"The tool {tool} " in stuck.log
        assert (await pending.result()).status == "ok"


async def test_processes_share_the_load_and_end_with_tsuccessor_supervisor(fleet, kit):
    supervisor = await kit.worker("--processes", "2", partitions=4)
    await fleet.shared_by(2)
    client = await fleet.client()
    assert (await client.call("exit_in_task", {"key": "k"})).error.code == "outcome_unknown"
    children = psutil.Process(supervisor.pid).children()
    results = await client.call_many(call(str(n), "look") for n in range(40))
    assert {result.output for result in results} == {child.pid for child in children}
    assert "started again" not in supervisor.log
    os.kill(supervisor.pid, signal.SIGKILL)
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.workers)")
    broken = await fleet.cli("worker", "nowhere:kit", "--processes", "2")
    assert (broken.code, "no module 'nowhere'" in broken.err) == (1, True)


async def test_one_ctrl_c_drains_even_if_it_comes_behind_a_sigterm(fleet, kit):
    worker = await kit.worker()
    (pending,) = await (await fleet.client()).submit_many([call("c", "charge", until="go")])
    await kit.started("c")
    worker.signal(signal.SIGTERM)
    await worker.logged("stopping")
    worker.signal(signal.SIGINT)
    await worker.logged("Ctrl-C again")
    kit.open("go")
    assert ((await pending.result()).status, await worker.wait()) == ("ok", 0)
