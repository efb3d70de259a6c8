"""One client's calls keep their order on every key that they share."""

import asyncio
import json
import random

import pytest

from tests.support.script import Script, call
from tests.support.wallets import A, B, C, D, deposit, serve, total, transfer, wallets
from toolrail.producers import Agent, NotSent


@pytest.mark.parametrize("ids", ["given", "generated"])
async def test_every_read_of_a_backlog_sees_the_transfers_sent_before_it(fleet, ids):
    bank, chance = wallets(), random.Random(0)
    await (await fleet.serve(bank)).__aexit__(None, None, None)
    cents, calls, expected = dict.fromkeys((A, B, C, D), 100), [], []
    for n in range(150):
        src, dst = chance.sample(list(cents), 2)
        cents[src], cents[dst] = cents[src] - 1, cents[dst] + 1
        calls += transfer(f"t{n}", src, dst), total(f"r{n}", dst)
        expected.append(cents[dst])
    for each in calls:
        each["principal"] = {"tenant": chance.choice(["x", "y", None])}
        each["id"] = each["id"] if ids == "given" else None
    pendings = await (await fleet.client()).submit_many(calls)
    await serve(fleet, bank)
    assert [(await each.result()).output for each in pendings[1::2]] == expected


async def test_only_a_call_that_must_follow_another_needs_the_second_wire_version(fleet):
    await fleet.serve(wallets())
    client = await fleet.client()
    await client.call_many([transfer("joint", A, D), deposit("same", A), deposit("other", D)])
    await client.call(**deposit("later", D))
    sent = {each["id"]: (each["v"], each.get("after")) for each in await fleet.read("kit.calls", 4)}
    assert sent == dict.fromkeys(["joint", "same", "later"], (1, None)) | {"other": (2, ["joint"])}
    assert not client._unanswered


async def test_a_call_is_followed_though_its_sender_stopped_waiting_for_kafka(fleet):
    await (await fleet.serve(wallets())).__aexit__(None, None, None)
    client = await fleet.client()
    sending = asyncio.create_task(client.submit(**transfer("joint", A, D)))
    await asyncio.sleep(0)
    sending.cancel()
    await asyncio.wait([sending])
    await client.submit(**deposit("next", D))
    sent = {each["id"]: each.get("after") for each in await fleet.read("kit.calls", 2)}
    assert (sending.cancelled(), sent) == (True, {"joint": None, "next": ["joint"]})


async def test_nothing_is_sent_that_the_workers_could_not_read(fleet):
    await fleet.serve(bank := wallets())
    client = await fleet.client()
    for name in "transfer", "deposit":
        client._catalog.find(name, None)[0].highest_v = 1
    with pytest.raises(NotSent, match="Upgrade them"):
        await client.call_many([transfer("joint", A, D), deposit("other", D)])
    await client.call(**deposit("alone", D))
    assert bank.ran == ["alone"]


async def test_a_caller_names_another_senders_call(fleet):
    bank = await serve(fleet, wallets())
    second = await (await fleet.client()).submit(**total("second", D), after=["first"])
    await fleet.holds("EXISTS (SELECT FROM {schema}.followers)")
    first = await fleet.cli("call", "transfer", json.dumps({"src": A, "dst": D}), "--id", "first")
    assert (first.code, (await second.result()).output) == (0, 101)
    arguments = json.dumps({"src": B})
    await fleet.cli("call", "deposit", arguments, "--id", "last", "--after", "x", "--wait", "0")
    await fleet.holds("EXISTS (SELECT FROM {schema}.followers)")
    assert bank.ran == ["first", "second"]
    assert f"{A}, {D}" in (await fleet.cli("calls", "list", "--key", D)).out


async def test_an_agent_sends_no_write_on_a_key_that_its_last_one_left_in_doubt(fleet):
    bank = wallets()

    @bank.write(key=["{src}", "{dst}"])
    async def wire(src: str, dst: str):
        if src == A:
            raise RuntimeError

    await fleet.serve(bank)
    turn = [call("wire", src=A, dst=D), call("wire", src=B, dst=D)]
    run = await Agent(model=Script(turn), client=await fleet.client()).run("Go.")
    assert [each.error.code for each in run.results] == ["outcome_unknown", "earlier_write_open"]
    assert run.results[1].keys == [B, D]
