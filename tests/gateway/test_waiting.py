"""Completions, cancels, delays, priorities and schedules, over HTTP."""

import pytest

from tests.gateway.front import Front, problem
from tests.support.payments import Payments


@pytest.fixture
async def pay(fleet):
    pay = Payments(fleet)
    pay.toolset.schedule("yearly", tool="look", arguments={"order": "A"}, cron="0 0 29 2 *")
    await pay.open()
    pay.front = await Front(fleet).open()
    return pay


def call(id, **fields):
    return {"id": id, "tool": "charge", "arguments": {"order": id}, **fields}


async def test_the_token_and_the_right_to_send_complete_a_call(pay):
    ann = await pay.front.key("submit", principal="ann", tenant="acme")
    hook, viewer = await pay.front.key("submit"), await pay.front.key("operate")
    pay.steps["c"] += ["defer"]
    sent = await ann.post("/v1/calls", json=call("c", metadata={"private": 1}))
    await pay.reach("c", "deferred")
    assert (await ann.get(sent.headers["location"])).json()["state"] == "deferred"
    token = pay.tokens["c"]
    assert token not in (await viewer.get("/v1/calls/kit/c/story")).text
    for http, body, expected in (
        (viewer, {"token": token}, (403, "missing_role")),
        (hook, {"token": token[:-1] + "01"[token[-1] == "0"]}, (403, "bad_completion_token")),
        (hook, {"token": token, "eror": {"code": "x"}}, (422, "invalid_request")),
        (hook, {"token": token, "output": 1, "error": {"code": "x"}}, (422, "invalid_request")),
    ):
        assert problem(await http.post("/v1/completions", json=body)) == expected
    inline = call("x", complete={"token": token})
    assert problem(await hook.post("/v1/calls", json=inline)) == (422, "invalid_request")
    assert await pay.waits("c") == ["deferred"]

    assert (await hook.post("/v1/completions", json={"token": token, "output": 7})).is_success
    result = (await hook.post("/v1/completions?wait=60", json={"token": token})).json()
    assert (result["output"], result["applied"], result["metadata"]) == (7, "yes", {})


async def test_a_sender_delays_and_cancels_its_own_calls_and_an_operator_many(pay):
    ann, bob = [
        await pay.front.key("submit", principal=who, tenant="acme") for who in ("ann", "bob")
    ]
    later = {"not_before": "2999-01-01T00:00:00Z"}
    assert problem(await ann.post("/v1/calls", json=call("c", delay=60))) == (
        422,
        "invalid_request",
    )
    for id in "abc":
        await ann.post("/v1/calls", json=call(id, **later))
    await bob.post("/v1/calls", json=call("b", cancel=True))
    assert (await ann.post("/v1/calls?wait=60", json=call("a", cancel=True))).status_code == 202
    assert (await ann.get("/v1/calls/kit/a?wait=60")).json()["error"]["code"] == "cancelled"
    for id in "bc":
        await pay.reach(id, "delayed")
    own, other = [await pay.front.key("operate", tenant=name) for name in ("acme", "bolt")]
    assert problem(await own.post("/v1/calls/cancel", json={})) == (422, "invalid_request")
    for http, count in (other, 0), (own, 2):
        report = await http.post("/v1/calls/cancel", json={"state": "delayed"})
        assert report.json() == {"cancelled": count, "requested": 0}


async def test_a_key_caps_the_priority(pay):
    capped = await pay.front.key("submit", max_priority="low")
    too_high = await capped.post("/v1/calls", json=call("x", priority="normal"))
    assert problem(too_high) == (403, "priority_too_high")
    await capped.post("/v1/calls?wait=60", json=call("low"))
    await (await pay.front.key("submit")).post(
        "/v1/calls?wait=60", json=call("high", priority="high")
    )
    assert [(await pay.admin.story(id)).priority for id in pay.ran] == ["low", "high"]


async def test_the_fleets_operator_sees_and_pauses_schedules(pay):
    operator, tenants = (
        await pay.front.key("operate"),
        await pay.front.key("operate", tenant="acme"),
    )
    assert problem(await tenants.post("/v1/schedules/kit/yearly/pause")) == (403, "missing_role")
    for step, paused in ("pause", True), ("resume", False):
        assert (await operator.post(f"/v1/schedules/kit/yearly/{step}")).status_code == 204
        [schedule] = (await operator.get("/v1/schedules")).json()["items"]
        assert (schedule["paused"], schedule["next_at"] is None) == (paused, paused)
    await pay.front.anyone.post("/login", data={"key": operator.token})
    assert "0 0 29 2 *" in (await pay.front.anyone.get("/")).text


async def test_nobody_can_take_the_id_of_a_schedules_firing(pay):
    ann = await pay.front.key("submit")
    taken = await ann.post("/v1/calls", json=call("schedule:nightly:2030-01-01T03:00:00Z"))
    assert problem(taken) == (422, "invalid_request")
    assert (await ann.post("/v1/calls", json=call("schedule:nightly"))).is_success
