import asyncio
import contextlib
from datetime import UTC, datetime

import pytest
from pydantic import SecretStr

from tests.support.desk import dead_address
from tests.support.fleet import until
from toolrail.infra.errors import ToolrailError
from toolrail.ops import Admin
from toolrail.tools import Breaker, Limit, RetryPolicy, Toolset, TryAgain

ANN, BOB = {"id": "ann", "tenant": "acme"}, {"id": "bob", "tenant": "acme"}
CARD = "4242-4242-4242-4242"


async def waits_for(admin, id, *reasons, **options):
    """The call's waits, once they have exactly these reasons."""

    async def check():
        try:
            story = await admin.story(id, **options)
        except LookupError:
            return None
        return [wait.reason for wait in story.waits] == list(reasons) and story.waits

    return await until(check, 20)


async def test_calls_are_listed_newest_first_and_filtered(fleet, tools):
    @tools.write(key="{key}")
    async def put(key: str): ...

    @tools.read
    async def get(): ...

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    await client.call("put", {"key": "a"}, id="1", principal=ANN, run_id="r")
    await client.call("put", {"key": "b"}, id="2", principal=BOB)
    await client.call("get", id="3")
    middle = (await admin.story("2")).admitted_at
    for where, ids in [
        ({}, "321"),
        ({"limit": 2}, "32"),
        ({"state": "done", "toolset": "kit", "tool": "put"}, "21"),
        ({"state": "waiting"}, ""),
        ({"key": "a"}, "1"),
        ({"key": "\0\ud800", "tool": "\0"}, ""),
        ({"tenant": ""}, "3"),
        ({"tenant": "acme", "principal": "bob"}, "2"),
        ({"run_id": "r"}, "1"),
        ({"since": middle}, "32"),
        ({"until": middle}, "1"),
    ]:
        assert "".join(call.id for call in await admin.calls(**where)) == ids, where
    for where in {"state": "stuck"}, {"limit": 0}, {"since": datetime.now()}:
        with pytest.raises(ToolrailError):
            await admin.calls(**where)
    story = await admin.story("1")
    assert [event.kind for event in story.events] == ["admitted", "finished"]
    assert (story.principal.id, story.arguments, story.applied) == ("ann", {"key": "a"}, "yes")


