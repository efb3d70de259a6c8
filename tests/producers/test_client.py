import asyncio
import gc
import json
import math
from datetime import UTC, datetime, timedelta
from functools import partial
from types import MappingProxyType
from uuid import UUID

import pytest
from aiokafka import AIOKafkaConsumer

from tests.support.desk import Seat, dead_address
from tests.support.fleet import until
from toolrail.contracts.bounds import MAX_CALL_BYTES, MAX_DEPTH
from toolrail.contracts.keys import partition_for
from toolrail.infra.kafka import connection
from toolrail.producers import Call, Client, SendFailed, StillPending, ToolrailError
from toolrail.tools import Toolset

pytestmark = pytest.mark.asyncio(loop_scope="module")


def append(page, text="", **fields):
    return {"tool": "append", "arguments": {"page": page, "text": text}, **fields}


def nested(levels):
    return [nested(levels - 1)] if levels else 0


async def test_a_result_echoes_what_its_call_said(desk):
    principal = {"id": "u-7", "tenant": "acme", "roles": ["clerk"], "attributes": {"é": 1}}
    result = await desk.client.call(
        "whoami", id="c-1", principal=principal, run_id="r-1", metadata={"trace": [1]}
    )
    assert (result.id, result.tenant, result.run_id) == ("c-1", "acme", "r-1")
    assert (result.metadata, result.output["principal"]) == ({"trace": [1]}, principal)


async def test_calls_on_a_key_run_in_the_order_of_sending(desk):
    # Large enough to fill several of the producer's batches.
    texts = [f"{number} {'.' * 4000}" for number in range(300)]
    first = await desk.client.submit("append", {"page": "order", "text": texts[0]})
    many = await desk.client.call_many(append("order", text) for text in texts[1:100])
    tasks = await asyncio.gather(
        *(desk.client.call("append", {"page": "order", "text": text}) for text in texts[100:])
    )
    assert [each.output for each in (await first.result(), *many, *tasks)] == [*range(1, 301)]
    assert desk.pages["order"] == texts


async def test_calls_keep_their_order_whichever_way_each_is_sent(desk):
    ways = [
        desk.client.call,
        partial(desk.client.call, wait=60),
        desk.client.call,
        desk.client.submit,
    ]
    texts = [str(number) for number in range(41)]
    await asyncio.gather(
        *(ways[n % 4]("append", {"page": "ways", "text": text}) for n, text in enumerate(texts))
    )
    assert desk.pages["ways"] == texts


async def test_a_client_that_closes_before_kafka_confirms_says_so(desk):
    client = await desk.fleet.client()
    client._sender._sending._store = lambda *batch: asyncio.Event().wait()
    calling = asyncio.create_task(client.call("append", {"page": "unconfirmed", "text": ""}))
    await asyncio.sleep(0)
    await client.__aexit__()
    with pytest.raises(SendFailed):
        await calling


async def test_call_many_runs_in_parallel_and_answers_in_order(desk):
    results = await desk.client.call_many(
        [
            Call(id="many", tool="hold", arguments={"page": "many"}),
            {"tool": "nothing"},
            {"tool": "release", "arguments": '{"page": "many"}'},
        ]
    )
    assert [result.output for result in results] == ["released", None, "opened"]
    assert await desk.client.call_many([]) == []


async def test_a_call_outlives_the_wait_and_its_client(desk):
    call = {"tool": "hold", "arguments": {"page": "wait"}, "id": "slow"}
    async with Client(kafka=desk.fleet.kafka, namespace=desk.fleet.namespace) as first:
        with pytest.raises(StillPending, match="may still run") as raised:
            await first.call(**call, wait=0.01)
        assert raised.value.id == "slow"
        with pytest.raises(StillPending):
            await first.call_many([{"tool": "echo"}, call], wait=0.01)
        orphan = await first.submit(**call)
    with pytest.raises(StillPending):
        await orphan.result()
    with pytest.raises(RuntimeError, match="not open"):
        await first.call("echo")

    resent = await desk.client.submit(**call)
    with pytest.raises(StillPending):
        await resent.result(wait=0)
    desk.gates["wait"].set()
    assert (await resent.result()).output == "released"
    assert (await desk.client.call(**call)).output == "released"
    assert desk.pages["wait"] == ["held"]


async def test_a_task_that_nothing_holds_still_gets_its_result(desk):
    results, waiting = [], asyncio.Event()

    async def forgotten():
        pending = await desk.client.submit("hold", {"page": "forgotten"})
        waiting.set()
        results.append(await pending.result())

    asyncio.create_task(forgotten())  # noqa: RUF006
    await waiting.wait()
    gc.collect()
    desk.gates["forgotten"].set()
    await until(lambda: results, 20)
    assert results[0].output == "released"


