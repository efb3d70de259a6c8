"""Events become calls that act once, and handlers get each key's results in order."""

import contextlib
import json
import logging
from datetime import UTC, datetime

import pytest
from faststream import AsyncAPI, Depends
from faststream.kafka import KafkaMessage, TestKafkaBroker
from pydantic import BaseModel

from tests.support.fleet import until
from toolrail.producers import ToolrailError
from toolrail.producers.faststream import Broker, ToolResult, handling
from toolrail.tools import Context, RetryPolicy, ToolError, Toolset, TryAgain


class Returned(BaseModel):
    order: str
    cents: int


class Refund(BaseModel):
    cents: int


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(handling, "PAUSE_SECONDS", 0.05)


def shop(paid):
    toolset = Toolset("shop", partitions=4)

    @toolset.write(key="order:{order}", retry=RetryPolicy(attempts=1))
    async def refund(ctx: Context, order: str, cents: int) -> Refund:
        if cents < 0:
            raise ToolError("no", "No.") if cents < -1 or ctx.attempt > 1 else TryAgain()
        paid.append(cents)
        return Refund(cents=cents)

    toolset.read(name="look", key=None)(lambda: None)
    return toolset


def refunder(broker, topic="returns", group="refunder", **options):
    @broker.calls(topic, group_id=group, **options)
    async def on_return(event: Returned):
        return {"tool": "refund", "arguments": event.model_dump()} if event.cents else None

    return broker


@contextlib.asynccontextmanager
async def running(broker):
    try:
        await broker.start()
        yield broker
    finally:
        await broker.stop()


def event(cents, **more):
    return json.dumps({"order": "A", "cents": cents} | more).encode()


async def test_each_event_pays_once_and_none_is_lost(fleet, caplog):
    await fleet.create_topic(topic := f"{fleet.namespace}.returns")
    producer, paid = await fleet.producer(), []
    await producer.send_and_wait(topic, event(1, event_id="e"), headers=[("odd", b"\xff")])
    unreadable = [b'"\\u00e9"', b'{"order": "A", "cents": "card 4111"}', event(9, event_id=1.5)]
    again, conflict = event(1, event_id="e"), event(7, event_id="e")
    for value in *unreadable, again, conflict, event(0), b"\xef\xbb\xbf" + event(2), event(2):
        await producer.send_and_wait(topic, value)

    def broker(group):
        logger = logging.getLogger("app")
        made = Broker(fleet.kafka, namespace=fleet.namespace, logger=logger)
        return running(refunder(made, topic, group=f"{fleet.namespace}.{group}"))

    async with broker("first"):
        await until(lambda: "No worker has run" in caplog.text)  # it stops with the event in hand
    await fleet.serve(shop(paid))
    async with broker("first"):
        await until(lambda: len(paid) == 3 and "was rejected" in caplog.text)
    await producer.send_and_wait(topic, event(3))
    async with broker("second"):  # which reads every event again
        await until(lambda: 3 in paid)
    assert paid == [1, 2, 2, 3]
    assert await fleet.dump("set-aside") == list(map(json.loads, unreadable)) * 2
    assert "cents: Input should be a valid integer" in caplog.text
    assert "4111" not in caplog.text


async def test_a_follower_gets_typed_results_in_order_whoever_sent_them(fleet):
    await fleet.serve(shop([]))
    client, got, dead, failures = await fleet.client(), [], [], {5: ValueError(), "dependency": 1}
    await client.call("refund", {"order": "A", "cents": 1})
    assert not await fleet.sql("SELECT FROM {schema}.feed UNION ALL SELECT FROM {schema}.followed")
    broker = Broker(fleet.kafka, namespace=fleet.namespace)

    def flaky():
        Refund.model_validate({} if failures.pop("dependency", None) else {"cents": 1})

    @broker.results("refund", toolset="shop", group_id=fleet.namespace)
    async def on_refund(result: ToolResult[Refund], message: KafkaMessage, _=Depends(flaky)):  # noqa: B008
        if failure := failures.pop(len(got), None):
            raise failure
        if len(got) == 9 and not failures.setdefault("nacked", False):
            failures["nacked"] = True
            return await message.nack()
        got.append((result.key, result.output.cents if result.output else result.status))
        assert result.principal.roles == ["clerk"]

    @broker.dead_letters(toolset="shop", group_id=fleet.namespace)
    async def on_dead(letter: ToolResult):
        dead.append(letter.id)

    who = {"principal": {"id": "u", "roles": ["clerk"]}}
    async with running(broker):
        clients = [client, await fleet.client()]
        for n in range(60):
            await clients[n % 2].submit("refund", {"order": "ABC"[n % 3], "cents": n}, **who)
            await client.submit("look")
        for id in "discarded", "replayed":
            await client.call("refund", {"order": id, "cents": -1}, id=id, **who)
        admin = await fleet.admin()
        await admin.discard("discarded")
        await admin.replay()
        await until(
            lambda: ("order:replayed", "error") in got and len(got) == 63 and len(dead) == 2
        )
    for n, order in enumerate("ABC"):
        assert [cents for key, cents in got if key == f"order:{order}"] == list(range(n, 60, 3))
    assert [status for key, status in got if key == "order:replayed"] == ["dead", "error"]


