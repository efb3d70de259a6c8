import asyncio
import contextlib
import itertools
import json
import signal
import sys
from dataclasses import replace

import pytest

from tests.support.desk import dead_address
from tests.support.fleet import ROOT, Fleet, until
from tests.support.script import Script, call
from toolrail.producers import (
    Agent,
    Budget,
    FolderStore,
    MemoryStore,
    RunBusy,
    ToolrailError,
    Turn,
)
from toolrail.producers.postgres import PostgresStore

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Crash(BaseException):
    pass


class Crashing(MemoryStore):
    """Ends the run at its nth chance: just before a record is saved, or just after."""

    def __init__(self, at):
        super().__init__()
        self.chances, self.at = itertools.count(), at

    async def append(self, name, number, record):
        if next(self.chances) == self.at:
            raise Crash
        await super().append(name, number, record)
        if next(self.chances) == self.at:
            raise Crash


def chain(page):
    return Script(*(call("append", page=page, text=str(step)) for step in range(7)))


async def test_a_chain_that_ends_beside_any_record_goes_on_with_each_write_done_once(desk):
    async def play(at):
        model = chain(page := f"chain {at}")
        agent = Agent(model=model, client=desk.client, store=Crashing(at))
        with pytest.raises(Crash):
            await agent.run("Go.", run_id=page)
        run = await agent.run("Go.", run_id=page)
        assert (run.status, desk.pages[page]) == ("done", [*"0123456"])
        assert [result.output for result in run.results] == [*range(1, 8)]
        return len(model.seen)

    records = 1 + 7 * 4 + 3
    asked = await asyncio.gather(*map(play, range(2 * records)))
    assert sorted(asked) == [8] * (2 * records - 8) + [9] * 8  # only if its turn was not saved


