"""A call holds all of its keys, whichever workers own them."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.wallets import (
    A,
    B,
    C,
    D,
    deposit,
    result_of,
    send,
    serve,
    total,
    transfer,
    wallets,
)
from toolrail.tools import TryAgain


@pytest.fixture
async def bank(fleet):
    return await serve(fleet, wallets())


async def test_crossing_transfers_of_many_senders_keep_the_total(fleet, bank):
    names = [f"w{n}" for n in range(8)]

    async def keep_sending(sender):
        chance, client = random.Random(sender), await fleet.client()
        calls = [
            transfer(f"{sender}.{n}", *chance.choices(names, k=2))
            if n % 10
            else total(f"{sender}.{n}", *chance.sample(names, len(names)))
            for n in range(100)
        ]
        return await client.call_many(calls)

    by_sender = await asyncio.gather(*map(keep_sending, range(3)))
    results = [result for each in by_sender for result in each]
    assert {result.status for result in results} == {"ok"}
    assert {result.output for result in results if result.tool == "total"} == {800}
    assert (sum(bank.cents.values()), len(bank.ran)) == (800, 300)
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.places UNION SELECT FROM {schema}.waits)")


async def test_a_result_has_each_key_once_and_a_resend_gets_the_same(fleet, bank):
    calls = [transfer("two", D, A), transfer("same", A, A), total("list", C, B, C, A)]
    for client in await fleet.client(), await fleet.client():
        assert [(result.key, result.keys) for result in await client.call_many(calls)] == [
            (D, [D, A]),
            (A, [A]),
            (C, [C, B, A]),
        ]
    (conflict,) = await client.call_many([transfer("two", B, C)])
    assert (conflict.status, conflict.keys) == ("rejected", [B, C])


async def test_a_call_that_waits_says_on_which_key_and_behind_whom(fleet, bank):
    gate = bank.gates["first"] = asyncio.Event()
    await send(fleet, deposit("first", D))
    await bank.started["first"].wait()
    for call in transfer("joint", A, D), deposit("behind", A), total("both", A, D):
        await send(fleet, call)
    await send(fleet, transfer("free", B, C))
    await result_of(fleet, "free")
    admin = await fleet.admin()
    waits = {id: (await admin.story(id)).waits for id in ("joint", "behind", "both")}
    assert {id: [(w.reason, w.key, w.name) for w in each] for id, each in waits.items()} == {
        "joint": [("behind", D, "first")],
        "behind": [("behind", A, "joint")],
        "both": [("behind", D, "first"), ("behind", A, "joint")],
    }
    assert waits["joint"][0].message == f"On {D} it is behind first (deposit), which is running."
    assert {each.key: each.calls for each in (await admin.status()).hot_keys} == {A: 3, D: 3}
    gate.set()
    assert (await result_of(fleet, "both"))["output"] == 202
    assert bank.ran == ["free", "first", "joint", "behind", "both"]


async def test_reads_that_share_further_keys_run_together(fleet, bank):
    gate = bank.gates["one"] = bank.gates["other"] = asyncio.Event()
    await send(fleet, total("one", A, D))
    await send(fleet, total("other", D, A))
    await asyncio.gather(bank.started["one"].wait(), bank.started["other"].wait())
    gate.set()
    assert {each["output"] for each in (await fleet.results(2)).values()} == {200}


@pytest.mark.parametrize("ending", ["cancelled", "expired", "awaiting"])
async def test_a_call_that_leaves_frees_all_its_keys(fleet, bank, ending):
    admin, tool = await fleet.admin(), "transfer_if_approved"
    await admin.pause(tool)
    deadline = datetime.now(UTC) + timedelta(seconds=3 if ending == "expired" else 600)
    await send(fleet, transfer("joint", A, D, tool) | {"deadline": deadline.isoformat()})
    await send(fleet, deposit("on a", A))
    await send(fleet, deposit("on d", D))
    if ending == "cancelled":
        await admin.cancel("joint")
    elif ending == "awaiting":
        await admin.resume(tool)
    await asyncio.gather(result_of(fleet, "on a"), result_of(fleet, "on d"))
    story = await admin.story("joint")
    assert ending in (story.code, story.state)
    if ending == "awaiting":
        assert [each.keys async for each in admin.approvals()] == [[A, D]]
        await admin.approve("joint")
        assert (await result_of(fleet, "joint"))["status"] == "ok"


async def test_a_held_letter_holds_all_its_keys(fleet, bank):
    admin, bank.failing["joint"] = await fleet.admin(), TryAgain
    await send(fleet, transfer("joint", A, D, "transfer_in_turn"))
    assert (await result_of(fleet, "joint"))["status"] == "dead"
    await send(fleet, deposit("behind", D))
    (wait,) = (await admin.story("behind")).waits
    assert (wait.key, wait.name, "holds the key" in wait.message) == (D, "joint", True)
    bank.failing.clear()
    assert (await admin.replay()).replayed == 1
    await result_of(fleet, "behind")
    assert bank.ran == ["joint", "behind"]


@pytest.mark.parametrize(
    ("read", "write"),
    [([D], transfer("w", A, D)), ([A, D], deposit("w", D)), ([A, D], transfer("w", B, D))],
)
async def test_a_write_on_any_key_outdates_a_cached_read(fleet, bank, read, write):
    client, seen = await fleet.client(), []
    for n in range(4):
        if n == 2:
            await client.call_many([write])
        (result,) = await client.call_many([total(f"r{n}", *read, tool="cached_total")])
        seen.append((result.output - 100 * len(read), result.cached))
    assert seen == [(0, False), (0, True), (1, False), (1, True)]


async def test_a_different_write_on_a_further_key_makes_a_duplicate_worth_running(fleet, bank):
    client = await fleet.client()
    once = [transfer(id, A, D, "transfer_once") for id in ("first", "duplicate", "again")]
    for call in (*once[:2], deposit("between", D), once[2]):
        await client.call_many([call])
    assert bank.ran == ["first", "between", "again"]


async def test_a_models_repeat_is_new_after_a_write_on_a_further_key(fleet, bank):
    for id in "first", "repeat", "between", "new":
        call = deposit(id, D) if id == "between" else transfer(id, A, D) | {"model_turn": id}
        await send(fleet, call)
        await result_of(fleet, id)
    assert (await result_of(fleet, "repeat"))["duplicate_of"] == "first"
    assert bank.ran == ["first", "between", "new"]


@pytest.mark.parametrize(
    ("names", "words"), [([], "must not be empty"), ([f"w{n}" for n in range(65)], "holds 64 keys")]
)
async def test_no_key_or_too_many_are_refused_and_hold_nothing(fleet, bank, names, words):
    await send(fleet, total("bad", *names))
    error = (await result_of(fleet, "bad"))["error"]
    assert (error["code"], words in error["message"]) == ("invalid_arguments", True)
    await send(fleet, total("most", *(f"w{n}" for n in range(64)), "w0"))
    assert (await result_of(fleet, "most"))["output"] == 6500
