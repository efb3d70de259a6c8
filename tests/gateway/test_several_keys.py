"""Calls with several keys, and `after`, over HTTP."""

import pytest

from tests.gateway.front import Front, problem
from tests.support.wallets import A, B, D, deposit, serve, total, transfer, wallets


@pytest.fixture
async def front(fleet):
    await serve(fleet, wallets())
    return await Front(fleet).open()


async def test_a_batch_keeps_its_order_on_a_further_key(front):
    ann = await front.key("submit", principal="ann", tenant="acme")
    calls = [each for n in range(30) for each in (transfer(f"t{n}", A, D), total(f"r{n}", D))]
    results = (await ann.post("/v1/calls/batch?wait=60", json={"calls": calls})).json()["results"]
    assert [each["output"] for each in results[1::2]] == list(range(101, 131))
    assert (results[0]["key"], results[0]["keys"]) == (A, [A, D])


async def test_a_caller_neither_names_nor_hears_of_another_tenants_call(front):
    ann = await front.key("submit", principal="ann", tenant="acme")
    bob = await front.key("submit", principal="bob", tenant="bolt")
    probe = deposit("probe", B) | {"after": [{"id": "secret", "tenant": "acme"}]}
    assert problem(await bob.post("/v1/calls", json=probe)) == (422, "invalid_request")

    await ann.post("/v1/calls?wait=0", json=transfer("secret", A, D) | {"after": ["first"]})
    await bob.post("/v1/calls?wait=0", json=total("own", D))
    await front.fleet.holds("(SELECT count(*) = 2 FROM {schema}.followers)")
    story = await bob.get("/v1/calls/kit/own/story")
    assert [wait["reason"] for wait in story.json()["waits"]] == ["after"]
    assert "secret" not in story.text
    await ann.post("/v1/calls", json=deposit("first", B))
    result = await bob.get("/v1/calls/kit/own?wait=60")
    assert (result.json()["output"], "secret" in result.text) == (101, False)
