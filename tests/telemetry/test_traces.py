import json

from opentelemetry import context, propagate, trace

from tests.docs.scripted_model import scripted_model
from tests.telemetry.collector import attributes, collector
from toolrail.tools import Context, TryAgain

KIT = "tests.telemetry.toolset:kit"
CARD = "4242-secret"
TRACE = "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE}-b7ad6b7169203331-01"


def seen():
    """The trace context in which a tool runs."""
    headers = {}
    propagate.inject(headers)
    return headers


async def test_one_trace_spans_the_loop_a_worker_and_a_retry(fleet):
    turns = [[{"tool": "flaky", "arguments": {"card": CARD}}], "Done."]
    with collector() as got, scripted_model(turns) as model:
        # So long a delay that only the flush at exit can send the spans.
        otel = model | {"OTEL_EXPORTER_OTLP_ENDPOINT": got.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        worker = await fleet.worker(KIT, env=otel | {"OTEL_SERVICE_NAME": "kit"})
        ran = await fleet.cli("chat", "--model", "openai:m", "--json", CARD, env=otel)
        assert ran.json["status"] == "done", ran.err
        assert await worker.stop() == 0

    def tree(parent):
        children = [(service, s) for service, s in got.spans if s.parent_span_id == parent]
        return [
            (service, s.name, attributes(s).get("error.type"), *tree(s.span_id))
            for service, s in sorted(children, key=lambda each: each[1].start_time_unix_nano)
        ]

    topic, chat = f"{fleet.namespace}.kit.calls", ("toolrail", "chat m", None)
    attempts = [("kit", f"process {topic}", e, ("kit", "mine", None)) for e in ("failed", None)]
    call = ("toolrail", "execute_tool flaky", None, ("toolrail", f"send {topic}", None, *attempts))
    assert tree(b"") == [("toolrail", "invoke_agent", None, chat, call, chat)]
    (trace_id,) = {span.trace_id.hex() for _, span in got.spans}
    described = {span.name: attributes(span) for _, span in got.spans}
    assert described["chat m"]["gen_ai.provider.name"] == "openai"
    assert described[f"process {topic}"]["toolrail.attempt"] == 2
    assert not any(CARD.encode() in body for body in got.bodies)

    ready, *lines = map(json.loads, worker.log.splitlines())
    assert ready["message"].startswith("ready:")
    assert [(e["logger"], e["tool"], e["attempt"], e["trace_id"]) for e in lines] == [
        ("mine", "flaky", 1, trace_id),
        ("toolrail", "flaky", 1, trace_id),
        ("mine", "flaky", 2, trace_id),
    ]
    assert lines[0]["message"] == "line one\n\x1b[2Jline two"
    assert lines[0]["call_id"] == ran.json["results"][0]["id"]


async def test_a_trace_outlives_its_first_worker_with_no_sdk(fleet, tools):
    @tools.read()
    async def late(ctx: Context) -> dict:
        """Backs off once."""
        if ctx.attempt == 1:
            raise TryAgain("later", after=3600)
        return seen()

    sent = {"traceparent": PARENT, "tracestate": "a=1 1,b=2"}
    async with fleet.new_worker(tools):
        client = await fleet.client()
        token = context.attach(propagate.extract(sent))
        pending = await client.submit("late")
        context.detach(token)
        await fleet.holds("EXISTS (SELECT FROM {schema}.calls WHERE failures = 1)")
    await fleet.sql("UPDATE {schema}.calls SET ready_at = now()")
    await fleet.serve(tools)
    assert (await pending.result()).output == sent
    assert not trace.get_current_span().get_span_context().is_valid


async def test_a_trace_follows_an_approval(fleet, tools):
    @tools.write(key=None, autonomy="confirm")
    async def ask() -> dict:
        """Leaves its lane, and is read anew."""
        return seen()

    await fleet.serve(tools)
    admin = await fleet.admin()
    await fleet.send("kit", {"id": "a", "tool": "ask"}, headers=[("traceparent", PARENT.encode())])
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call WHERE state = 'awaiting')")
    await admin.approve("a", by="ann")
    assert (await fleet.results(1))["a"]["output"] == {"traceparent": PARENT}


async def test_a_bad_trace_context_is_ignored(fleet, tools):
    tools.add(name="look", description="Look.", schema={}, effect="read", handler=lambda *_: seen())
    good = ("traceparent", PARENT.encode())
    bad = [None, b"", b"\xff\0", good[1] + b"\0", good[1] * 99, good[1].replace(b"00-", b"ff-")]
    cases = [([("traceparent", value)], {}) for value in bad]
    cases += [([good, ("tracestate", b"a=\0\xff")], {"traceparent": PARENT})]
    await fleet.serve(tools)
    for number, (headers, _) in enumerate(cases):
        await fleet.send("kit", {"id": str(number), "tool": "look"}, headers=headers)
    results = await fleet.results(len(cases))
    assert [results[str(n)]["output"] for n in range(len(cases))] == [seen for _, seen in cases]


async def test_a_workflows_steps_are_its_child_spans(fleet):
    with collector() as got:
        worker = await fleet.worker(KIT, env={"OTEL_EXPORTER_OTLP_ENDPOINT": got.url})
        assert (await (await fleet.client()).call("flow", id="w")).status == "ok"
        assert await worker.stop() == 0
    ids = {span.span_id: attributes(span).get("messaging.message.id") for _, span in got.spans}
    assert {ids.get(s.parent_span_id) for _, s in got.spans if ids[s.span_id] == "w/1"} == {"w"}
