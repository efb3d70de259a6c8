import json
import logging

import pytest

from tests.gateway.front import Front, problem
from tests.sealing.vault import Vault, ledger_text, places_with, topics_text
from tests.support.fleet import until
from toolrail.contracts.actions import fingerprint
from toolrail.contracts.bounds import MAX_CALL_BYTES
from toolrail.contracts.messages import Result
from toolrail.contracts.sensitive.sealing import new_key, public_key, seal
from toolrail.infra.errors import ToolrailError
from toolrail.producers.asyncpg import enqueue

CARD, OTHER_CARD, PLAIN_CARD = "4111222233334444", "5500111122223333", "3400555566667777"


def paying(order, way="", card=CARD):
    return {"order": order, "card": card, "way": way}


async def reach(fleet, id, state):
    there = "EXISTS (SELECT FROM {schema}.every_call WHERE id = $1 AND state = $2)"
    await fleet.holds(there, id.encode(), state)


async def sealing_key(client):
    return next(tool.sealing_key for tool in await client.tools() if tool.name == "charge")


async def test_no_door_and_no_ending_leaves_a_secret_in_clear(fleet, caplog):
    caplog.set_level(logging.DEBUG, "toolrail")
    vault = Vault()
    await fleet.serve(vault.toolset)
    client, admin, front = await fleet.client(), await fleet.admin(), await Front(fleet).open()
    http = await front.key("submit")
    assert (await fleet.cli("migrate", database=fleet.postgres)).code == 0
    relay = await fleet.start("relay", database=fleet.postgres)

    async def by_client(id, tool, arguments):
        await client.submit(tool, arguments, id=id)

    async def by_gateway(id, tool, arguments):
        sent = await http.post("/v1/calls", json={"id": id, "tool": tool, "arguments": arguments})
        assert sent.status_code in (200, 202), sent.text

    async def by_relay(id, tool, arguments):
        async with fleet.db.acquire() as db:
            await enqueue(db, tool, arguments, id=id, namespace=fleet.namespace)

    async def by_plain(id, tool, arguments):
        text = json.dumps({"id": id, "tool": tool, "arguments": arguments})
        await fleet.send("vault", text.replace(CARD, PLAIN_CARD).encode())

    ways = {"": "done", "refuse": "done", "crash": "dead", "busy": "dead", "ask": "awaiting"}
    ways |= {"defer": "deferred"}
    states = {}
    for door in by_client, by_gateway, by_relay, by_plain:
        calls = {way: ("charge", paying(f"{door.__name__}{way}", way)) for way in ways} | {
            "misspelled": ("charge", {"order": "m", "crad": CARD}),
            "cut": ("charge", f'{{"order": "c", "card": "{CARD}'),
            "secret_str": ("sign_in", {"password": CARD}),
            "flow": ("checkout", paying(f"{door.__name__}flow")),
            "undone": ("checkout", paying(f"{door.__name__}undone", "refuse")),
        }
        for name, call in calls.items():
            await door(id := f"{door.__name__}-{name}", *call)
            states[id] = ways.get(name, "done")
    await fleet.send("vault", f'{{"id": "torn", "arguments": {{"card": "{PLAIN_CARD}'.encode())
    await by_plain("no-such-tool", "chrage", paying("n"))
    await fleet.send("vault", {"id": "v9", "v": 9, "tool": "charge", "more": PLAIN_CARD})
    for id, state in (states | {"no-such-tool": "done", "v9": "dead"}).items():
        await reach(fleet, id, state)
    await fleet.holds("(SELECT count(*) = 2 FROM {schema}.calls WHERE code = 'malformed')")
    while_open = await ledger_text(fleet)

    vault.is_down = False
    await admin.replay_one("by_client-busy", arguments=paying("by_clientbusy", card=OTHER_CARD))
    await admin.replay(code="retries_exhausted")
    await admin.replay_one("v9")
    for door in "by_client", "by_gateway", "by_relay", "by_plain":
        await (admin.deny if door == "by_relay" else admin.approve)(f"{door}-ask")
        await client.complete(await vault.tokens.get())
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.calls WHERE state <> 'dead')")
    assert "v: Input should be" in (await admin.dead_letter("v9")).error.message
    async for letter in admin.dead_letters():
        await admin.discard(letter.id)

    charged = dict(vault.charged)
    assert charged["by_clientbusy"] == OTHER_CARD
    assert {charged[f"by_plain{way}"] for way in ("", "busy", "ask", "flow")} == {PLAIN_CARD}
    assert {charged[f"by_gateway{way}"] for way in ("", "busy", "ask", "undone")} == {CARD}
    assert (await admin.story("by_relay-flow")).result.status == "ok"
    assert (await admin.story("by_client-")).arguments == paying("by_client", card="[redacted]")
    await fleet.holds("NOT EXISTS (SELECT FROM {schema}.enqueued)")
    at_last = await ledger_text(fleet)
    logs = {"worker": caplog.text, "gateway": front.process.log, "relay": relay.log}
    texts = at_last | await topics_text(fleet) | logs
    texts |= {f"open {name}": text for name, text in while_open.items()}
    assert places_with(CARD, texts) == ["open enqueued"]  # as the sender's transaction wrote it
    assert places_with(OTHER_CARD, texts) == []
    assert places_with(PLAIN_CARD, texts) == ["vault.calls"]  # as its sender wrote it
    key = await sealing_key(client)
    assert places_with(f"{key}.", while_open) == ["calls", "sealing"]
    assert places_with(f"{key}.", at_last) == ["sealing"]