async def test_an_id_or_a_run_is_found_without_a_scan(fleet, tools, monkeypatch):
    @tools.write(key=None)
    async def pay(n: int = 0):
        raise OSError("reset")

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    await client.call_many(
        {"tool": "pay", "arguments": {"n": n}, "run_id": f"r{n}", "id": f"c{n}"} for n in range(200)
    )
    await client.call("pay", id="c1", principal=ANN)
    transaction, read = admin._ledger.transaction, []
    count = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relnamespace = $1::text::regnamespace AND relname LIKE 'calls%'"""

    @contextlib.asynccontextmanager
    async def counting():
        async with transaction() as db:
            before = await db.fetchval(count, fleet.namespace)
            yield db
            read.append(await db.fetchval(count, fleet.namespace) - before)

    monkeypatch.setattr(admin._ledger, "transaction", counting)
    assert (await admin.story("c199")).run_id == "r199"
    assert (await admin.dead_letter("c199", toolset="kit")).id == "c199"
    assert [call.id for call in await admin.calls(run_id="r199")] == ["c199"]
    with pytest.raises(LookupError):
        await admin.approve("c199")
    with pytest.raises(ToolrailError, match=r"Several calls .* tenant 'acme'"):
        await admin.story("c1")
    assert max(read) < 20
    await admin.calls(key="k")
    assert max(read) > 200  # so a scan would show


async def test_a_story_has_the_audit_and_no_secret(fleet, tools):
    @tools.write(key="{key}", authorize=lambda *_: True, retry=RetryPolicy(attempts=1))
    async def pay(key: str, card: SecretStr, size: int):
        if not size:
            raise TryAgain(f"refused {card.get_secret_value()}\n\x1b[31m[bold]")
        return {"receipt": f"paid by {card.get_secret_value()}", "padding": "x" * size}

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    sent = {"key": "k\x1b[2J", "card": CARD, "size": 0}
    await client.call("pay", sent, id="c", principal=ANN)
    await admin.replay_one("c", arguments=sent | {"size": 600_000}, by="olga")
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call WHERE state = 'done')")
    await fleet.sql(
        """INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail)
        SELECT call_hash, 0, 1, 'late_result', convert_to(jsonb_set(
            convert_from(result, 'UTF8')::jsonb, '{output}', to_jsonb($1::text))::text, 'UTF8')
        FROM {schema}.every_call""",
        CARD,
    )
    story = await admin.story("c")
    assert (story.original_arguments["size"], story.arguments["size"]) == (0, 600_000)
    assert story.result.output_omitted
    assert story.result.output == {"receipt": "paid by [redacted]", "padding": "x" * 600_000}
    events = {event.kind: event for event in story.events}
    assert (events["checked"].detail, events["replayed"].actor) == ("authorized", "olga")
    assert (events["try_again"].attempt, events["finished"].attempt) == (1, 2)
    ran = await asyncio.gather(
        fleet.cli("calls", "show", "c"),
        fleet.cli("calls", "show", "c", "--json"),
        fleet.cli("calls", "list", "--since", "1h"),
    )
    for each in ran:
        assert (each.code, CARD in each.out, "\x1b" in each.out) == (0, False, False), each.err
    assert "\\x1b[31m[bold]" in ran[0].out
    assert ran[1].json["result"]["status"] == "ok"


async def test_a_principal_sees_only_its_own_calls(fleet, tools):
    @tools.write(key="k", on_dead="hold")
    async def pay():
        raise OSError("reset")

    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()

    async def refusal(**options):
        with pytest.raises(LookupError) as caught:
            await admin.story("anns", **options)
        return str(caught.value)

    missing = await refusal(tenant="acme", principal="bob")
    await client.call("pay", id="anns", principal=ANN)
    await client.submit("pay", id="bobs", principal=BOB)
    assert await refusal(tenant="acme", principal="bob") == missing
    assert await refusal(tenant="acme", principal="") == missing
    assert await refusal(principal="ann") == missing  # an ann of no tenant is someone else
    own = await admin.story("anns", tenant="acme", principal="ann")
    assert (own.state, own.applied) == ("held", "unknown")
    assert "Traceback" not in own.model_dump_json()
    (wait,) = await waits_for(admin, "bobs", "behind", tenant="acme", principal="bob")
    assert "anns" not in wait.model_dump_json()
    (wait,) = await waits_for(admin, "bobs", "behind")
    assert (wait.name, "dead letter" in wait.message) == ("anns", True)
    status = await admin.status()
    assert [(hot.key, hot.calls, hot.held) for hot in status.hot_keys] == [("k", 2, True)]
    assert status.toolsets[0].dead_letters == 1


async def test_each_wait_has_its_reason_and_shows_in_the_status(fleet, tools, signals):
    @tools.read(key="{key}", limits=[Limit("seats", concurrency=1)])
    async def look(key: str):
        signals["looking"].set()
        await signals["never"].wait()

    @tools.write(key="{key}")
    async def put(key: str): ...

    @tools.read(limits=[Limit("daily", rate="1/day", per="{principal.tenant}")])
    async def rare(): ...

    @tools.read(breaker=Breaker(failures=1, cooldown=3600))
    async def down():
        raise TryAgain("down", after=3600)

    @tools.write(key=None, autonomy="escalate", preview=lambda *_: "Wipe it all")
    async def wipe(): ...

    withdrawn = Toolset("kit", partitions=1)
    withdrawn.read(version=2)(rare)
    async with fleet.new_worker(withdrawn):
        pass
    await fleet.serve(tools)
    client, admin = await fleet.client(), await fleet.admin()
    await client.call("rare", principal=ANN)
    await client.submit("look", {"key": "a"}, id="running")
    await signals["looking"].wait()
    await client.submit("look", {"key": "a"}, id="seat")
    await client.submit("put", {"key": "a"}, id="write")
    await client.submit("look", {"key": "a"}, id="read")
    await client.submit("rare", id="rate", principal=BOB)
    await client.submit("down", id="down")
    await client.submit("wipe", id="wipe")
    await fleet.send("kit", {"id": "v2", "tool": "rare", "tool_version": 2})
    assert (await waits_for(admin, "seat", "limit"))[0].name == "seats"
    assert (await waits_for(admin, "write", "behind"))[0].name == "running"
    assert (await waits_for(admin, "read", "behind", "limit"))[0].name == "write"
    assert (await waits_for(admin, "rate", "limit"))[0].until > datetime.now(UTC)
    await waits_for(admin, "down", "backoff", "breaker")
    assert "Wipe it all" in (await waits_for(admin, "wipe", "approval"))[0].message
    await waits_for(admin, "v2", "no_version")
    await admin.pause("put")
    await waits_for(admin, "write", "behind", "pause")
    assert (await admin.story("running")).waits == []

    status, ran = await asyncio.gather(admin.status(), fleet.cli("status"))
    (kit,) = status.toolsets
    assert (kit.unread, kit.waiting, kit.running, kit.awaiting_approval) == (0, 6, 1, 1)
    assert (kit.oldest_wait.id, kit.unowned_partitions) == ("seat", 0)
    assert [(worker.alive, worker.partitions) for worker in status.workers] == [(True, 1)]
    assert [each.tool for each in (*status.open_breakers, *status.pauses)] == ["down", "put"]
    assert "kit: 4 on a" in ran.out, ran.err


async def test_with_no_worker_and_then_no_kafka(fleet, tools):
    @tools.read
    async def get(): ...

    where = {"postgres": fleet.postgres, "namespace": fleet.namespace}
    async with fleet.new_worker(tools):
        client, admin = await fleet.client(), await fleet.admin()
        await admin.pause("get")
        await client.submit("get", id="admitted")
        await waits_for(admin, "admitted", "pause")
    await admin.resume("get")
    await client.submit("get", id="unread")
    await waits_for(admin, "admitted", "no_worker")
    status = await admin.status()
    assert (status.workers, status.toolsets[0].unread, status.kafka_error) == ([], 1, None)
    with dead_address() as nowhere:
        async with Admin(kafka=nowhere, **where) as cut_off:
            status = await cut_off.status()
    assert (status.toolsets[0].unread, status.toolsets[0].waiting) == (None, 1)
    assert "Kafka" in status.kafka_error