async def test_results_that_a_worker_sends_twice_are_handled_once_through_a_restart(fleet):
    broker, got = Broker(fleet.kafka, namespace=fleet.namespace), []

    @broker.results(toolset="shop", group_id=fleet.namespace)
    async def on_refund(result: ToolResult):
        got.append(result.output["cents"])

    proxy = await fleet.proxy()
    async with running(broker):  # before the first worker
        await fleet.serve(shop([]), postgres=proxy.url)
        sprung, client = proxy.trap(b".feed WHERE number", action="hold"), await fleet.client()
        await client.call("refund", {"order": "A", "cents": 1})
        await sprung.wait()
        await until(lambda: got)
    proxy.cut()
    proxy.resume()
    await client.call("refund", {"order": "A", "cents": 2})
    async with running(broker):
        await until(lambda: 2 in got)
    assert got == [1, 2]


async def test_a_tool_of_another_toolset_is_named_at_the_start(fleet):
    await fleet.serve(shop([]))
    await fleet.create_topic(f"{fleet.namespace}.shoop.feed")
    await (await fleet.producer()).send_and_wait(f"{fleet.namespace}.shoop.feed", b"")
    broker = Broker(fleet.kafka, namespace=fleet.namespace)
    broker.results("refund", toolset="shoop", group_id="g")(lambda result: None)
    with pytest.raises(ToolrailError, match="refund is a tool of 'shop'"):
        async with running(broker):
            pass


async def test_it_works_with_the_test_broker_and_is_in_the_asyncapi_page(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_HOME", str(tmp_path))
    broker, got = refunder(Broker(), event_id="number"), []

    @broker.results("refund", toolset="shop", group_id="mailer")
    async def on_refund(result: ToolResult[Refund]):
        got.append(result.output)

    fields = {"id": "c", "toolset": "shop", "status": "ok", "finished_at": datetime.now(UTC)}
    async with TestKafkaBroker(broker):
        await broker.publish({"number": 7, "order": "A", "cents": 5}, "returns")
        await broker.publish({"order": "A", "cents": 5}, "returns")
        ((call,), _), _ = (
            broker.sent_calls.mock.call_args,
            broker.set_aside.mock.assert_called_once(),
        )
        for tool in "look", "refund":
            result = ToolResult(**fields, tool=tool, output={"cents": 5})
            await broker.publish(result, "toolrail.shop.feed")
    assert (call["id"], got) == ("on_return:returns:7:refund:1", [Refund(cents=5)])
    page = json.dumps(AsyncAPI(broker).to_specification().to_jsonable())
    assert all(each in page for each in ("Returned", "Refund", "TOOLSET.calls", "shop.feed"))


async def test_what_would_lose_records_or_their_order_is_refused():
    broker = Broker("127.0.0.1:1")
    broker.publisher("out")(broker.results(toolset="shop", group_id="g")(lambda result: None))
    with pytest.raises(ToolrailError, match="decorated with a publisher"):
        await broker.start()
    with pytest.raises(ValueError, match="not security="):
        Broker("127.0.0.1:1", security=object())
    with pytest.raises(ValueError, match="its own group_id"):
        refunder(refunder(Broker("127.0.0.1:1")))
    with pytest.raises(ValueError, match="break the order"):
        refunder(Broker("127.0.0.1:1"), max_workers=2)
