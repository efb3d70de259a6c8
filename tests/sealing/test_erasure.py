import asyncio
import os
import time

import pytest

from tests.gateway.front import Front, problem
from tests.sealing.test_sealed_calls import reach
from tests.sealing.vault import Vault, ledger_text, places_with
from toolrail.infra.errors import ToolrailError
from toolrail.ops.admin import erasure
from toolrail.producers import Agent, FolderStore, MemoryStore, ToolCall, Turn
from toolrail.producers.agent.saved import saved_runs
from toolrail.producers.postgres import PostgresStore
from toolrail.tools import Toolset

NOTE, KEPT = "Ann-Example-of-Elm-Street", "Bob-Example-of-Oak-Street"
ANN = {"id": "ann", "tenant": "acme", "attributes": {"name": NOTE}}


def noted(order, way="", note=NOTE):
    return {"order": order, "card": "4111222233334444", "way": way, "note": note}


class Buyer:
    """A model that makes one call."""

    async def respond(self, conversation):
        if conversation.steps:
            return Turn(text="Done.")
        return Turn(calls=(ToolCall("charge", noted("by-run")),))


async def test_nothing_of_a_principal_is_left_and_their_ids_still_act_once(fleet, monkeypatch):
    monkeypatch.setattr(erasure, "PAGE_CALLS", 2)
    vault = Vault()
    await fleet.serve(vault.toolset)
    client, admin = await fleet.client(), await fleet.admin()
    states = {"": "done", "refuse": "done", "busy": "dead", "ask": "awaiting", "crash": "dead"}
    for way, state in states.items():
        await client.submit(
            "charge", noted(way or "a", way), id=f"c{way}", principal=ANN, metadata={"n": NOTE}
        )
        await reach(fleet, f"c{way}", state)
    await client.call("checkout", noted("flow"), principal=ANN)
    merging = {"order": "a", "other": "b", "note": NOTE}
    merged = await client.call("merge", merging, id="m", principal=ANN)
    await client.submit("charge", noted("late"), id="late", principal=ANN, delay=3600)
    await reach(fleet, "late", "delayed")
    for who in {"id": "bob", "tenant": "acme"}, {"id": "ann"}:
        await client.call("charge", noted("a", note=KEPT), id="kept", principal=who)
    subject = {"principal": "ann", "tenant": "acme"}

    plan = await admin.erase(**subject, dry_run=True)
    assert (plan.calls, plan.ended, plan.left_ids, plan.other_tenants) == (9, 3, ["ccrash"], 1)
    assert await admin.erasures() == []

    erase_page, pages = erasure.Erasures._erase_calls, iter(range(99))

    async def interrupted(*arguments):
        if next(pages) == 2:
            raise asyncio.CancelledError
        await erase_page(*arguments)

    monkeypatch.setattr(erasure.Erasures, "_erase_calls", interrupted)
    with pytest.raises(asyncio.CancelledError):
        await admin.erase(**subject, by="olga")
    assert (await admin.erase(**subject)).left_ids == ["ccrash"]  # it may have taken effect
    await admin.resolve("ccrash", applied=False)
    report = await admin.erase(**subject)
    assert [(each.calls, each.is_complete) for each in await admin.erasures(tenant="acme")] == [
        (4, False),
        (5, False),
        (1, True),
    ]
    assert next(r.until for r in report.remains if r.where.endswith(".vault.calls"))

    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.outbox)")
    texts = await ledger_text(fleet)
    assert (places_with(NOTE, texts), places_with(KEPT, texts)) == ([], ["finished"])
    charged = list(vault.charged)
    again = await client.call("merge", merging, id="m", principal=ANN)
    assert (again.status, again.finished_at) == ("ok", merged.finished_at)
    assert (again.output, again.output_omitted) == (None, True)
    assert (await client.call("charge", noted("a"), id="c", principal=ANN)).applied == "yes"
    other = await client.call("merge", merging | {"note": ""}, id="m", principal=ANN)
    assert (other.error.code, vault.charged) == ("id_conflict", charged)
    story = await admin.story("crefuse")
    assert (story.code, story.events[-1].kind) == ("declined", "erased")