KILLED = """
import asyncio, os, signal
from tests.support.script import Script, call
from toolrail.producers import Agent, Client

async def main(start):
    async with Client() as client:
        send, sends = client.submit_many, []

        async def send_and_die(calls, **options):
            pendings = await send(calls, **options)
            sends.append(calls)
            if len(sends) == 2 or start == 0:
                print(len(model.seen), flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
            return pendings

        client.submit_many = send_and_die
        model = Script(*(call("append", page="killed", text=str(n)) for n in range(7)))
        run = await Agent(model=model, client=client).run("Go.", run_id="killed")
        print(run.status, flush=True)

for start in range(8):
    if not os.fork():
        asyncio.run(main(start))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


async def test_a_process_killed_at_each_step_of_a_chain(desk):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", KILLED, cwd=ROOT, env=desk.fleet.env(), stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await process.communicate()
    # Each process asks the model for one turn, and never for one that was saved.
    assert printed.decode().split() == ["1", str(-signal.SIGKILL)] * 7 + ["done", "0"]
    assert desk.pages["killed"] == [*"0123456"]


@pytest.fixture(params=["folder", "postgres"])
def make_store(request, desk, tmp_path):
    if request.param == "folder":
        return lambda: contextlib.nullcontext(FolderStore(tmp_path))
    return lambda: PostgresStore(desk.fleet.postgres)


async def test_only_one_advances_a_run(desk, make_store, request):
    page = request.node.name
    model = Script(call("hold", page=page))
    async with make_store() as one, make_store() as other:
        first, second = (Agent(model=model, client=desk.client, store=s) for s in (one, other))
        running = asyncio.create_task(first.run("Go.", run_id=page))
        await until(lambda: desk.pages[page])
        for agent in (first, second):
            with pytest.raises(RunBusy):
                await agent.run("Go.", run_id=page)
        running.cancel()
        await asyncio.wait([running])
        desk.gates[page].set()
        run = await second.run(run_id=page)
        assert (run.status, desk.pages[page], len(model.seen)) == ("done", ["held"], 2)
        assert await first.run(run_id=page) == run
        async with one.lock(name := desk.fleet.namespace):
            await one.append(name, 0, "one")
        with pytest.raises(RunBusy):
            await other.append(name, 0, "other")
        assert await other.load(name) == ["one"]


async def test_a_store_that_fails_is_named_and_nothing_is_sent(desk, tmp_path):
    (tmp_path / "file").touch()
    with dead_address() as address:
        for store in FolderStore(tmp_path / "file"), PostgresStore(f"postgresql://u@{address}/d"):
            agent = Agent(model=(model := Script()), client=desk.client, store=store)
            with pytest.raises(ToolrailError, match="runs"):
                await agent.run("Go.")
            assert not model.seen


async def test_a_saved_run_is_its_owners_alone(desk, home):
    agent = Agent(model=Script("half \ud83d"), client=desk.client)
    assert (await agent.run("Go.", principal={"id": "a"}, run_id="../own")).text == "half \ud83d"
    for words, request in {
        "another prompt": {"prompt": "Stop.", "principal": {"id": "a"}, "run_id": "../own"},
        "belongs to another": {"prompt": "Go.", "principal": {"id": "b"}, "run_id": "../own"},
        "another principal": {"prompt": "More.", "after": "../own"},
        "No run": {"principal": {"id": "a", "tenant": "t"}, "run_id": "../own"},
    }.items():
        with pytest.raises(ToolrailError, match=words):
            await agent.run(**request)
    [first] = home.glob("runs/*/0.json")
    assert not (first.stat().st_mode | first.parent.stat().st_mode) & 0o077


async def test_a_later_releases_run_is_resumed_unless_it_could_be_misread(desk, home):
    def agent(**options):
        return Agent(model=Script(call("append", page="novel")), client=desk.client, **options)

    await agent(budget=Budget(turns=1)).run("Go.", run_id="novel")
    files = sorted(home.glob("runs/*/*.json"))
    saved = {file: json.loads(file.read_text()) | {"novel": 1} for file in files}
    tools = [each | {"effect": "novel"} for each in saved[files[0]]["tools"]]
    for file, change in (0, {"v": 2}), (0, {"tools": tools}), (-1, {"kind": "novel"}):
        files[file].write_text(json.dumps(saved[files[file]] | change))
        with pytest.raises(ToolrailError, match="later release"):
            await agent().run(run_id="novel")
        for path, record in saved.items():
            path.write_text(json.dumps(record))
    assert desk.pages["novel"] == []
    assert ((await agent().run(run_id="novel")).status, desk.pages["novel"]) == ("done", [""])


async def test_a_run_returns_for_approval_and_goes_on_elsewhere(desk):
    def agent():
        return Agent(model=model, client=desk.client)

    model = Script([call("sign", page="deed"), call("echo", value=1)])
    for _ in range(2):
        run = await agent().run("Go.", run_id="deed")
        assert (run.status, run.pending, len(run.results)) == ("awaiting_approval", ["deed:1.1"], 1)
        assert [notice.preview for notice in run.awaiting] == ["Sign deed."]
    await (await desk.fleet.admin()).approve("deed:1.1")
    await until(lambda: desk.pages["deed"])
    run = await agent().run(run_id="deed")
    assert (run.status, run.awaiting, run.failed_writes) == ("done", [], [])
    assert (model.told, desk.pages["deed"], len(model.seen)) == (["signed", "1"], ["signed"], 2)


async def test_decide_is_asked_once_for_each_call(desk):
    admin, asked = await desk.fleet.admin(), []

    async def decide(notice):
        asked.append(notice.key)
        if notice.key == "page:yes":
            await admin.approve(notice.id)
        else:
            await admin.deny(notice.id, reason="Not that one.")

    model = Script([call("sign", page="yes"), call("sign", page="no")])
    run = await Agent(model=model, client=desk.client, decide=decide).run("Go.", run_id="two")
    assert (run.status, run.failed_writes) == ("done", ["two:1.2"])
    assert sorted(asked) == ["page:no", "page:yes"]
    assert "Not that one." in model.told[1]


async def test_the_time_that_a_person_takes_to_decide_is_not_the_runs(desk, clocks):
    admin, due = await desk.fleet.admin(), []

    def note(*_):
        due.append(clocks[0].when())

    async def decide(notice):
        note()
        await admin.deny(notice.id)

    model = Script(call("sign", page="pondered"), call("echo"))
    await Agent(model=model, client=desk.client, decide=decide, check=note).run("Go.")
    before, meanwhile, after = due
    assert (meanwhile, after > before) == (None, True)


@pytest.mark.parametrize(
    ("old", "new"), [('"at":"20', '"at":"19'), ('"toolset":"desk"', '"toolset":"moved"')]
)
async def test_a_write_is_not_resent_once_its_id_may_be_forgotten(desk, home, old, new):
    agent = Agent(model=Script(call("sign", page="old")), client=desk.client)
    await agent.run("Go.", run_id="old")
    for path in home.glob("runs/*/*.json"):
        path.write_text(path.read_text().replace(old, new))
    *events, run = [event async for event in agent.stream(run_id="old")]
    assert (events, run.status, run.failed_writes) == ([], "escalated", ["old:1.1"])
    assert "may be forgotten" in run.reason


async def test_a_run_goes_on_after_a_cut_off_turn_or_with_a_larger_budget(desk):
    model = Script(Turn(calls=(call("append", page="more"),), cut_off="length"))
    assert (await Agent(model=model, client=desk.client).run("Go.", run_id="more")).turns == 1
    agent = Agent(model=chain("more"), client=desk.client, budget=Budget(calls=2))
    run = await agent.run(run_id="more")
    assert (run.status, desk.pages["more"]) == ("budget_exhausted", ["0", "1"])
    run = await Agent(model=chain("more"), client=desk.client).run(run_id="more")
    assert (run.status, run.turns, desk.pages["more"]) == ("done", 9, [*"0123456"])


async def test_a_run_continues_earlier_ones(desk):
    first = Turn(calls=(call("sign", page="later"),), native={"signed": True})
    waits = Agent(model=Script(first), client=desk.client)
    await waits.run("One.", run_id="one")
    agent = Agent(model=(model := Script()), client=desk.client)
    await agent.run("Two.", run_id="second", after="one")
    await agent.run("Three.", after="second")
    one, step, two, done, three = model.seen[-1].messages
    assert (one, step.turn, two, done.turn.text, three) == (
        "One.",
        first,
        "Two.",
        "Done.",
        "Three.",
    )
    assert "may still run" in step.answers[0].text
    await Agent(model=model, client=desk.client, instructions="New.").run("Two.", after="second")
    assert model.seen[-1].messages[1].turn == replace(first, native=None)


async def test_a_continued_run_makes_no_more_writes(desk):
    model = Script(call("append", page="handed on"))
    await Agent(model=model, client=desk.client, budget=Budget(calls=0)).run("Go.", run_id="short")
    agent = Agent(model=model, client=desk.client)
    await agent.run("Go on.", run_id="next", after="short")
    assert "'next' continued" in (await agent.run(run_id="short")).reason
    assert desk.pages["handed on"] == [""]


async def test_a_doubt_holds_for_the_whole_conversation(desk):
    agent = Agent(model=Script(call("tear", page="doubt")), client=desk.client)
    run = await agent.run("Again.", after=(await agent.run("Go.")).run_id)
    assert (run.results[0].error.code, desk.pages["doubt"]) == ("earlier_write_open", ["crash"])


async def test_a_run_that_awaits_approval_outlasts_its_workers(desk, tools, tmp_path):
    @tools.write(key=None, autonomy="confirm")
    async def pay() -> str:
        """Pay."""
        return "paid"

    async with Fleet(desk.fleet, tmp_path) as fleet:
        async with fleet.new_worker(tools):
            client, model = await fleet.client(), Script(call("pay"))
            await Agent(model=model, client=client).run("Go.", run_id="pay")
        run = await Agent(model=model, client=client, wait=0.05).run(run_id="pay")
        assert (run.status, run.pending, len(model.seen)) == ("failed", ["pay:1.1"], 1)
        await fleet.serve(tools)
        run = await Agent(model=model, client=client).run(run_id="pay")
        assert run.status == "awaiting_approval"


async def test_a_resumed_run_is_checked_with_the_roles_of_now(desk):
    roles, model = [], Script(call("echo"))
    stopped = Agent(model=model, client=desk.client, budget=Budget(calls=0))
    await stopped.run("Go.", run_id="roles", principal={"id": "u", "roles": ["admin"]})
    agent = Agent(
        model=model, client=desk.client, check=lambda c, _: roles.append(c.principal.roles)
    )
    await agent.run(run_id="roles", principal={"id": "u"})
    assert roles == [[]]
