import asyncio
import contextlib
import json
from datetime import UTC, datetime

import pytest

from tests.gateway.front import Front, problem
from tests.support.fleet import until
from toolrail.ops.gateway.problems import Problem
from toolrail.ops.gateway.rates import MAX_OPEN_REQUESTS, Rates

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_call_is_answered_or_polled_and_its_id_acts_once(front):
    ann = await front.key("submit", principal="ann", tenant="once")
    call = {"tool": "refund", "arguments": {"order": "once", "card": "4242"}, "metadata": {"n": 1}}
    sent = await ann.post("/v1/calls", json=call, headers={"Idempotency-Key": "c-1"})
    assert (sent.status_code, sent.headers["location"]) == (202, sent.json()["location"])
    result = await ann.result("c-1")
    assert (result["output"], result["metadata"]) == ({"cents": 1, "card": "4242"}, {"n": 1})
    again = await ann.post("/v1/calls", json=call | {"id": "c-1"})
    assert (again.status_code, again.json(), front.till.paid) == (200, result, [("once", 1)])
    other = (await ann.submit("c-1", order="once", cents=2, wait=0)).json()
    assert (other["status"], other["error"]["code"]) == ("rejected", "id_conflict")
    operator = await front.key("operate", tenant="once")
    assert (await operator.result("c-1"))["output"]["card"] == "[redacted]"


async def test_an_id_that_the_ledger_lacks_is_no_failure(front):
    polled = await (await front.key("submit")).get("/v1/calls/till/never?wait=0.05")
    assert (polled.status_code, polled.json()["state"]) == (202, "unknown")
    assert "not admitted yet, or unknown" in polled.json()["detail"]


@pytest.mark.parametrize("id", ["a/story", "100%2F", "é ?#\n\x00", "..", "batch"])
async def test_any_id_can_be_polled_at_its_location(front, id):
    ann = await front.key("submit")
    location = (await ann.submit(id, "echo", wait=0, value=id)).headers["location"]
    assert (await ann.get(f"{location}?wait=60")).json()["output"]["value"] == id
    assert (await ann.get(f"{location}/story")).json()["id"] == id


async def test_the_principal_is_the_tokens_and_reply_is_ignored(front):
    named = {"id": "bob", "roles": ["admin"]}
    call = {"tool": "echo", "principal": named, "reply": {"topic": "x", "partition": "?"}}

    async def principal(http, id, **changes):
        answer = await http.post("/v1/calls?wait=60", json=call | {"id": id} | changes)
        return answer.json()["output"]["principal"] if answer.is_success else problem(answer)

    ann = await front.key("submit", principal="ann", tenant="who")
    backend = await front.key("submit", tenant="who", acts_for_users=True)
    own = {"id": "ann", "tenant": "who", "roles": [], "attributes": {}}
    assert await principal(ann, "1", principal=named | {"tenant": "other"}) == own
    assert await principal(backend, "2") == own | named
    assert await principal(backend, "3", principal={"tenant": "other"}) == (403, "other_tenant")
    assert (await backend.result("2"))["status"] == "ok"
    assert (await ann.get("/v1/calls/till/2")).json()["state"] == "unknown"
    assert [each["id"] for each in (await ann.get("/v1/calls")).json()["items"]] == ["1"]
    assert problem(await ann.get("/v1/calls?principal=bob")) == (403, "other_principal")


