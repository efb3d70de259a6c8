"""Two calls under one id, both sent while no worker runs, and asked for at another gateway."""

import asyncio
import json

from tests.gateway.front import Front, problem
from tests.support.fleet import until


async def test_each_sender_hears_of_its_own_call(fleet):
    front = Front(fleet)
    async with fleet.new_worker(front.till.toolset):
        other, _ = await asyncio.gather(Front(fleet).open(), front.open())
    ann = await front.key("submit", "operate", principal="ann", tenant="acme")
    eve = await front.key("submit", principal="eve", tenant="acme")
    bob = await front.key("approve", principal="bob", tenant="acme")
    sends = [(ann, 1, "a"), (ann, 1, "a"), (ann, 2, "a"), (ann, 1, "b"), (eve, 1, "a")]
    first, again, amount, secret, eves = [
        (await who.submit("same", order="A", cents=cents, card=card, wait=0)).headers["location"]
        for who, cents, card in sends
    ]
    batch = {"calls": [{"id": "same", "tool": "refund", "arguments": {"order": "A", "cents": 3}}]}
    (batched,) = (await ann.post("/v1/calls/batch", json=batch)).json()["results"]
    ann, eve = other.holding(ann.token), other.holding(eve.token)
    assert (await ann.get(amount)).json()["location"] == amount
    waiting = asyncio.create_task(ann.get(f"{amount}?wait=60"))
    async with ann.stream("GET", f"{amount}/events") as stream:
        await fleet.serve(front.till.toolset)
        events = [json.loads(line[5:]) async for line in stream.aiter_lines() if "data:" in line]

    for location in (first, again, "/v1/calls/till/same"):
        assert (await ann.get(f"{location}?wait=60")).json()["output"] == {"cents": 1, "card": "a"}
    answers = [await waiting, await eve.get(eves), await bob.get(eves)]
    answers += [await ann.get(each) for each in (amount, secret, batched["location"])]
    told = [(a["status"], a["error"]["code"]) for a in (*events, *(a.json() for a in answers))]
    assert told == [("rejected", "id_conflict")] * 7
    assert problem(await ann.get(f"{amount}/story")) == (409, "id_conflict")
    assert problem(await ann.post(f"{amount}/cancel")) == (409, "id_conflict")
    assert (await ann.post(f"{first}/cancel")).json() == {"outcome": "finished"}
    assert {(await eve.get(each)).json()["state"] for each in (first, secret)} == {"unknown"}
    assert front.till.paid == [("A", 1)]


async def test_a_location_outlasts_an_edit_of_its_call(fleet):
    front = Front(fleet)
    await fleet.serve(front.till.toolset)
    ann = await (await front.open()).key("submit", "operate")
    front.till.down.add("A")
    location = (await ann.submit("c", order="A", wait=0)).headers["location"]
    assert (await ann.get(f"{location}?wait=60")).json()["status"] == "dead"
    front.till.down.clear()
    await ann.post("/v1/dead-letters/till/c/replay", json={"arguments": {"order": "A", "cents": 2}})
    await until(lambda: front.till.paid)
    assert (await ann.get(f"{location}?wait=60")).json()["output"]["cents"] == 2


async def test_a_location_cannot_be_worked_out_from_its_call(fleet):
    """Or whoever reads a proxy's log could try guesses of the card."""

    async def location_at_a_new_gateway():
        ann = await (await Front(fleet).open()).key("submit", principal="ann")
        return ann, (await ann.submit("c", order="A", card="737", wait=0)).headers["location"]

    async with fleet.new_worker(Front(fleet).till.toolset):
        pass
    _, before = await location_at_a_new_gateway()
    await fleet.sql("UPDATE {schema}.location_secret SET secret = 'that of a ledger made anew'")
    ann, after = await location_at_a_new_gateway()
    assert before[-20:] != after[-20:]
    assert problem(await ann.get(before)) == (410, "other_ledger")