async def test_each_send_of_an_id_gets_its_own_answer(desk):
    same, other = append("ids", "a", id="twice"), append("ids", "b", id="twice")
    elsewhere = other | {"principal": {"tenant": "other"}}
    results = await desk.client.call_many([same, other, same, elsewhere])
    assert [result.output for result in results] == [1, None, 1, 2]
    assert (results[1].status, results[1].error.code) == ("rejected", "id_conflict")


async def test_a_deadline_is_a_time_or_a_span(desk):
    now = datetime.now(UTC)
    then = now + timedelta(hours=1)
    for deadline in (then, then.isoformat(), timedelta(hours=1), 3600, 3600.0):
        result = await desk.client.call("whoami", deadline=deadline)
        seen = datetime.fromisoformat(result.output["deadline"])
        assert then <= seen <= datetime.now(UTC) + timedelta(hours=1)
    for deadline in (now, -1, 0):
        result = await desk.client.call("append", {"page": "late"}, deadline=deadline)
        assert (result.error.code, result.applied) == ("expired", "no")
    assert not desk.pages["late"]


@pytest.mark.parametrize(
    "option",
    [
        {"deadline": datetime(2030, 1, 1)},
        {"deadline": math.inf},
        {"deadline": math.nan},
        {"deadline": True},
        {"id": ""},
        {"id": "x" * 257},
        {"principal": "u-7"},
        {"metadata": {"deep": nested(100)}},
    ],
)
async def test_a_mistake_in_an_option_is_raised_by_name(desk, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        await desk.client.call_many([append("unsent"), append("unsent", **option)])
    assert not desk.pages["unsent"]


async def test_a_misspelled_option_is_not_dropped(desk):
    with pytest.raises(TypeError, match="dedline"):
        await desk.client.call("echo", dedline=5)
    with pytest.raises(TypeError, match="args"):
        await desk.client.call_many([{"tool": "echo", "args": {"value": 1}}])
    with pytest.raises(TypeError, match="tennant"):
        await desk.client.call("echo", principal={"id": "u", "tennant": "t"})


async def test_an_unknown_tool_is_answered_with_a_suggestion(desk):
    result = await desk.client.call("apend", {"page": "typo"})
    assert (result.status, result.error.code) == ("error", "unknown_tool")
    assert "Did you mean append" in result.error.message


async def test_the_client_sends_with_the_workers_key(desk):
    trip = UUID("6f9619ff-8b86-d011-b42d-00c04fc964ff")
    plain = {"trip": str(trip), "at": "2030-01-01T12:00:00Z", "seat": {"row": 7}}
    spellings = [
        plain,
        json.dumps(json.dumps(plain)),
        MappingProxyType(plain),
        plain | {"trip": trip.hex.upper(), "at": "2030-01-01T13:00:00.000+01:00"},
        plain | {"seat": '{"row": "7"}'},
        plain | {"seat": {"row": 7.0}},
        plain | {"note": {7: "a name that only encoding makes text", None: 1}},
        {"trip": trip, "at": datetime(2030, 1, 1, 12, tzinfo=UTC), "seat": Seat(row=7)},
    ]
    calls = [{"tool": "functions.locate", "arguments": each} for each in spellings]
    calls += [append(page) for page in ("a\0b", "😀", "", " ", "[1]", "{page}")]
    results = await desk.client.call_many(call | {"principal": {"tenant": "é"}} for call in calls)
    assert [result.error for result in results] == [None] * len(calls)
    assert len({result.key for result in results[: len(spellings)]}) == 1
    # The worker would forward a call with a wrong key, so only the record itself can tell.
    wanted = {r.id: (r.key.encode(), partition_for(r.key, 12)) for r in results}
    sent = {}
    async with AIOKafkaConsumer(
        f"{desk.fleet.namespace}.desk.calls",
        bootstrap_servers=desk.fleet.kafka,
        auto_offset_reset="earliest",
        fetch_max_wait_ms=50,
    ) as consumer:
        while len(sent) < len(wanted):
            record = await consumer.getone()
            if (id := json.loads(record.value)["id"]) in wanted:
                sent[id] = record.key, record.partition
    assert sent == wanted


async def test_calls_past_the_limits_are_refused_and_their_neighbours_run(desk):
    loop = []
    loop.append(loop)
    refused = [
        ("echo", {"value": "x" * MAX_CALL_BYTES}, "limit"),
        ("echo", {"value": nested(MAX_DEPTH)}, "deep"),
        ("echo", {"value": loop}, "deep"),
        ("echo", MappingProxyType({"value": loop}), "deep"),
        ("append", '{"page": ' + "[" * 100_000, "deep"),
        ("append", {"page": "x" * 2000}, "too long"),
        ("append", {"page": "\ud800"}, "surrogate"),
        ("echo", {"value": object()}, "not JSON"),
        ("echo", {"value": math.nan}, "NaN"),
    ]
    allowed = ["x" * (MAX_CALL_BYTES - 1000), "語" * (MAX_CALL_BYTES // 4), nested(MAX_DEPTH - 1)]
    results = await desk.client.call_many(
        [{"tool": tool, "arguments": arguments} for tool, arguments, _ in refused]
        + [{"tool": "echo", "arguments": {"value": value}} for value in allowed]
    )
    for (*_, words), result in zip(refused, results, strict=False):
        assert (result.error.code, result.attempts) == ("invalid_arguments", 0)
        assert words in result.error.message
    assert [result.error for result in results[len(refused) :]] == [None] * len(allowed)
    assert [result.output for result in results[len(refused) :]] == allowed


async def test_notices_come_even_if_the_callback_fails_or_nobody_waits(desk):
    notices = []

    def hear(notice):
        notices.append(notice)
        raise RuntimeError("a bug in the callback")

    await desk.client.submit("flaky", {"page": "notice"}, id="noticed", on_notice=hear)
    await until(lambda: "retrying" in [notice.kind for notice in notices], 20)
    assert {notice.id for notice in notices} == {"noticed"}
    desk.gates["notice"].set()

    async def never_awaited(notice): ...

    with pytest.raises(TypeError, match="on_notice"):
        await desk.client.call("echo", on_notice=never_awaited)


async def test_a_private_reply_topic_takes_results_and_notices(desk):
    fleet = desk.fleet
    topic = f"{fleet.namespace}.results.mine"
    with pytest.raises(ValueError, match="must begin with"):
        await fleet.client(reply_topic="elsewhere")
    with pytest.raises(ToolrailError, match="does not exist"):
        await fleet.client(reply_topic=topic)
    for name in (topic, f"{fleet.namespace}.notices.mine"):
        await fleet.create_topic(name, 2)
    client = await fleet.client(reply_topic=topic)
    result = await client.call(
        "flaky", {"page": "mine"}, on_notice=lambda _: desk.gates["mine"].set(), wait=30
    )
    (stored,) = await fleet.read("results.mine", 1)
    assert (stored["id"], stored["output"]) == (result.id, "at last")


async def test_the_catalog_follows_a_deploy(desk):
    fleet, client = desk.fleet, desk.client

    def worker(name):
        toolset = Toolset("deployed", partitions=1)
        toolset.add(
            name=name,
            description="Give its name.",
            schema={"type": "object"},
            handler=lambda ctx, arguments: name,
            effect="read",
        )
        return fleet.new_worker(toolset)

    async def offered():
        return [entry.name for entry in await client.tools() if entry.toolset == "deployed"]

    assert (await client.call("old")).error.code == "unknown_tool"
    async with worker("old"):
        assert (await client.call("old")).output == "old"
    async with worker("new"):
        assert (await client.call("new")).output == "new"
        assert await offered() == ["new"]
        assert (await client.call("old")).error.code == "unknown_tool"


async def test_a_catalog_record_that_cant_be_used_is_skipped(desk):
    (entry,) = (each for each in await desk.client.tools() if each.name == "append")
    producer = await desk.fleet.producer()
    records = [b"\xff"] + [
        entry.model_copy(update={"name": "odd"} | fields).model_dump_json().encode()
        for fields in ({"keys": ["{a|upper}"]}, {"partitions": 0})
    ]
    for number, value in enumerate(records):
        await producer.send_and_wait(f"{desk.fleet.namespace}.catalog", value, b"odd@%d" % number)
    names = [each.name for each in await desk.client.tools()]
    assert "append" in names
    assert "odd" not in names


async def test_opening_says_what_is_missing(desk, monkeypatch):
    with pytest.raises(ToolrailError, match="No worker has run in namespace"):
        await desk.fleet.client(namespace=f"{desk.fleet.namespace}-unused")
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    for silent in (False, True):
        with (
            dead_address(silent=silent) as address,
            pytest.raises(ToolrailError, match=f"^Can't reach Kafka at {address}"),
        ):
            await desk.fleet.client(kafka=address)