async def test_a_batch_keeps_its_order_and_is_refused_whole(front):
    ann = await front.key("submit", tenant="batch")
    calls = [
        {"id": f"b-{n}", "tool": "refund", "arguments": {"order": "batch", "cents": n}}
        for n in range(1, 31)
    ]
    refused = await ann.post("/v1/calls/batch", json={"calls": [calls[-1], {"tool": "refund"}]})
    assert (problem(refused), "calls.1" in refused.text) == ((422, "invalid_request"), True)
    body = {"calls": [*calls, {"id": "x", "tool": "refnd"}]}
    *done, unknown = (await ann.post("/v1/calls/batch?wait=60", json=body)).json()["results"]
    assert [each["output"]["cents"] for each in done] == list(range(1, 31))
    assert [cents for order, cents in front.till.paid if order == "batch"] == list(range(1, 31))
    assert "Did you mean refund" in unknown["error"]["message"]
    seen, query = [], {"limit": 7}
    while query.get("after", True):
        page = (await ann.get("/v1/calls", params=query)).json()
        seen += (each["id"] for each in page["items"])
        query["after"] = page["next"]
    assert sorted(seen) == sorted(call["id"] for call in calls)
    assert problem(await ann.get("/v1/calls?after=x")) == (422, "invalid_request")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'\xef\xbb\xbf\r\n{"id": "1", "tool": "echo", "new": 1}\r\n\r\n', 200, '"ok"'),
        (b'{"id": "1", "tool": "echo", "arguments": "{\\"value\\": 1}"}', 200, '"value":1'),
        (b'{"id": "1", "tool": "echo", "arguments": {"value": NaN}}', 200, "invalid_arguments"),
        (b'{"id": "1", "tool": "echo", "arguments": {"value": "\\ud800"}}', 200, "invalid_arg"),
        (b'{"id": "1", "tool": "echo", "arguments": {"a": 1, "a": 2}}', 422, "arguments.a"),
        (b'{"id": "\\ud800", "tool": "echo"}', 422, "id:"),
        (b'{"id": "1", "tool": "echo", "v": 3}', 422, "v:"),
        (b'{"tool": "echo"}', 422, "id: Field required"),
        (b"[]", 422, "not a JSON object"),
        (b'{"id": "1", ', 400, "not UTF-8 JSON"),
        ('{"id": "é"}'.encode("latin-1"), 400, "not UTF-8 JSON"),
        pytest.param(b"[" * 100_000, 400, "too deeply", id="deep"),
    ],
)
async def test_a_body_as_it_is_really_written(front, body, status, words):
    ann = await front.key("submit", tenant=str(hash(body)))
    answer = await ann.post("/v1/calls?wait=60", content=body)
    assert (answer.status_code, words in answer.text) == (status, True), answer.text


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 999999999\r\n\r\n{", b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n"],
)
async def test_a_large_body_is_refused_before_its_end(front, rest):
    ann = await front.key("submit")
    reader, writer = await asyncio.open_connection(ann.base_url.host, ann.base_url.port)
    head = f"POST /v1/calls HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ann.token}\r\n"
    writer.write(head.encode() + rest + b" " * (600_000 if b"chunked" in rest else 0))
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_key_past_its_rate_is_told_when_to_come_back(front):
    slow, other = await front.key("submit", rate="2/h"), await front.key("submit")
    *allowed, refused = [await slow.get("/v1/tools") for _ in range(3)]
    assert [each.status_code for each in allowed] == [200, 200]
    assert (problem(refused), refused.headers["retry-after"]) == ((429, "rate_limited"), "1800")
    assert (await other.get("/v1/tools")).status_code == 200


async def test_tools_come_in_each_dialect(front):
    ann = await front.key("submit")

    async def tools(query=""):
        return (await ann.get(f"/v1/tools?{query}")).json()["tools"]

    assert [tool["name"] for tool in await tools()] == ["echo", "hold", "refund"]
    assert [
        tool["function"]["name"] for tool in await tools("dialect=openai-chat&tag=harmless")
    ] == ["echo"]
    assert (await tools("dialect=openai&strict=true"))[1]["strict"] is True
    assert "input_schema" in (await tools("dialect=anthropic"))[0]


async def events(lines):
    async for line in lines:
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


async def test_another_gateway_streams_a_calls_notices_and_its_result(front):
    second = await Front(front.fleet).open()
    ann = await front.key("submit", "approve", principal="ann", tenant="sse")
    elsewhere, stranger = second.holding(ann.token), await front.key("submit", tenant="strange")
    async with elsewhere.stream("GET", "/v1/calls/till/h/events") as response:
        lines = response.aiter_lines()
        assert await anext(lines) == ": following"
        await stranger.submit("h", "hold", order="strange", wait=0)
        await ann.submit("h", "hold", order="sse", wait=0)
        heard = events(lines)
        first = await anext(heard)
        assert (first["kind"], first["tenant"], first["reply"]) == ("retrying", "sse", None)
        front.till.gates["sse"].set()
        *notices, result = [event async for event in heard]
    assert (result["output"], {each["tenant"] for each in notices} - {"sse"}) == ("released", set())

    await ann.submit("big", order="sse", cents=6000, wait=0)
    await ann.reach("big", "awaiting")
    waiting = asyncio.create_task(elsewhere.submit("big", order="sse", cents=6000))
    async with elsewhere.stream("GET", "/v1/calls/till/big/events") as response:
        heard = events(response.aiter_lines())
        assert (await anext(heard))["preview"] == "Refund 6000 cents of sse."
        await front.fleet.holds("EXISTS (SELECT FROM {schema}.resends WHERE due_at IS NULL)")
        assert await second.process.stop() == 0
        assert [event async for event in heard] == []
    assert (await waiting).status_code == 202


