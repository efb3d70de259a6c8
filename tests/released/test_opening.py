"""What release 0.1.0 has stored keeps its meaning. write.py tells how each call came about."""

import re

import httpx
import pytest

from tests.released.load import TOKEN, released_fleet
from tests.released.toolset import Clerk, bank
from tests.support.fleet import ROOT, until
from toolrail.infra.stack.ports import free_ports
from toolrail.producers import Agent, FolderStore
from toolrail.producers.postgres import PostgresStore

ANN = {"id": "ann", "tenant": "acme", "roles": ["clerk"]}
WROTE = "ok", "yes", None
UNKNOWN = "dead", "unknown", "outcome_unknown"
CANCELLED = "error", "no", "cancelled"

# Status, applied and code, once a worker has done all that needs no operator.
BY_ITSELF = {
    **{f"done-{tool}": WROTE for tool in ("deposit", "charge", "wire", "greet", "audit")},
    **{f"behind-{tool}": WROTE for tool in ("balance", "deposit", "charge", "wire")},
    **dict.fromkeys(["greeted", "incoming", "approved", "unread-1", "unread-2"], WROTE),
    **dict.fromkeys(["backend-0", "backend-1", "in-folder:1.1", "in-postgres:1.1"], WROTE),
    "done-balance": ("ok", None, None),
    "running-balance": ("ok", None, None),
    "running-deposit": WROTE,
    "running-charge": WROTE,
    "running-wire": UNKNOWN,
    "refused": ("error", "no", "frozen"),
    "denied": ("error", "no", "denied"),
    "cancelled": CANCELLED,
    "dead-deposit": ("dead", "no", "retries_exhausted"),
    "dead-charge": ("dead", "unknown", "retries_exhausted"),
    "dead-wire": UNKNOWN,
    "held": ("dead", "no", "retries_exhausted"),
}
WAITING_FOR = {
    "behind-held": "behind",
    "awaiting": "approval",
    "in-folder:2.1": "approval",
    "backing-off": "backoff",
    "limited": "limit",
    "paused": "pause",
    "in-postgres:2.1": "pause",
}
IN_THE_END = (
    dict.fromkeys(WAITING_FOR, WROTE)
    | BY_ITSELF
    | dict.fromkeys(["running-wire", "dead-deposit", "dead-charge", "dead-wire", "held"], WROTE)
    | dict.fromkeys(["backing-off", "limited"], CANCELLED)
)
EFFECTS = {
    "done": ["done-deposit", "done-charge", "done-wire", "done-greet", "done-audit"],
    "running-balance": ["behind-balance"],
    "running-deposit": ["running-deposit", "behind-deposit", "unread-1", "unread-2"],
    "running-charge": ["running-charge", "behind-charge"],
    "running-wire": ["running-wire", "behind-wire", "approved"],
    "held": ["held", "behind-held"],
    "in-folder": ["in-folder:1.1", "in-folder:2.1"],
    "in-postgres": ["in-postgres:1.1", "in-postgres:2.1"],
    **{id: [id] for id in ("greeted", "incoming", "awaiting", "paused")},
    **{id: [id] for id in ("dead-deposit", "dead-charge", "dead-wire")},
}


@pytest.fixture
async def released(stack, tmp_path):
    async with released_fleet(stack.running() or stack.up(), tmp_path) as fleet:
        yield fleet


def outcome(result):
    return result["status"], result["applied"], result["error"] and result["error"]["code"]


async def assert_outcomes(fleet, admin, expected):
    """Both in the ledger and, at the same revision, in the results topic."""

    async def ended():
        return expected.keys() <= {c.id for c in await admin.calls(limit=100) if c.finished_at}

    await until(ended)
    stories = {id: await admin.story(id) for id in expected}
    assert {id: outcome(story.result.model_dump()) for id, story in stories.items()} == expected
    unseen = {(id, story.revision) for id, story in stories.items()}

    def is_new(result):
        seen = result["id"], result["revision"]
        return seen in unseen and not unseen.remove(seen)

    published = await fleet.read("results", len(unseen), where=is_new)
    assert {result["id"]: outcome(result) for result in published} == expected


async def run(fleet, *words):
    ran = await fleet.cli(*words)
    assert ran.code == 0, ran.err
    return ran


