"""Runs that go on by themselves, and streams that a browser can come back to."""

import asyncio
import contextlib
import json

import pytest

from tests.support.chat import completion
from tests.support.fleet import until
from tests.support.script import Script, call
from toolrail.producers import Agent, MemoryStore, Turn
from toolrail.producers.agent import agent as agent_module
from toolrail.producers.agent import loop, serving
from toolrail.tools import Toolset

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(serving, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(agent_module, "FOLLOW_SECONDS", 0.02)
    monkeypatch.setattr(loop, "RETRY_SECONDS", (0, 0))


@contextlib.asynccontextmanager
async def served(agent, **options):
    runs = asyncio.Queue()
    task = asyncio.create_task(agent.serve(on_run=runs.put, **options))
    try:
        yield runs
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


@pytest.mark.parametrize("decided_first", [True, False])
async def test_a_run_goes_on_when_its_call_is_approved(desk, decided_first):
    page, admin = f"served-{decided_first}", await desk.fleet.admin()
    model = Script(call("sign", page=page), call("whoami"), "Signed.")
    who = {"id": "ann", "tenant": "acme", "roles": ["old"]}
    run = await Agent(model=model, client=desk.client).run("Sign.", principal=who)
    if decided_first:
        await admin.approve(run.awaiting[0].id)
        await until(lambda: desk.pages[page])
    other = Agent(model=model, client=await desk.fleet.client())
    async with served(other, principal=lambda saved: who | {"roles": ["new"]}) as runs:
        if not decided_first:
            await until(lambda: len(other.client._inbox._watched) == 1)
            await admin.approve(run.awaiting[0].id)
        done = await runs.get()
    assert (done.run_id, done.status, done.text) == (run.run_id, "done", "Signed.")
    assert (desk.pages[page], done.results[1].output["principal"]["roles"]) == (["signed"], ["new"])


async def test_another_agents_runs_are_left_alone(desk, caplog):
    admin, ids = await desk.fleet.admin(), {}
    for name, options in (
        ("named", {"name": "x"}),
        ("checked", {"check": lambda *_: None}),
        ("own", {}),
    ):
        model = Script(call("sign", page=name))
        ids[name] = await Agent(model=model, client=desk.client, **options).run("Sign.")
        await admin.approve(ids[name].awaiting[0].id)
    server = serving.Server(own := Agent(model=model, client=desk.client), own.store, None)
    waiting = [await server._waiting(name) for name in await own.store.names()]
    assert [each.run_id for each in waiting if each] == [ids["own"].run_id]
    assert "had a check" in caplog.text


class Writer:
    """Words each turn anew when it is asked again."""

    def __init__(self, page):
        self.page, self.asked = page, 0

    async def respond(self, conversation):
        self.asked += 1
        pieces = [f"try {self.asked}", " \ud83d", "\ude00 ", f"turn {len(conversation.steps)}."]
        for piece in pieces:
            conversation.on_text(piece)
            await asyncio.sleep(0.002)
        calls = () if conversation.steps else (call("append", page=self.page),)
        return Turn(text=json.loads(json.dumps("".join(pieces))), calls=calls)


def shown(events):
    """As a page would put them together."""
    lines, turn = [], ""
    for event in events:
        if event.type == "text":
            turn += event.data["text"]
        elif event.type != "notice":
            lines += [turn] * bool(turn and event.type != "discard")
            lines, turn = lines + [event.type] * (event.type != "discard"), ""
    return json.loads(json.dumps(lines))


@pytest.mark.parametrize("lost_after", range(1, 11))
async def test_a_reader_who_comes_back_sees_each_thing_once(desk, lost_after):
    id, store, seen = f"events-{lost_after}", MemoryStore(), []
    agent = Agent(model=Writer(id), client=desk.client, store=store)
    async with contextlib.aclosing(agent.events("Go.", run_id=id)) as events:
        while len(seen) < lost_after:
            seen += [each for each in [await anext(events)] if each.type != "notice"]
    seen += [each async for each in agent.events("Go.", run_id=id, last=str(seen[-1].number))]
    first, second = (step.turn.text for step in (await agent.run(run_id=id)).steps)
    assert shown(seen) == [first, "call", "result", second, "stopped"]
    assert shown([each async for each in agent.events(run_id=id)]) == shown(seen)
    numbers = [each.number for each in seen if each.type != "notice"]
    assert (numbers, desk.pages[id]) == (sorted(set(numbers)), [""])
    assert [each async for each in agent.events(run_id=id, last=numbers[-1])] == []


async def test_a_reader_follows_a_run_that_is_under_way_elsewhere(desk):
    agent = Agent(model=Script(call("hold", page="far"), "Held."), client=desk.client)
    running = asyncio.create_task(agent.run("Hold.", run_id="far"))
    await until(lambda: desk.pages["far"])
    types = []
    async for event in agent.events(run_id="far"):
        types.append(event.type)
        desk.gates["far"].set()
    assert (types, (await running).text) == (["call", "result", "text", "stopped"], "Held.")


@pytest.mark.parametrize(("faults", "status"), [(2, "done"), (3, "failed")])
async def test_a_turn_that_a_passing_fault_cut_off_is_asked_again(desk, faults, status):
    class Overloaded(Script):
        async def respond(self, conversation):
            self.seen.append(conversation)
            cut_off = "overloaded" if len(self.seen) <= faults else None
            conversation.on_text("So")
            return Turn(text="So", cut_off=cut_off, is_transient=bool(cut_off))

    agent = Agent(model=Overloaded(), client=desk.client)
    events = [each async for each in agent.events("Go.", run_id=f"busy-{faults}")]
    assert (shown(events), events[-1].data["status"]) == (
        ["So"] * (faults < 3) + ["stopped"],
        status,
    )


async def test_tools_are_selected_at_the_providers_limit(desk, chat):
    many = Toolset("many", partitions=1)
    for number in range(140):
        many.read(name=f"t{number}", description=f"Give colour{number}.")(lambda: 1)
    await desk.fleet.serve(many)
    chat.script(completion(text="Done."))
    await Agent(model="openai-chat:m", client=desk.client).run("Give colour99.")
    names = [tool["function"]["name"] for tool in chat.requests[0]["tools"]]
    assert (len(names), "t99" in names) == (127, True)


async def test_an_agent_for_each_request_lists_its_store_once(desk, monkeypatch):
    listings, names = [], (agent := Agent(model=Script(), client=desk.client)).store.names
    monkeypatch.setattr(type(agent.store), "names", lambda self: listings.append(1) or names())
    for _ in range(3):
        await Agent(model=Script(), client=desk.client).run("Hello.")
    assert listings == [1]