async def test_a_callers_story_has_no_traceback_and_no_strangers_call(front):
    ann, operator = await front.key("submit", tenant="a"), await front.key("operate", tenant="a")
    stranger, fleet = await front.key("submit", tenant="b"), await front.key("operate")
    await ann.submit("crash", order="crash", cents=-1)
    await stranger.submit("secret-id", "hold", order="shared", wait=0)
    await stranger.reach("secret-id", "running")
    await ann.submit("behind", order="shared", wait=0)
    await ann.reach("behind", "waiting")

    async def told(words, id):
        stories = [await http.get(f"/v1/calls/till/{id}/story") for http in (ann, operator, fleet)]
        return [words in story.raise_for_status().text for story in stories]

    assert await told("for the operator only", "crash") == [False, True, True]
    assert await told("secret-id", "behind") == [False, False, True]
    cancelled = await operator.post("/v1/calls/till/behind/cancel")
    assert cancelled.json() == {"outcome": "cancelled"}
    assert (await ann.result("behind"))["error"]["code"] == "cancelled"


async def test_approvals(front):
    ann = await front.key("submit", "approve", principal="ann", tenant="ap")
    bob = await front.key("approve", principal="bob", tenant="ap")
    for id in ("yes", "no"):
        await ann.submit(id, order=id, cents=60_000, wait=0)
        await ann.reach(id, "awaiting")
    page = (await bob.get("/v1/approvals?limit=1")).json()
    rest = (await bob.get("/v1/approvals", params={"after": page["next"]})).json()
    assert [each["id"] for each in page["items"] + rest["items"]] == ["yes", "no"]
    disguised = await ann.post("/v1/approvals/till/yes/approve", json={"by": "bob"})
    assert problem(disguised) == (403, "own_call")
    await bob.post("/v1/approvals/till/yes/approve")
    await bob.post("/v1/approvals/till/no/deny", content='{"reason": "Too much."}')
    assert (await ann.result("yes"))["status"] == "ok"
    assert "Too much." in (await ann.result("no"))["error"]["message"]
    assert problem(await bob.post("/v1/approvals/till/no/approve")) == (404, "not_found")


async def test_dead_letters(front):
    ann = await front.key("submit", "operate", principal="ann", tenant="dl")
    front.till.down.add("dl")
    between = None  # the first letter and the others
    for cents, id in enumerate(("bulk", "edit", "discard"), 1):
        await ann.submit(id, order="dl", cents=cents, card="4242")
        between = between or datetime.now(UTC).isoformat()
    await ann.submit("doubt", order="doubt", cents=-1)
    front.till.down.clear()
    causes = (await ann.get("/v1/dead-letters/summary")).json()["items"]
    assert [(c["code"], c["count"]) for c in causes] == [
        ("retries_exhausted", 3),
        ("outcome_unknown", 1),
    ]
    page = (await ann.get("/v1/dead-letters?limit=3")).json()
    rest = (await ann.get("/v1/dead-letters", params={"after": page["next"]})).json()
    assert ([each["id"] for each in rest["items"]], rest["next"]) == (["doubt"], None)

    async def post(path, **body):
        answer = await ann.post(f"/v1/dead-letters/{path}", json=body)
        return answer.json() if answer.is_success else problem(answer)[0]

    assert (await post("replay", tol="x"), await post("replay?tool=x")) == (422, 422)
    shown = (await ann.get("/v1/dead-letters/till/edit")).json()["arguments"]
    masked = shown | {"order": shown["card"]}  # a mask where nothing was hidden
    assert await post("till/edit/replay", arguments=masked) == 409
    assert await post("till/doubt/replay") == 409
    await post("till/discard/discard")
    assert (await post("replay", dry_run=True))["skipped_unknown"] == 1
    assert (await post("replay", until=between))["replayed"] == 1
    await post("till/edit/replay", arguments={"order": "dl", "cents": 20})
    await post("till/doubt/resolve", applied=True, output="found")
    results = [await ann.result(id) for id in ("bulk", "edit", "discard", "doubt")]
    assert [each["status"] for each in results] == ["ok", "ok", "dead", "ok"]
    assert sorted(cents for order, cents in front.till.paid if order == "dl") == [1, 20]


