"""A call with `after` gets its places only behind the calls that it names."""

import asyncio

import pytest

from tests.support.wallets import (
    A,
    B,
    C,
    D,
    deposit,
    publish,
    result_of,
    send,
    serve,
    total,
    transfer,
    wallets,
)
from toolrail.infra.kafka.connection import Connection
from toolrail.infra.settings import Settings
from toolrail.producers import ToolrailError
from toolrail.workers.store import followers


@pytest.fixture
async def bank(fleet):
    return await serve(fleet, wallets())


async def let_the_bound_pass(fleet):
    await fleet.sql("UPDATE {schema}.followers SET since = since - interval '31 s'")


async def test_it_waits_outside_its_lane_for_a_call_that_comes_later(fleet, bank):
    await send(fleet, total("balance", D), "joint")
    await send(fleet, deposit("other", D))
    await result_of(fleet, "other")
    (wait,) = (await (await fleet.admin()).story("balance")).waits
    assert (wait.reason, wait.name) == ("after", "joint")
    await send(fleet, transfer("joint", A, D))
    assert (await result_of(fleet, "balance"))["output"] == 102


@pytest.mark.parametrize("middle", ["invalid", "cancelled", "misrouted"])
async def test_a_call_passes_on_its_after_whatever_becomes_of_it(fleet, bank, middle):
    call = deposit("middle", D)
    if middle == "invalid":
        call["arguments"]["unknown"] = 1
    if middle == "misrouted":
        await fleet.send("kit", call | {"after": ["first"]}, partition=0)
    else:
        await send(fleet, call, "first")
    if middle == "cancelled":
        await (await fleet.admin()).cancel("middle")
    if middle != "misrouted":
        assert (await result_of(fleet, "middle"))["status"] == "error"
    await send(fleet, transfer("last", B, D), "middle")
    await send(fleet, transfer("first", A, D))
    await result_of(fleet, "last")
    assert bank.ran == ["first", *["middle"] * (middle == "misrouted"), "last"]


async def test_an_id_is_the_senders_own_tenants_unless_it_names_another(fleet, bank):
    def of(tenant, call):
        return call | {"principal": {"tenant": tenant}}

    await send(fleet, of("x", deposit("first", A)))
    await send(fleet, of("y", deposit("own", B)), "first")
    await send(fleet, of("y", deposit("theirs", C)), {"id": "first", "tenant": "x"})
    await result_of(fleet, "theirs")
    assert (await (await fleet.admin()).story("own")).state == "incoming"


async def test_one_that_never_comes_ends_only_the_call_that_names_it(fleet, bank):
    await send(fleet, transfer("stranded", A, D), "never")
    await send(fleet, deposit("next", D), "stranded")
    with pytest.raises(ToolrailError, match="1 incoming"):
        await (await fleet.admin()).repartition("kit", 8)
    await let_the_bound_pass(fleet)
    result = (await fleet.results(2))["stranded"]
    assert (result["error"]["code"], result["applied"]) == ("after_missing", "no")
    await send(fleet, deposit("never", A))
    await result_of(fleet, "never")
    assert bank.ran == ["next", "never"]
    assert not await fleet.sql("TABLE {schema}.followers")


@pytest.mark.parametrize("egg_follows", ["hen", "a later call"])
async def test_a_circle_or_an_endless_chain_ends_only_its_first_call(fleet, bank, egg_follows):
    await send(fleet, deposit("hen", B), "egg")
    await send(fleet, deposit("bystander", B), "hen")
    await send(fleet, deposit("egg", C), egg_follows)
    await fleet.sql(
        """UPDATE {schema}.followers AS f SET since = since - interval '61 s'
        FROM {schema}.calls AS c WHERE c.call_hash = f.call_hash AND c.id <> 'egg'"""
    )
    assert (await result_of(fleet, "hen"))["error"]["code"] == "after_missing"
    assert (await result_of(fleet, "bystander"))["status"] == "ok"


async def test_the_bound_does_not_run_while_the_named_call_is_unread(fleet, monkeypatch):
    bank = wallets()
    worker = await fleet.serve(bank)
    await send(fleet, deposit("second", D), "first")
    await worker.__aexit__(None, None, None)
    await publish(fleet, transfer("first", A, D))
    monkeypatch.setattr(followers, "AFTER_SECONDS", 3)
    await fleet.sql("UPDATE {schema}.followers SET since = now()")
    await fleet.holds("(SELECT since < now() - interval '3.5 s' FROM {schema}.followers)")
    async with Connection(Settings.load(kafka=fleet.kafka)) as kafka:
        await followers.tend_followers((await fleet.admin())._ledger, kafka, "kit")
    await fleet.serve(bank)
    await result_of(fleet, "second")
    assert bank.ran == ["first", "second"]


async def test_a_follower_whose_waking_was_overlooked_is_found(fleet, bank):
    await send(fleet, deposit("first", A))
    await result_of(fleet, "first")
    await send(fleet, deposit("second", D), "never")
    await fleet.sql(
        """UPDATE {schema}.followers SET (awaited, after) = (
            SELECT call_hash, ARRAY[call_hash] FROM {schema}.finished
        )"""
    )
    assert (await result_of(fleet, "second"))["status"] == "ok"


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (["c"], "names the call itself"),
        (["x"] * 1025, "at most 1024"),
        ("x", "after"),
        ([""], "after"),
    ],
)
async def test_an_after_that_cannot_be_met_or_read_is_malformed(fleet, bank, after, words):
    await fleet.send("kit", deposit("c", A) | {"v": 2, "after": after})
    error = (await result_of(fleet, "c"))["error"]
    assert (error["code"], words in error["message"], bank.ran) == ("malformed", True, [])


async def test_a_backlog_of_chained_calls_runs_in_the_senders_order(fleet):
    bank, ids = wallets(), [f"c{n}" for n in range(200)]
    await (await fleet.serve(bank)).__aexit__(None, None, None)
    for n, id in enumerate(ids):
        await publish(fleet, transfer(id, (A, B, C)[n * n % 7 % 3], D), *ids[max(0, n - 1) : n])
    await asyncio.gather(fleet.serve(bank), fleet.serve(bank))
    await result_of(fleet, ids[-1])
    assert bank.ran == ids
