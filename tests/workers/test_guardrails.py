"""The cache, dedupe, fallbacks, versions and sensitive fields."""

import base64
import json
import logging

import pytest
from pydantic import BaseModel, SecretStr

from tests.support.fleet import until
from toolrail.tools import Context, Limit, RetryPolicy, ToolError, Toolset, TryAgain

ONCE = RetryPolicy(attempts=1)


async def test_a_cache_keeps_promise_one_and_principals_apart(fleet, tools):
    reads, allowed = [], {"ann", "bob"}

    def authorize(principal, arguments, ctx):
        return principal.id in allowed

    async def get(key: str, verbose: bool = False):
        reads.append(key)
        return len(reads)

    tools.read(key="{key}", cache=3600, authorize=authorize)(get)
    tools.read(name="brief", key="{key}", cache=1e-6)(get)
    tools.read(name="dear", key="{key}", cache=3600, limits=[Limit("l", rate="1/day")])(get)

    @tools.write(key="{key}")
    async def put(key: str): ...

    await fleet.serve(tools)
    client = await fleet.client()

    async def call(tool="get", principal=None, **arguments):
        principal = {"id": "ann"} | (principal or {})
        return await client.call(tool, {"key": "k"} | arguments, principal=principal)

    first, again = await call(), await call(verbose=False)
    assert (first.cached, again.cached, again.output, again.attempts) == (False, True, 1, 0)
    for other in ({"id": "bob"}, {"tenant": "t"}, {"roles": ["admin"]}):
        assert not (await call(principal=other)).cached
    await call()
    await call("put", key="other")
    assert (await call()).cached
    await call("put")
    assert [(await call()).cached for _ in range(2)] == [False, True]
    await fleet.sql("UPDATE {schema}.partitions SET epoch = 1, worker = 7")
    await fleet.shared_by(1)
    assert [(await call()).cached for _ in range(2)] == [False, True]
    allowed.clear()
    assert (await call()).error.code == "forbidden"
    assert [(await call("brief")).cached for _ in range(2)] == [False, False]
    assert [(await call("dear")).cached for _ in range(3)] == [False, True, True]


async def test_one_logical_action_runs_once_within_its_window(fleet, tools):
    ran, allowed = [], [True]

    @tools.write(key="k", dedupe=3600, authorize=lambda *_: allowed[0], retry=ONCE)
    async def pay(ctx: Context, cents: int, card: SecretStr = "1111"):
        ran.append(ctx.call_id)
        if cents < 0:
            raise ToolError("negative", "No.")
        if cents == 0 and ran.count(ctx.call_id) == 1 and "after" not in ctx.call_id:
            raise OSError
        return len(ran)

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()

    async def call(id, principal="ann", **arguments):
        return await client.call("pay", arguments, id=id, principal={"id": principal})

    await call("first", cents=5)
    twin = await call("twin", cents="5")
    assert (twin.id, twin.duplicate_of, twin.output, twin.applied) == ("twin", "first", 1, "yes")
    others = [await call("bob's", "bob", cents=5), await call("card", cents=5, card="2222")]
    others += [await call(id, cents=-1) for id in ("refused", "refused again")]
    assert {each.duplicate_of for each in others} == {None}
    await call("doubtful", cents=0)
    twin = await call("doubtful twin", cents=0)
    assert (twin.duplicate_of, twin.status, twin.applied) == ("doubtful", "dead", "unknown")
    await admin.resolve("doubtful", applied=False)
    assert (await call("after", cents=0)).duplicate_of is None
    allowed[0] = False
    assert (await call("barred", cents=5)).error.code == "forbidden"
    allowed[0] = True
    await fleet.sql("UPDATE {schema}.finished SET finished_at = '2000-01-01' WHERE id = 'first'")
    assert (await call("much later", cents=5)).duplicate_of is None
    assert "twin" not in " ".join(ran)


async def test_a_fallback_is_suggested_only_when_nothing_can_have_applied(fleet, tools):
    @tools.write(key=None, effect="idempotent", fallback="send_sms", retry=ONCE)
    async def send_mail(how: str):
        raise {"busy": TryAgain(), "raise": OSError(), "refuse": ToolError("bad", "No.")}[how]

    with pytest.raises(Exception, match="'send_sms', which is no tool"):
        await fleet.serve(tools)

    @tools.write(key=None)
    async def send_sms(): ...

    await fleet.serve(tools)
    client = await fleet.client()
    errors = [
        (await client.call("send_mail", {"how": how})).error for how in ("busy", "raise", "refuse")
    ]
    assert ["send_sms" in error.message for error in errors] == [True, False, False]
    assert errors[0].details == {"fallback": "send_sms"}


async def test_a_toolset_can_require_a_principal(fleet):
    tools = Toolset("kit", require_principal=True)

    @tools.read
    async def ping(): ...

    await fleet.serve(tools)
    client = await fleet.client()
    results = [await client.call("ping", principal=p) for p in (None, {"tenant": "t"}, {"id": "u"})]
    assert [result.error and result.error.code for result in results] == [*["forbidden"] * 2, None]


