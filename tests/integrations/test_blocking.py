import asyncio
import signal
import sys
import textwrap
from asyncio.subprocess import PIPE
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka import AIOKafkaConsumer
from opentelemetry import trace

from tests.support.desk import desk as desk
from tests.support.fleet import until
from toolrail.producers import BlockingClient, StillPending, ToolrailError

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def client(desk):
    client = BlockingClient(kafka=desk.fleet.kafka, namespace=desk.fleet.namespace)
    yield client
    client.close()


@pytest.fixture
def pages(desk):
    return desk.pages


@pytest.fixture
def script(desk):
    async def start(text):
        head = "from toolrail.producers import *\nclient = BlockingClient()\n"
        flags = ["-P", "-W", "ignore::DeprecationWarning", "-W", "always::ResourceWarning"]
        source, env = head + textwrap.dedent(text), desk.fleet.env()
        return await asyncio.create_subprocess_exec(
            sys.executable, *flags, "-c", source, env=env, stdout=PIPE, stderr=PIPE
        )

    return start


async def test_threads_share_a_client_and_each_keeps_its_order(client, pages):
    lines = [str(number) for number in range(20)]

    def write(page):
        pendings = [client.submit("append", {"page": page, "text": text}) for text in lines[:10]]
        rest = ({"tool": "append", "arguments": {"page": page, "text": t}} for t in lines[10:])
        results = client.call_many(rest, wait=30)
        return [each.result().output for each in pendings] + [each.output for each in results]

    names = [f"thread-{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        counts = await asyncio.gather(
            *(asyncio.wrap_future(threads.submit(write, n)) for n in names)
        )
    assert counts == [list(range(1, 21))] * 8
    assert [pages[name] for name in names] == [lines] * 8


async def test_closing_frees_a_waiting_thread_and_the_next_use_connects_again(client, pages):
    pending = await asyncio.to_thread(client.submit, "hold", {"page": "closing"}, id="closing")
    with pytest.raises(StillPending):
        pending.result(wait=0)
    waiting = asyncio.create_task(asyncio.to_thread(pending.result))
    await asyncio.to_thread(client.close)
    with pytest.raises(StillPending, match="closing"):
        await waiting

    def again():
        with client:
            client.call("release", {"page": "closing"})
            return client.call("hold", {"page": "closing"}, id="closing")

    assert (await asyncio.to_thread(again)).output == "released"
    assert pages["closing"] == ["held"]


@pytest.mark.asyncio(loop_scope="function")
async def test_a_failed_connection_is_tried_again(fleet, tools):
    @tools.read
    async def ping() -> str:
        """Answer."""
        return "pong"

    client = BlockingClient(kafka=fleet.kafka, namespace=fleet.namespace)
    with pytest.raises(ToolrailError, match="No worker has run"):
        await asyncio.to_thread(client.tools)
    await fleet.serve(tools)
    assert (await asyncio.to_thread(client.call, "ping")).output == "pong"
    client.close()


async def test_on_notice_is_refused_the_client_instead_of_hanging(client):
    refusals = []

    def on_notice(notice):
        try:
            client.tools()
        except RuntimeError as error:
            refusals.append(str(error))

    await asyncio.to_thread(client.submit, "sign", {"page": "notice"}, on_notice=on_notice)
    assert "own thread" in (await until(lambda: refusals))[0]


async def test_the_current_span_goes_with_the_call(client, desk):
    def send(trace_id):
        context = trace.SpanContext(trace_id, 1, False, trace.TraceFlags(1))
        with trace.use_span(trace.NonRecordingSpan(context)):
            client.call("echo", id=f"traced-{trace_id}")

    for trace_id in (1, 2):
        await asyncio.to_thread(send, trace_id)
    topic, found = f"{desk.fleet.namespace}.desk.calls", {}
    options = {"bootstrap_servers": desk.fleet.kafka, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, **options) as consumer:
        while len(found) < 2:
            if (record := await consumer.getone()).key.startswith(b"traced-"):
                found[record.key] = int(dict(record.headers)["traceparent"].split(b"-")[1], 16)
    assert found == {b"traced-1": 1, b"traced-2": 2}


async def test_forked_processes_each_connect_and_exit_quietly(script, pages):
    process = await script("""
        import gc, os, sys
        client.call("append", {"page": "fork", "text": "before"})
        held = client.submit("hold", {"page": "fork-held"})
        for child in ("idle", "busy"):
            if not os.fork():
                if child == "busy":
                    client.call("append", {"page": "fork", "text": "child"})
                    try:
                        held.result()
                    except StillPending:
                        gc.collect()
                sys.exit()
            assert os.wait()[1] == 0
        client.call("release", {"page": "fork-held"})
        print(held.result().output, client.call("append", {"page": "fork", "text": "after"}).output)
    """)
    assert await process.communicate() == (b"released 3\n", b"")
    assert pages["fork"] == ["before", "child", "after"]


async def test_ctrl_c_ends_a_wait(script):
    process = await script("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            client.call("hold", {"page": "ctrl-c"}, on_notice=lambda _: print("on", flush=True))
        except KeyboardInterrupt:
            client.call("release", {"page": "ctrl-c"})
            print("interrupted")
    """)
    await process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert await process.communicate() == (b"interrupted\n", b"")


async def test_a_thread_that_outlives_the_main_one_can_look_up_a_host(script):
    process = await script("""
        import os, threading
        port = os.environ["TOOLRAIL_KAFKA"].split(":")[1]
        client = BlockingClient(kafka=f"localhost:{port}")

        def late():
            threading.main_thread().join()
            print(client.call("echo", {"value": "late"}).output)

        threading.Thread(target=late).start()
    """)
    assert await process.communicate() == (b"late\n", b"")


async def test_under_gevent_other_greenlets_and_django_go_on(desk):
    code = """
        from gevent import monkey; monkey.patch_all()
        import gevent
        from django.utils.asyncio import async_unsafe
        from toolrail.producers import BlockingClient
        client, query = BlockingClient(), async_unsafe(lambda: "queried")
        held = gevent.spawn(client.call, "hold", {"page": "gevent"})
        many = [gevent.spawn(client.call, "echo", {"value": n}) for n in range(50)]
        assert [each.get().output for each in many] == list(range(50))
        client.call("release", {"page": "gevent"})
        print(held.get().output, query())
    """
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-c",
        textwrap.dedent(code),
        env=desk.fleet.env(),
        stdout=PIPE,
        stderr=PIPE,
    )
    assert await process.communicate() == (b"released queried\n", b"")
