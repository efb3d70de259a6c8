"""A key is held for as long as work that its tool was waiting for goes on."""

import asyncio
import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from tests.support.fleet import until
from toolrail.tools import Context, RetryPolicy, ToolError

PRINTS_A_LOT = """
import pathlib, sys, time
while not pathlib.Path(sys.argv[1]).exists():
    time.sleep(0.01)
print("x" * 1_000_000)
"""


class Work:
    """Work that goes on until it is released, and ways for a tool to wait for it."""

    def __init__(self, folder):
        self.gate, self.file = threading.Event(), folder / "released"
        self.begun, self.cut_off, self.overlapped = set(), set(), []
        self.pool = ThreadPoolExecutor(8)

    def release(self):
        self.gate.set()
        self.file.touch()

    async def do(self, way):
        def block():
            self.begun.add(way)
            self.gate.wait(60)

        async def linger():
            self.begun.add(way)
            await until(self.gate.is_set)

        async def fail():
            await until(lambda: way in self.begun)
            raise OSError

        loop = asyncio.get_running_loop()
        try:
            match way:
                case "to_thread":
                    await asyncio.to_thread(block)
                case "default executor":
                    await loop.run_in_executor(None, block)
                case "own executor":
                    await loop.run_in_executor(self.pool, block)
                case "wrap_future":
                    await asyncio.wrap_future(self.pool.submit(block))
                case "anyio":
                    await anyio.to_thread.run_sync(block)
                case "anyio, abandoned":
                    await anyio.to_thread.run_sync(block, abandon_on_cancel=True)
                case "shield":
                    await asyncio.shield(linger())
                case "shielded wait":
                    await asyncio.shield(asyncio.wait([asyncio.create_task(linger())]))
                case "wait":
                    forever = asyncio.create_task(asyncio.Event().wait())
                    await asyncio.wait([asyncio.create_task(asyncio.to_thread(block)), forever])
                case "gather":
                    await asyncio.gather(asyncio.sleep(60), asyncio.to_thread(block))
                case "as_completed":
                    await next(iter(asyncio.as_completed([asyncio.to_thread(block)])))
                case "task group":
                    async with asyncio.TaskGroup() as group:
                        group.create_task(anyio.to_thread.run_sync(block))
                case "thread":
                    (thread := threading.Thread(target=block)).start()
                    await until(lambda: not thread.is_alive())
                case "subprocess":
                    child = await asyncio.create_subprocess_exec(
                        sys.executable, "-c", PRINTS_A_LOT, self.file, stdout=-1
                    )
                    self.begun.add(way)
                    await child.communicate()
                case "own time-out":
                    await asyncio.wait_for(asyncio.to_thread(block), 0.1)
                case "own time-out, shielded":
                    await asyncio.wait_for(asyncio.shield(linger()), 0.1)
                case "failed sibling":
                    await asyncio.gather(asyncio.to_thread(block), fail())
        finally:
            self.cut_off.add(way)


WAYS = [
    *("to_thread", "default executor", "own executor", "wrap_future", "anyio", "anyio, abandoned"),
    *("shield", "shielded wait", "wait", "gather", "as_completed", "task group", "thread"),
    *("subprocess", "own time-out", "own time-out, shielded", "failed sibling"),
]


@pytest.fixture
async def work(tools, tmp_path):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    work = Work(tmp_path)

    @tools.write(key="{way}")
    async def follow(way: str):
        if not work.gate.is_set():
            work.overlapped.append(way)

    @tools.write(key="elsewhere")
    async def ping():
        pass

    yield work
    work.release()


async def assert_held(client, work, ways):
    """Their next writes don't run until the work is released, although later calls do."""
    nexts = await client.submit_many([{"tool": "follow", "arguments": {"way": w}} for w in ways])
    await until(lambda: work.cut_off >= set(ways))
    for _ in range(5):
        await client.call("ping")
    assert work.begun == set(ways)
    work.release()
    assert {(await each.result()).status for each in nexts} == {"ok"}
    assert work.overlapped == []


async def submit(client, tool, ways):
    return await client.submit_many([{"tool": tool, "arguments": {"way": way}} for way in ways])


async def test_after_a_time_out_or_an_exception(fleet, tools, work):
    @tools.write(key="{way}", timeout=1)
    async def save(way: str):
        await work.do(way)

    await fleet.serve(tools)
    client = await fleet.client()
    saves = await submit(client, "save", WAYS)
    await assert_held(client, work, WAYS)
    assert {(await each.result()).applied for each in saves} == {"unknown"}