def versions(*numbers):
    tools = Toolset("kit", partitions=1)

    async def one(order_id: str):
        return 1

    async def two(order: str):
        return 2

    if 1 in numbers:
        tools.write(name="pay", key="order:{order_id}")(one)
    if 2 in numbers:
        tools.write(name="pay", version=2, key="order:{order}", effect="idempotent")(two)
    return tools


async def test_versions_run_side_by_side_and_a_call_is_pinned_at_admission(fleet):
    both = await fleet.serve(versions(1, 2))
    client, admin = await fleet.client(), await fleet.admin()
    lowest = await client.call("pay", {"order_id": "A"})
    named = await client.call("pay", {"order": "A"}, tool_version=2)
    assert (lowest.output, named.output, lowest.key) == (1, 2, named.key)
    await admin.pause("pay")
    pinned = await client.submit("pay", {"order_id": "A"})
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call WHERE state = 'waiting')")
    await both.__aexit__(None, None, None)
    await fleet.serve(versions(2), deploy_wait_seconds=0.1)
    await admin.resume("pay")
    assert "version 1" in (await pinned.result()).error.message

    async def retired():
        return [entry.version for entry in await client.tools()] == [2]

    await until(retired)
    assert (await client.call("pay", {"order": "A"})).output == 2


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"version": 2, "key": "o:{order_id}"}, "share a key"),
        ({"version": 0}, "version must be"),
        ({"cache": 5}, "only a read"),
        ({"dedupe": 5, "key": None}, "write with a key"),
        ({"idempotency_window": 5}, "idempotent"),
        ({"autonomy": "ask"}, "autonomy is auto"),
        ({"on_dead": "stop"}, "on_dead is"),
        ({"sensitive": ["card"]}, "no argument"),
        ({"sensitive": ["order_id"]}, "keys are logged"),
        ({"sensitive": "order_id"}, "must be a list"),
    ],
)
def test_a_mistake_in_a_guardrail_fails_at_once(options, problem):
    async def pay(order_id: str): ...

    with pytest.raises(ValueError, match=problem):
        versions(1).write(**{"key": "order:{order_id}"} | options)(pay)


class Card(BaseModel):
    number: str
    cvc: int


async def test_sensitive_fields_reach_only_the_tool(fleet, tools, caplog):
    caplog.set_level(logging.DEBUG, "toolrail")
    number, pin = "4242 4242 4242 4242", "s3cr\u00e9t\n" + "long" * 30

    @tools.write(
        key="{how}",
        sensitive=["number", "cvc"],
        retry=RetryPolicy(attempts=2, base=0),
        autonomy=lambda _, arguments, ctx: "confirm" if arguments["how"] == "ask" else "inform",
    )
    async def pay(how: str, cards: list[Card], pin: SecretStr):
        told = f"{cards!r} with {pin.get_secret_value()!r}"
        if how == "refuse":
            raise ToolError("declined", told, details={"sent": cards[0].number, "code": 737})
        raise TryAgain(told) if how == "busy" else ValueError(told)

    await fleet.serve(tools)
    sound = {"cards": [{"number": number, "cvc": 737}], "pin": pin}
    sent = [sound | {"how": how} for how in ("ask", "refuse", "busy", "raise")]
    sent += [{"how": "x", "cards": pin, "nmbr": number}, f'{{"pin": "{number}', {"cards": number}]
    for id, arguments in enumerate(sent):
        await fleet.send("kit", {"id": str(id), "tool": "pay", "arguments": arguments})
    await fleet.send("kit", {"id": "v", "v": 3, "tool": "pay", "arguments": sent[0]})
    await fleet.send("kit", f'{{"arguments": {{"number": "{number}"'.encode())
    results, letters = await fleet.results(7), await fleet.read("dead-letters", 4)
    notices = await fleet.read("notices", 6, where=lambda notice: notice["kind"] != "started")
    admin = await fleet.admin()
    late = results["3"] | {"status": "ok", "error": None, "output": {"charged": number}}
    await fleet.sql(
        """INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail)
        SELECT call_hash, 0, 1, 'late_result', $1 FROM {schema}.every_call WHERE id = '3'""",
        json.dumps(late).encode(),
    )
    views = [await admin.dead_letter(letter["id"]) for letter in letters]
    views += [each async for each in admin.approvals()] + await admin.dead_letter_summary()
    records = [base64.b64decode(letter.pop("record_base64")) for letter in letters]
    seen = repr([results, letters, records, notices, views, caplog.text])
    assert "[redacted]" in results["1"]["error"]["message"]
    assert '"how": "busy"' in seen
    for secret in ("4242 42", "s3cr", "longlong", "cvc=737", "': 737", '": 737'):
        assert secret not in seen, seen[max(0, seen.index(secret) - 200) : seen.index(secret) + 50]