async def test_the_fleets_operator_pauses_and_sees_it(front):
    fleet = await front.key("operate")
    assert (await fleet.post("/v1/fleet/pause", json={"tool": "echo"})).status_code == 204
    status = (await fleet.get("/v1/fleet")).json()
    assert ([each["tool"] for each in status["pauses"]], status["limits"][0]["tools"]) == (
        ["echo"],
        ["refund"],
    )
    assert (await fleet.post("/v1/fleet/resume", json={"tool": "echo"})).json()[
        "still_paused"
    ] == []
    assert problem(await fleet.post("/v1/fleet/pause", json={"tool": "x"})) == (404, "not_found")
    fewer = await fleet.post("/v1/fleet/till/repartition", json={"partitions": 1})
    assert problem(fewer) == (409, "refused")


async def test_stats_count_a_tenants_calls_and_show_no_secret(front):
    ann = await front.key("submit", "approve", "operate", tenant="st")
    for run in ("r1", "r2"):
        await ann.submit(f"{run}-1", "echo", run_id=run)
        await ann.submit(f"{run}-2", order="st", cents=7, card="4242", run_id=run)
    await ann.submit("zero", order="st", cents=0)
    await ann.submit("typo", order="st", crad="4242")
    await ann.submit("big", order="st", cents=6000, wait=0)
    await ann.reach("big", "awaiting")
    await ann.post("/v1/approvals/till/big/approve")
    await ann.result("big")
    answer = await ann.get("/v1/stats")
    refund, echo = answer.json()["items"]
    assert (refund["calls"], refund["success_rate"], refund["stepped_in"]) == (5, 0.6, 1)
    assert [each["value"] for each in refund["errors"]] == [
        "invalid_arguments",
        "nothing_to_refund",
    ]
    cents, order = refund["arguments"]
    assert (cents["least"], cents["most"], cents["common"][0]["count"]) == (0, 6000, 2)
    assert (order["distinct"], '4242\\"' in answer.text) == (1, False)
    assert echo["sequences"] == [{"tools": ["echo", "refund"], "count": 2}]
    steps = (await ann.get("/v1/activity")).json()["items"]
    assert (len(steps), steps[-1]["calls"], steps[-1]["failed"]) == (60, 7, 2)
    ran = await front.fleet.cli("stats", "--tenant", "st", "--tool", "refund")
    assert all(words in ran.out for words in ("60%", "7 (2)", "approved (1)")), ran


async def test_metrics_name_routes_and_no_ids(front):
    ann = await front.key("submit")
    await ann.get("/v1/calls/till/some-id")
    await ann.get("/v1/some-id")
    assert problem(await front.anyone.get("/metrics")) == (401, "no_token")
    for other in (ann, await front.key("operate", tenant="acme")):
        assert problem(await other.get("/metrics")) == (403, "missing_role")
    text = (await (await front.key("operate")).get("/metrics")).text
    assert 'route="/v1/calls/{toolset}/{id}",status="202"' in text
    assert ('toolrail_backlog_calls{toolset="till"}' in text, "some-id" in text) == (True, False)