async def test_a_key_is_erased_by_the_command_and_the_gateway(fleet, tmp_path):
    vault = Vault()
    await fleet.serve(vault.toolset)
    client, front = await fleet.client(), await Front(fleet).open()
    for who in None, ANN:
        await client.call("merge", {"order": "x", "other": "by-run", "note": NOTE}, principal=who)
    await Agent(model=Buyer(), client=client, store=FolderStore(tmp_path / "r")).run("Buy.")
    held = await client.submit("charge", noted("by-run", "hold"), id="held")
    await reach(fleet, "held", "running")
    words = "erase", "--key", "order:by-run", "--store", tmp_path / "r"

    asked = await fleet.cli(*words, stdin=b"n\n")
    assert "Would erase 3 calls (1 of them open) and 1 saved runs" in asked.err
    assert (asked.code, "Nothing was erased" in asked.err) == (1, True)
    early = await fleet.cli(*words, "--yes", "--json")
    assert (early.code, early.json["left_ids"], early.json["runs"]) == (1, ["held"], 1)
    vault.gates["by-run"].set()
    await held.result()
    done = await fleet.cli(*words, stdin=b"y\n")
    assert (done.code, "Erased 1 calls" in done.out, "backups" in done.out) == (0, True, True)
    assert list((tmp_path / "r").iterdir()) == []

    body = {"key": "order:by-run", "dry_run": False}
    assert problem(await (await front.key("submit")).post("/v1/erasures", json=body))[0] == 403
    http = await front.key("operate", tenant="acme")
    assert problem(await http.post("/v1/erasures", json={"key": "order:x"}))[0] == 422
    report = (await http.post("/v1/erasures", json=body)).json()
    assert (report["calls"], report["other_tenants"]) == (1, None)
    assert [each["tenant"] for each in (await http.get("/v1/erasures")).json()["items"]] == ["acme"]
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.outbox)")
    assert places_with(NOTE, await ledger_text(fleet)) == []
    for subject in {}, {"principal": ""}, {"principal": "a", "key": "b"}:
        with pytest.raises(ToolrailError, match="only one of the two"):
            await (await fleet.admin()).erase(**subject)


@pytest.mark.parametrize("by", ["command", "another toolset"])
async def test_a_toolset_with_no_worker_is_pruned_as_its_last_was_set(fleet, by):
    async with fleet.new_worker(Vault().toolset, retention_seconds=1000, id_memory_seconds=2000):
        client = await fleet.client()
        for id in "old", "new":
            await client.call("charge", noted(id), id=id)
    await fleet.sql(
        """UPDATE {schema}.finished
        SET finished_at = now() - CASE id WHEN 'old' THEN interval '3100 s' ELSE '2500 s' END"""
    )
    if by == "command":
        assert (await fleet.cli("prune")).code == 0
    else:
        other = Toolset("other")
        other.read(name="nothing")(lambda: None)
        await fleet.serve(other, retention_seconds=0.1, id_memory_seconds=0.2)
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.finished WHERE id = 'old')")
    assert [row[0] for row in await fleet.sql("SELECT id FROM {schema}.finished")] == [b"new"]


@pytest.mark.parametrize("kind", ["folder", "postgres", "memory"])
async def test_old_runs_are_deleted_unless_a_later_one_continues_them(fleet, tmp_path, kind):
    await fleet.serve(Vault().toolset)
    client, long_ago = await fleet.client(), time.time() - 91 * 86_400
    async with PostgresStore(fleet.postgres) as postgres:
        store = {"folder": FolderStore(tmp_path / "r"), "memory": MemoryStore()}.get(kind, postgres)

        async def saved():
            return [run async for run in saved_runs(store, fleet.namespace)]

        for id in "forgotten", "continued":
            keeping = Agent(model=Buyer(), client=client, store=store, keep_seconds=None)
            await keeping.run("Buy.", run_id=id)
        for run in await saved():
            if kind == "folder":
                os.utime(tmp_path / "r" / run.name, (long_ago, long_ago))
            elif kind == "memory":
                store._used_at[run.name] = long_ago
            else:
                aging = "UPDATE toolrail_run_records SET at = to_timestamp($1) WHERE run = $2"
                await fleet.sql(aging, long_ago, run.name)
        agent = Agent(model=Buyer(), client=client, store=store)
        await agent.run("Again.", run_id="later", after="continued")
        assert {run.run_id for run in await saved()} == {"continued", "later"}
    if kind != "memory":
        where = "--store", tmp_path / "r" if kind == "folder" else fleet.postgres
        assert (await fleet.cli("runs", "delete", "later", *where)).code == 0
        listed = (await fleet.cli("runs", "list", "--json", *where)).json
        assert [(each["id"], each["status"]) for each in listed] == [("continued", "done")]