async def test_after_a_cancel(fleet, tools, work):
    @tools.read(key="{way}")
    async def look(way: str):
        await work.do(way)

    await fleet.serve(tools)
    client, admin, ways = await fleet.client(), await fleet.admin(), ["to_thread", "shield"]
    looks = await submit(client, "look", ways)
    await until(lambda: work.begun == set(ways))
    for each in looks:
        await admin.cancel(each.id)
    await assert_held(client, work, ways)
    assert {(await each.result()).error.code for each in looks} == {"cancelled"}


@pytest.mark.parametrize("option", ["authorize", "autonomy", "preview"])
async def test_in_a_check_before_the_tool(fleet, tools, work, option):
    async def check(principal, arguments, ctx):
        await work.do(arguments["way"])

    options = {"autonomy": "inform", option: check, "retry": RetryPolicy(attempts=1)}

    @tools.write(key="{way}", timeout=1, **options)
    async def save(way: str):
        pass

    await fleet.serve(tools)
    client, ways = await fleet.client(), ["to_thread", "anyio", "shield"]
    saves = await submit(client, "save", ways)
    await assert_held(client, work, ways)
    assert {(await each.result()).applied for each in saves} == {"no"}


async def test_after_a_lost_lease_the_worker_stores_no_ending_yet(fleet, tools, work):
    @tools.write(key="{way}", effect="idempotent")
    async def save(ctx: Context, way: str):
        if ctx.attempt == 1:
            await work.do(way)
        elif not work.gate.is_set():
            work.overlapped.append("retry")

    proxy = await fleet.proxy()
    await fleet.serve(tools, postgres=proxy.url, lease_seconds=2)
    client = await fleet.client()
    (saved,) = await submit(client, "save", ["to_thread"])
    await until(lambda: work.begun)
    proxy.stall()
    await until(lambda: work.cut_off)
    proxy.resume()
    await assert_held(client, work, ["to_thread"])
    assert (await saved.result()).status == "ok"


async def test_a_worker_that_stops_does_not_hand_the_key_over_at_once(fleet, tools, work):
    @tools.write(key="{way}")
    async def save(way: str):
        await work.do(way)

    async with fleet.new_worker(tools, lease_seconds=30):
        client = await fleet.client()
        (saved,) = await submit(client, "save", ["to_thread"])
        await until(lambda: work.begun)
    assert work.cut_off == {"to_thread"}
    assert (await (await fleet.admin()).story(saved.id)).state == "running"


async def test_a_worker_ends_if_the_work_never_does(fleet, tools, work):
    @tools.write(key="{way}", timeout=0.1)
    async def save(way: str):
        await work.do(way)

    async def serve():
        async with fleet.new_worker(tools, stuck_seconds=0.5) as worker:
            await submit(await fleet.client(), "save", ["to_thread"])
            await worker.serve()

    with pytest.raises(Exception, match="save is stuck"):
        await serve()


@pytest.mark.parametrize("end", ["time out", "raise"])
async def test_what_a_tool_leaves_in_the_background_holds_nothing(fleet, tools, work, end):
    tasks, pool = [], ThreadPoolExecutor(1)

    async def connect():
        """As clients do on their first use."""
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        tasks.append(asyncio.create_task(asyncio.wait([tasks[0]])))
        answer = asyncio.wrap_future(pool.submit(int))
        await asyncio.wait([tasks[0], answer], return_when=asyncio.FIRST_COMPLETED)
        await anyio.to_thread.run_sync(int)

    @tools.write(key="k", timeout=1)
    async def save():
        await connect()
        tasks.append(asyncio.create_task(asyncio.to_thread(work.gate.wait)))
        threading.Thread(target=work.gate.wait, daemon=True).start()
        if end == "raise":
            raise ToolError("no", "No.")
        await asyncio.Event().wait()

    await fleet.serve(tools)
    result = await (await fleet.client()).call("save")
    assert result.error.code == ("no" if end == "raise" else "outcome_unknown")
    assert [task.cancel() for task in tasks] == [True] * 3


async def test_a_read_that_gives_up_on_a_thread_answers_at_once(fleet, tools, work):
    @tools.read
    async def look():
        with contextlib.suppress(TimeoutError):
            await work.do("own time-out")
        raise ToolError("slow", "It is slow.")

    await fleet.serve(tools)
    assert (await (await fleet.client()).call("look")).error.code == "slow"


async def test_the_event_loops_own_task_factory_is_kept(fleet, tools, work):
    made = []

    def factory(loop, coroutine, **options):
        made.append(getattr(coroutine, "__name__", ""))
        return asyncio.Task(coroutine, loop=loop, **options)

    @tools.write(key="{way}", timeout=0.5)
    async def save(way: str):
        await work.do(way)

    await fleet.serve(tools)
    client = await fleet.client()
    await client.call("ping")
    asyncio.get_running_loop().set_task_factory(factory)
    await submit(client, "save", ["shield"])
    await assert_held(client, work, ["shield"])
    assert "linger" in made
