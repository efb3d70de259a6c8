"""Filters, dead letters and replays know every key of a call."""

import asyncio

import pytest

from tests.support.fleet import until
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
from toolrail.ops.admin import replay
from toolrail.tools import TryAgain


@pytest.fixture
async def bank(fleet):
    bank = await serve(fleet, wallets())
    bank.client, bank.admin = await fleet.client(), await fleet.admin()
    return bank


async def die(bank, *calls):
    for call in calls:
        bank.failing[call["id"]] = TryAgain
        (result,) = await bank.client.call_many([call])
        assert result.status == "dead"
    bank.failing.clear()


async def test_a_filter_finds_calls_by_a_further_key_page_after_page(fleet, bank):
    calls = [transfer("t1", A, D), deposit("d", D), total("r", B, D), transfer("other", A, B)]
    for call in *calls, transfer("t2", C, D):
        await bank.client.call_many([call])
    await die(bank, transfer("dead", B, D))
    found, after = [], None
    while page := await bank.admin.calls(key=D, limit=2, after=after):
        found, after = found + page, page[-1].cursor
    assert [each.id for each in found] == ["dead", "t2", "r", "d", "t1"]
    assert (found[0].keys, found[-1].keys) == ([B, D], [A, D])
    assert [each.id for each in await bank.admin.calls(key=D, tool="transfer", state="done")] == [
        "t2",
        "t1",
    ]
    assert [each.keys async for each in bank.admin.dead_letters(key=D)] == [[B, D]]
    assert (await bank.admin.replay(key=C)).replayed == 0
    assert (await bank.admin.replay(key=D)).replayed == 1


@pytest.mark.parametrize("newer", ["applied", "running", "pruned"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (transfer("old", A, D), deposit("new", D)),
        (deposit("old", D), transfer("new", A, D)),
        (transfer("old", A, D), transfer("new", B, D)),
    ],
)
async def test_a_later_write_on_any_shared_key_overtakes(fleet, bank, old, new, newer):
    await die(bank, old)
    await bank.client.call_many([total("read", C, D), deposit("elsewhere", C)])
    assert not (await bank.admin.dead_letter("old")).overtaken
    gate = bank.gates["new"] = asyncio.Event()
    await send(fleet, new)
    if newer != "running":
        gate.set()
        await result_of(fleet, "new")
    if newer == "pruned":
        await fleet.serve(bank, retention_seconds=0.1, id_memory_seconds=0.2)
        await fleet.holds("NOT EXISTS (SELECT FROM {schema}.finished)")
        assert not await fleet.sql("TABLE {schema}.finished_places")
    report = await bank.admin.replay()
    assert (report.replayed, report.skipped_overtaken) == (0, 1)
    gate.set()


async def test_a_letter_goes_back_before_a_held_one_only_if_it_has_one_key(fleet, bank):
    await die(bank, transfer("joint", A, D), deposit("single", A))
    await die(bank, transfer("held", A, B, "transfer_in_turn"))
    report = await bank.admin.replay()
    assert (report.replayed, report.skipped_overtaken) == (2, 1)
    await result_of(fleet, "held", 1)
    assert bank.ran == ["single", "held"]


async def test_letters_are_replayed_in_their_order_across_partitions(fleet, bank, monkeypatch):
    monkeypatch.setattr(replay, "PAGE_LETTERS", 7)
    letters = [
        transfer(f"c{n}", (A, B, C)[n % 3], D) if n % 4 else deposit(f"c{n}", D) for n in range(40)
    ]
    for n, letter in enumerate(letters):  # or a later one would have redone it
        letter["principal"] = {"id": str(n)}
    await die(bank, *letters)
    assert (await bank.admin.replay()).replayed == 40

    async def all_answered():
        return len([r for r in await fleet.dump("results") if r["revision"]]) >= 40

    await until(all_answered)
    assert bank.ran == [letter["id"] for letter in letters]