async def test_every_stored_call_and_run_is_finished_with_each_effect_once(released):
    client = await released.client()
    assert {tool.name for tool in await client.tools()} == set(bank.tools)  # as they were stored
    await released.serve(bank, lease_seconds=3, stuck_seconds=5)
    admin = await released.admin()

    await assert_outcomes(released, admin, BY_ITSELF)
    for id, reason in WAITING_FOR.items():
        assert [wait.reason for wait in (await admin.story(id)).waits] == [reason], id
    story = (await run(released, "calls", "show", "awaiting", "--json")).json
    assert story["arguments"] == {"account": "awaiting", "pin": "[redacted]"}
    assert [each.actor for each in (await admin.story("denied")).events if each.actor] == ["olga"]

    again = await client.call("deposit", {"account": "done"}, id="done-deposit", principal=ANN)
    assert (again.output, again.attempts) == ({"changed": "done"}, 1)
    other = await client.call("deposit", {"account": "other"}, id="done-deposit", principal=ANN)
    assert other.error.code == "id_conflict"
    repeat = await client.call("greet", {"account": "greeted"}, principal=ANN)
    assert repeat.duplicate_of == "greeted"

    (malformed,) = [letter async for letter in admin.dead_letters(code="malformed")]
    await admin.discard(malformed.id)
    for id in ("dead-wire", "running-wire"):
        await admin.resolve(id, applied=True)
    for id in ("dead-deposit", "held"):
        await admin.replay_one(id)
    await admin.replay_one("dead-charge", include_unknown=True)
    for id in ("awaiting", "in-folder:2.1"):
        await admin.approve(id, by="olga")
    for id in ("backing-off", "limited"):
        assert await admin.cancel(id) == "cancelled"
    await run(released, "resume", "--tool", "rename")

    async with PostgresStore(released.postgres) as postgres:
        for run_id, store, tool in [
            ("in-folder", FolderStore(released.folder / "runs"), "close"),
            ("in-postgres", postgres, "rename"),
        ]:
            await assert_outcomes(released, admin, {f"{run_id}:2.1": WROTE})
            model = Clerk(run_id, "wire", tool)
            agent = Agent(model=model, client=client, store=store, keep_seconds=None)
            resumed = await agent.run(run_id=run_id, principal=ANN)
            assert (resumed.status, resumed.text, model.asked) == ("done", "Done.", [2])
            assert [result.output for result in resumed.results] == [{"changed": run_id}] * 2

    await assert_outcomes(released, admin, IN_THE_END)
    assert [letter async for letter in admin.dead_letters()] == []
    assert {call.state for call in await admin.calls(limit=100)} == {"done"}
    rows = await released.sql(
        """SELECT account, array_agg(call_id ORDER BY number), array_agg(token ORDER BY number)
        FROM effects GROUP BY account"""
    )
    effects = {account: ids for account, ids, _ in rows}
    assert sorted(effects.pop("backend")) == ["backend-0", "backend-1"]  # from two partitions
    assert effects == EFFECTS
    assert all(tokens == sorted(set(tokens)) for _, _, tokens in rows)


async def test_a_stored_api_key_opens_its_stored_calls_after_a_migration(released):
    await run(released, "migrate")
    gateway = await released.start("serve", "--port", "0")
    await gateway.logged("ready:")
    url = re.search(r"http://[\d.:]+", gateway.log.partition("ready:")[2])[0]
    async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
        path = "/v1/calls/bank/done-wire"
        assert (await http.get(path)).status_code == 401
        answer = await http.get(path, headers={"Authorization": f"Bearer {TOKEN}"})
    assert (answer.status_code, outcome(answer.json())) == (200, WROTE)


async def test_the_changelogs_upgrade_works(released, monkeypatch):
    monkeypatch.setenv(
        "TOOLRAIL_SEALING_KEY", (await run(released, "sealing", "new-key")).out.strip()
    )
    script = re.search(r"```sh\n(.*?)```", (ROOT / "CHANGELOG.md").read_text(), re.DOTALL)[1]
    main, metrics = map(str, free_ports(2))
    ours = {"MODULE:TOOLSET": "tests.released.toolset:bank", "8000": main, "9100": metrics}
    for line in script.strip().splitlines():
        _, *words = (ours.get(word, word) for word in line.split())
        if words[-1] == "&":
            await (await released.start(*words[:-1])).logged("ready:")
        else:
            await run(released, *words)
    client = await released.client()
    again = await client.call("deposit", {"account": "done"}, id="done-deposit", principal=ANN)
    assert (again.output, again.attempts) == ({"changed": "done"}, 1)
    assert (await client.call("deposit", {"account": "new"}, principal=ANN)).applied == "yes"
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (
            "toolrail_backlog_calls" in (await http.get(f"http://127.0.0.1:{metrics}/metrics")).text
        )
