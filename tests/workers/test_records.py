"""Records as other producers write them, well or badly."""

import base64
import json

import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from toolrail.tools import Context, RetryPolicy, ToolError


@pytest.fixture
def ran(tools):
    ran = []

    @tools.write(key="{key}", retry=RetryPolicy(attempts=1))
    async def echo(ctx: Context, key: str, fail: str = ""):
        ran.append(ctx.call_id)
        if fail == "raise":
            raise ValueError("\0\ud800")
        if fail:
            raise ToolError("\0\ud800", "\0\ud800", details="\ud800")
        return key

    return ran


def call(id, key="k", **fields):
    return {"id": id, "tool": "echo", "arguments": {"key": key}} | fields


async def test_unreadable_records_become_dead_letters_and_their_neighbours_run(fleet, tools, ran):
    await fleet.serve(tools)
    broken = [b"{", b"\xff\xfe", b"[]", b"", None, b"[" * 100_000, b'{"tool": "echo"}']
    broken += [json.dumps(call("deep", ignored=json.loads("[" * 200 + "]" * 200))).encode()]
    broken += [b"x" * 1_040_000, json.dumps(call("\ud800")).encode()]
    producer = await fleet.producer()
    for number, value in enumerate(broken):
        await producer.send(f"{fleet.namespace}.kit.calls", value, key=b"k")
        await producer.send(f"{fleet.namespace}.kit.calls", json.dumps(call(f"c{number}")).encode())
    letters = await fleet.read("dead-letters", len(broken))
    assert {result["status"] for result in (await fleet.results(len(broken))).values()} == {"ok"}
    assert ran == [f"c{number}" for number in range(len(broken))]
    assert {letter["error"]["code"] for letter in letters} == {"malformed"}
    kept = {(base64.b64decode(each["record_base64"]), each["record_bytes"]) for each in letters}
    assert kept == {((value or b"")[:65536], len(value or b"")) for value in broken}
    stored = await fleet.sql(
        "SELECT record FROM {schema}.every_call WHERE state = 'dead' ORDER BY position"
    )
    assert [row["record"] for row in stored] == [value or b"" for value in broken]


async def test_a_call_that_cannot_run_is_still_answered(fleet, tools, ran):
    await fleet.serve(tools)
    deep = json.loads("[" * 100 + "]" * 100)
    sent = {
        "version": (call("", v=3), "dead", "malformed"),
        "deadline": (call("", deadline="tomorrow"), "dead", "malformed"),
        "user": (call("", principal={"id": 7, "tenant": "t"}), "dead", "malformed"),
        "large": (call("", metadata={"pad": "x" * 600_000}), "dead", "malformed"),
        "tool": (call("", tool="echoo\0"), "error", "unknown_tool"),
        "cut": (call("", arguments='{"key": "k'), "error", "invalid_arguments"),
        "deep": (call("", key=deep), "error", "invalid_arguments"),
        "key": (call("", key="k" * 2000), "error", "invalid_arguments"),
        "half": (call("", key="\ud800"), "error", "invalid_arguments"),
    }
    for id, (fields, *_) in sent.items():
        await fleet.send("kit", fields | {"id": id})
    results = await fleet.results(len(sent))
    for id, (_, *expected) in sent.items():
        result = results[id]
        assert [result["status"], result["error"]["code"], result["applied"]] == [*expected, "no"]
    assert "Did you mean echo" in results["tool"]["error"]["message"]
    assert not ran


async def test_what_ordinary_serializers_write_is_accepted(fleet, tools, ran):
    await fleet.serve(tools)
    absent = ("v", "tool_version", "principal", "deadline", "run_id", "metadata", "reply")
    times = ["2999-01-01t00:00:00z", "2999-01-01 01:00:00.123456789+01:00", "2998-12-31T23:59:60Z"]
    values = [json.dumps(call(time, deadline=time)).encode() for time in times]
    values.append(json.dumps(call("nulls", newer={"field": 1}) | dict.fromkeys(absent)).encode())
    values.append(
        b"\xef\xbb\xbf" + json.dumps(call("bom"), indent=1).replace("\n", "\r\n").encode()
    )
    values.append(json.dumps(call("text", arguments='{"key": "k"}')).encode())
    for value in values:
        await fleet.send("kit", value)
    assert [r["output"] for r in (await fleet.results(len(values))).values()] == ["k"] * len(values)


async def test_odd_headers_codecs_and_transactions_are_read(fleet, tools, ran, monkeypatch):
    for module in ("producer", "message_accumulator"):  # the compiled one takes only a true str
        builder = f"aiokafka.producer.{module}.DefaultRecordBatchBuilder"
        monkeypatch.setattr(builder, _DefaultRecordBatchBuilderPy)
    await fleet.serve(tools)
    topic, ids = f"{fleet.namespace}.kit.calls", []

    def value(id):
        ids.append(id)
        return json.dumps(call(id, metadata={"pad": "x" * 500})).encode()

    class BrokenName(str):
        def encode(self, *encoding):
            return b"\xff\xfe"

    for codec in (None, "gzip", "lz4", "snappy", "zstd"):
        producer = await fleet.producer(compression_type=codec, linger_ms=20)
        await producer.send(topic, value(f"{codec} null"), headers=[("traceparent", None)])
        await producer.send(topic, value(f"{codec} name"), headers=[(BrokenName("ab"), b"")])
        await producer.send_and_wait(topic, value(f"{codec} bytes"), headers=[("h", b"\xff")])
    producer = await fleet.producer(transactional_id=fleet.namespace)
    await producer.begin_transaction()
    await producer.send_and_wait(topic, json.dumps(call("aborted")).encode())
    await producer.abort_transaction()
    async with producer.transaction():
        await producer.send(topic, value("committed"))
    await fleet.results(len(ids))
    assert ran == ids
    assert (await fleet.sql("SELECT lost_records FROM {schema}.partitions"))[0][0] == 0


async def test_nul_and_half_characters_survive_everywhere(fleet, tools, ran):
    await fleet.serve(tools)
    who = {"id": "u\0", "tenant": "t\0"}
    await fleet.send("kit", call("a\0", key="k\0", principal=who, metadata={"\0": "\0"}))
    await fleet.send("kit", call("raise", arguments={"key": "k", "fail": "raise"}))
    await fleet.send("kit", call("refuse", arguments={"key": "k", "fail": "refuse"}))
    results = await fleet.results(3)
    assert (results["a\0"]["output"], results["a\0"]["tenant"]) == ("k\0", "t\0")
    assert results["a\0"]["metadata"] == {"\0": "\0"}
    assert results["raise"]["error"]["code"] == "outcome_unknown"
    assert results["refuse"]["error"]["message"] == "\0\\ud800"


async def test_a_result_goes_where_its_reply_says(fleet, tools, ran):
    private = f"{fleet.namespace}.results.mine"
    await fleet.create_topic(private, 2)
    await fleet.serve(tools)
    replies = {
        "private": {"topic": private, "partition": 7, "token": "x"},
        "missing": {"topic": f"{private}-not", "partition": 1},
        "elsewhere": {"topic": f"{fleet.namespace}.kit.calls"},
        "far": {"partition": 2**40},
    }
    for id, reply in replies.items():
        await fleet.send("kit", call(id, reply=reply, run_id="r"))
    assert (await fleet.results(3)).keys() == {"missing", "elsewhere", "far"}
    (result,) = await fleet.read("results.mine", 1)
    assert (result["id"], result["reply"], result["run_id"]) == ("private", replies["private"], "r")
    assert "private" not in {each["id"] for each in await fleet.dump("results")}