async def test_a_repeated_request_risks_a_doubtful_write_once(front):
    ann, path = await front.key("submit", "operate", tenant="risk"), "/v1/dead-letters"
    await ann.submit("doubt", order="risk", cents=-1)
    for route in ("replay", "till/doubt/replay"):
        assert (
            await ann.post(f"{path}/{route}", json={"include_unknown": True})
        ).status_code == 422
    for status in (200, 409):
        body = {"include_unknown": True, "revision": 0}
        assert (await ann.post(f"{path}/till/doubt/replay", json=body)).status_code == status
        assert (await ann.result("doubt"))["attempts"] == 2
    since = {"since": datetime.now(UTC).isoformat()}
    await ann.post(f"{path}/till/doubt/discard")
    assert (await ann.get("/v1/stats", params=since)).json()["items"] == []  # no new failure


async def test_a_paced_replay_stops_when_its_client_leaves(front):
    ann = await front.key("submit", "operate", tenant="paced")
    front.till.down.add("paced")
    for cents in (1, 2):
        await ann.submit(f"p-{cents}", order="paced", cents=cents)
    front.till.down.clear()
    replaying = asyncio.create_task(ann.post("/v1/dead-letters/replay", json={"rate": 0.001}))
    await until(lambda: ("paced", 1) in front.till.paid)
    replaying.cancel()
    fleet = await front.key("operate")

    async def stopped():
        return 'replay",status="503"' in (await fleet.get("/metrics")).text

    await until(stopped)
    assert (await ann.result("p-2"))["status"] == "dead"


async def test_no_other_calls_result_passes_for_the_callers(front):
    await (await front.key("submit", tenant="first")).submit("same", "echo")
    both = await front.key("submit", "operate")
    assert (await both.get("/v1/calls/till/same")).json()["state"] == "unknown"
    assert (await both.get("/v1/calls/till/same?tenant=first")).json()["status"] == "ok"
    calls = [{"id": "same", "tool": "refund", "arguments": {"order": order}} for order in "xy"]
    assert problem(await both.post("/v1/calls/batch", json={"calls": calls}))[0] == 422


@pytest.mark.parametrize(
    "time", ["9999-12-31T23:59:59Z", "0001-01-01T00:00:00+14:00", "2030-01-01"]
)
async def test_a_time_that_cannot_be_used_is_named(front, time):
    answer = await (await front.key("operate")).get("/v1/activity", params={"since": time})
    assert (problem(answer)[0], "since" in answer.text) == (422, True)


async def test_a_resend_gets_its_result_after_the_tool_is_withdrawn(front):
    ann, fleet = await front.key("submit", tenant="gone"), front.fleet
    front.till.gates["gone"].set()
    first = (await ann.submit("h", "hold", order="gone")).json()
    await (await fleet.producer()).send_and_wait(f"{fleet.namespace}.catalog", None, b"hold@1")
    assert '"hold"' not in (await ann.get("/v1/tools")).text
    assert (await ann.submit("h", "hold", order="gone")).json() == first


async def test_a_token_has_only_so_many_requests_open():
    rates = Rates()
    with contextlib.ExitStack() as held:
        for _ in range(MAX_OPEN_REQUESTS):
            held.enter_context(rates.open("ann"))
        with pytest.raises(Problem, match="429"):
            held.enter_context(rates.open("ann"))
        held.enter_context(rates.open("bob"))
    with rates.open("ann"):
        pass


@pytest.mark.parametrize("field", [{"receipt": True}, {"model_turn": "t-1"}])
async def test_a_receipt_or_a_models_turn_is_refused(front, field):
    ann = await front.key("submit")
    answer = await ann.post("/v1/calls?wait=60", json={"id": "r", "tool": "echo", **field})
    assert problem(answer) == (422, "invalid_request")


@pytest.mark.parametrize("route", ["replay", "till/old/replay"])
async def test_an_overtaken_letter_is_replayed_only_when_asked(front, route):
    ann, path = await front.key("submit", "operate", tenant=route), "/v1/dead-letters"
    front.till.down.add(route)
    await ann.submit("old", order=route, cents=1)
    front.till.down.clear()
    await ann.submit("new", order=route, cents=2)
    assert (await ann.get(f"{path}/till/old")).json()["overtaken"]
    assert (await ann.post(f"{path}/replay", json={})).json()["skipped_overtaken"] == 1
    assert problem(await ann.post(f"{path}/till/old/replay")) == (409, "refused")
    await ann.post(f"{path}/{route}", json={"include_overtaken": True})
    assert (await ann.result("old"))["status"] == "ok"