async def test_a_resend_is_known_across_doors_and_a_rotation_by_no_hash_that_can_be_guessed(fleet):
    vault = Vault()
    await fleet.serve(vault.toolset)
    client, admin, front = await fleet.client(), await fleet.admin(), await Front(fleet).open()
    http, old_key = await front.key("submit"), await sealing_key(client)
    arguments = {"order": "a", "card": CARD}
    first = await client.call("top_up", arguments, id="a")
    asking = await http.post(
        "/v1/calls", json={"id": "b", "tool": "charge", "arguments": paying("b", "ask")}
    )
    await reach(fleet, "b", "awaiting")

    new = await admin.rotate_sealing_key()

    async def is_published():
        return await sealing_key(client) == new != old_key

    await until(is_published)
    assert (await client.call("top_up", arguments, id="a")).finished_at == first.finished_at
    assert (await client.call("top_up", arguments)).duplicate_of == "a"
    other = await client.call("top_up", arguments | {"card": OTHER_CARD}, id="a")
    assert other.error.code == "id_conflict"
    await admin.approve("b")
    assert (await http.get(asking.headers["location"], params={"wait": 60})).json()[
        "applied"
    ] == "yes"
    for card, status in (CARD, "ok"), (OTHER_CARD, "rejected"):
        assert (await http.submit("b", "charge", **paying("b", "ask", card))).json()[
            "status"
        ] == status
    await fleet.send("vault", {"id": "a", "tool": "top_up", "arguments": arguments, "run_id": "r"})
    (again,) = await fleet.read("results", 1, where=lambda result: result["run_id"] == "r")
    assert again["status"] == "ok"
    assert vault.charged == [("a", CARD), ("b", CARD)]
    stored = {row[0] for row in await fleet.sql("SELECT fingerprint FROM {schema}.every_call")}
    assert fingerprint("top_up", None, None, arguments) not in stored
    sealed = {"id": "c", "tool": "charge", "sealed": "AAAA"}
    assert problem(await http.post("/v1/calls", json=sealed)) == (422, "invalid_request")


async def test_a_seal_that_is_damaged_or_moved_is_never_run(fleet):
    vault = Vault()
    await fleet.serve(vault.toolset)
    key = await sealing_key(await fleet.client())

    def call(id, key=key, namespace=fleet.namespace, **changed):
        named = {"id": id, "tool": "charge", "principal": {"id": "ann"}}
        plain = json.dumps(named | {"arguments": paying(id)}).encode()
        return named | {"v": 2, "sealed": seal(plain, key, namespace)} | changed

    bad = [
        call("good") | {"id": "moved"},
        call("stolen", principal={"id": "bob"}),
        call("tenant", principal={"id": "ann", "tenant": "acme"}),
        call("tool", tool="top_up"),
        call("cut", sealed=call("cut")["sealed"][:-8]),
        call("text", sealed="not a seal"),
        call("foreign", key=public_key(new_key())),
        call("elsewhere", namespace="other"),
    ]
    for each in (*bad, call("good")):
        await fleet.send("vault", each)
    results = await fleet.results(len(bad) + 1)
    assert results.pop("good")["status"] == "ok"
    assert {(each["error"]["code"], each["applied"]) for each in results.values()} == {
        ("malformed", "no")
    }
    assert "made for a call with another id" in results["moved"]["error"]["message"]
    assert vault.charged == [("good", CARD)]


async def test_the_largest_call_fits_when_sealed_and_an_output_is_masked_for_operators(fleet):
    await fleet.serve(Vault().toolset)
    client, admin = await fleet.client(), await fleet.admin()
    size = MAX_CALL_BYTES - 200
    assert (await client.call("sign_in", {"password": "x" * size})).output == size
    result = await client.call("charge", paying("a", "echo"), id="a")
    assert result.output["said"] == f"Paid by {CARD}"
    assert (await admin.story("a")).result.output["said"] == "Paid by [redacted]"
    await fleet.send("vault", {"id": "a", "tool": "charge", "arguments": paying("a", "echo")})
    sent = await fleet.read("results", 2, where=lambda each: each["id"] == "a")
    assert [each.keys() - Result.model_fields.keys() for each in sent] == [set(), set()]
    assert [each["output"] for each in sent] == [result.output] * 2


async def test_a_key_from_outside_takes_over_and_calls_wait_for_a_worker_that_has_it(fleet, caplog):
    vault, first, second = Vault(), new_key(), new_key()
    async with fleet.new_worker(vault.toolset):
        client = await fleet.client()
        asking = await client.submit("charge", paying("a", "ask"), id="a")
        await reach(fleet, "a", "awaiting")
        assert "a dump of it opens" in (await fleet.cli("doctor")).out
    async with fleet.new_worker(vault.toolset, sealing_key=first):
        assert await sealing_key(client) == public_key(first)
        assert (await fleet.sql("SELECT private_key FROM {schema}.sealing"))[0][0] is None
        assert places_with(first, await ledger_text(fleet)) == []
        rotated = await fleet.cli("sealing", "rotate", sealing_key=f"{second},{first}")
        assert public_key(second) in rotated.err
        await until(lambda: "lacks the private key" in caplog.text)
        waiting = await client.submit("charge", paying("b"))
        with pytest.raises(ToolrailError, match="lacks the private key"):
            await fleet.serve(vault.toolset, sealing_key=first)
        await (await fleet.admin()).approve("a")
        keyed = Vault()
        await fleet.serve(keyed.toolset, sealing_key=second)
        assert [(await each.result()).status for each in (asking, waiting)] == ["ok", "ok"]
    assert (vault.charged, sorted(keyed.charged)) == ([], [("a", CARD), ("b", CARD)])


async def test_a_lost_key_is_reported_and_can_be_given_up(fleet):
    vault, new = Vault(), new_key()
    async with fleet.new_worker(vault.toolset, sealing_key=new_key()):
        client = await fleet.client()
        asking = await client.submit("charge", paying("a", "ask"), id="a")
        await reach(fleet, "a", "awaiting")
    doctor = await fleet.cli("doctor", sealing_key=new)
    assert (doctor.code, "rotate --lost" in doctor.out) == (1, True)
    assert (await fleet.cli("sealing", "rotate", sealing_key=new)).code == 1
    assert (await fleet.cli("sealing", "rotate", "--lost", sealing_key=new)).code == 0
    await fleet.serve(vault.toolset, sealing_key=new)
    await (await fleet.admin()).approve("a")
    result = await asking.result()
    assert (result.status, result.applied, result.error.code) == ("dead", "no", "malformed")
    await client.tools()
    assert (await client.call("charge", paying("b"))).status == "ok"
    assert vault.charged == [("b", CARD)]


async def test_calls_that_were_stored_in_clear_are_sealed_before_any_new_one_runs(fleet):
    before, vault = Vault(sensitive=()), Vault()
    top_up = {"order": "a", "card": CARD}
    async with fleet.new_worker(before.toolset):
        client = await fleet.client()
        await client.call("top_up", top_up, id="done")
        await client.call("top_up", {"order": "b", "crad": CARD}, id="invalid")
        asking = await client.submit("charge", paying("c", "ask"), id="open")
        await reach(fleet, "open", "awaiting")
        await fleet.holds("NOT EXISTS (SELECT FROM {schema}.outbox)")
    assert places_with(CARD, await ledger_text(fleet)) == ["calls", "finished"]

    await fleet.serve(vault.toolset)
    assert places_with(CARD, await ledger_text(fleet)) == []
    await client.tools()
    assert (await client.call("top_up", top_up, id="done")).status == "ok"
    assert (await client.call("top_up", top_up)).duplicate_of == "done"
    await (await fleet.admin()).approve("open")
    assert (await asking.result()).status == "ok"
    assert vault.charged == [("c", CARD)]


async def test_a_worker_with_no_key_gives_up_partitions_that_need_one(fleet, tools):
    tools.read(name="ping", description="Answer.")(lambda: 1)
    key = new_key()
    await fleet.serve(Vault().toolset, sealing_key=key)
    keyless = await fleet.serve(tools)
    record = json.dumps({"id": "s", "tool": "ping"}).encode()
    sealed = seal(record, public_key(key), fleet.namespace)
    await fleet.send("kit", {"v": 2, "id": "s", "tool": "ping", "sealed": sealed})
    await until(lambda: not keyless._parts.is_fit())
    await fleet.serve(tools, sealing_key=key)
    assert (await fleet.results(1))["s"]["output"] == 1
