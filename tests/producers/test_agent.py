import asyncio
import json
import math

import pytest

from tests.support.chat import answers, completion, tool_call
from tests.support.desk import dead_address
from toolrail.producers import Agent, Budget, MemoryStore, Result

pytestmark = pytest.mark.asyncio(loop_scope="module")

DONE = completion(text="Done.")


def call(name, id="call_1", **arguments):
    return tool_call(name, json.dumps(arguments), id)


def agent(desk, **options):
    return Agent(model="openai-chat:m", client=desk.client, **options)


async def test_a_turns_calls_run_in_parallel_and_the_turn_goes_back_whole(desk, chat):
    turn = completion(
        call("hold", "a", page="parallel"),
        call("release", "b", page="parallel"),
        call("whoami", "c"),
        reasoning_content="A field that the SDK does not know.",
    )
    chat.script(turn, DONE)
    run = await agent(desk, instructions="Be brief.").run("Go.", principal={"id": "u"}, run_id="r")
    assert (run.status, run.text, run.turns, run.tokens) == ("done", "Done.", 2, 20)
    assert [(r.id, r.run_id) for r in run.results] == [(f"r:1.{n}", "r") for n in (1, 2, 3)]
    first, second = chat.requests
    assert (first["model"], first["tools"]) == ("m", second["tools"])
    offered = {tool["function"]["name"]: tool["function"]["parameters"] for tool in first["tools"]}
    assert offered == {entry.name: entry.input_schema for entry in await desk.client.tools()}
    assert second["messages"][:3] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go."},
        turn["choices"][0]["message"],
    ]
    held, opened, who = answers(second)
    assert (held, opened, json.loads(who)["principal"]["id"]) == ("released", "opened", "u")


async def test_errors_are_fed_back_with_what_to_do(desk, chat):
    told = [
        (call("append", pag="x"), "invalid_arguments", "page"),
        (tool_call("append", '{"page": "cut'), "invalid_arguments", "JSON"),
        (tool_call("append", '{"page": "\ud83d"}'), "invalid_arguments", "surrogate"),
        (call("apend", page="x"), "unknown_tool", "Did you mean append"),
        (call("x" * 1000), "unknown_tool", "The tools are"),
        (call(""), "unknown_tool", "The tools are"),
        (call("refuse", message="Ask later."), "refused", "Ask later."),
        (call("crash"), "outcome_unknown", "Do not send it again"),
    ]
    chat.script(completion(*(each[0] for each in told)), completion(call("echo", value=1)), DONE)
    run = await agent(desk).run("Go.")
    assert (run.status, run.reason) == ("done", None)
    assert run.results[-1].output == 1
    for (_, code, words), answer in zip(told, answers(chat.requests[1]), strict=True):
        assert answer.startswith(f"Error ({code})")
        assert words in answer
        assert "for the operator only" not in answer


async def test_reused_and_missing_provider_ids_are_separate_calls(desk, chat):
    turn = completion(*(call("append", id, page="reused") for id in ("x", "x", "", None)))
    chat.script(turn, turn, DONE)
    run = await agent(desk).run("Go.")
    assert (run.status, answers(chat.requests[-1])) == ("done", [*"12345678"])


@pytest.mark.parametrize("run_id", ["again", "long" * 100], ids=len)
async def test_a_run_id_used_again_repeats_no_write(desk, chat, run_id):
    chat.script(completion(call("append", page=run_id)), DONE)
    for _ in range(2):  # each with a store that has lost the run
        run = await agent(desk, store=MemoryStore()).run("Go.", run_id=run_id)
        assert (run.status, run.results[0].output) == ("done", 1)
    chat.script(completion(call("append", page=run_id, text="other")), DONE)
    run = await agent(desk, store=MemoryStore()).run("Go.", run_id=run_id)
    assert (run.status, len(chat.requests), desk.pages[run_id]) == ("failed", 1, [""])
    assert "An earlier run" in run.reason
    assert (run.results[0].status, run.pending) == ("rejected", [])


@pytest.mark.parametrize(
    ("field", "limit", "ran"),
    [("calls", 0, 0), ("calls", 5, 4), ("tokens", 25, 4), ("turns", 2, 2)],
)
async def test_a_budget_stops_a_model_that_goes_round_in_circles(desk, chat, field, limit, ran):
    page = f"{limit} {field}"
    chat.script(completion(call("append", page=page), call("append", page=page), tokens=10))
    run = await agent(desk, budget=Budget(**{field: limit})).run("Go.")
    assert (run.status, run.reason) == ("budget_exhausted", f"The budget of {page} ran out.")
    assert len(run.results) == len(desk.pages[page]) == ran


async def test_time_runs_out_on_a_slow_call_and_the_run_can_go_on(desk, chat, clocks):
    chat.script(
        completion(call("hold", page="slow"), call("append", page="slow"), call("echo")), DONE
    )
    async for run in agent(desk).stream("Go.", run_id="slow"):
        if isinstance(run, Result):
            clocks[0].reschedule(0)
    assert (run.status, [result.tool for result in run.results]) == ("budget_exhausted", ["echo"])
    assert run.pending[0] == "slow:1.1"
    assert "may still run: slow:1.1" in run.reason
    desk.gates["slow"].set()
    assert run.failed_writes == run.pending == ["slow:1.1", "slow:1.2"]
    run = await agent(desk).run(run_id="slow")
    assert (run.status, run.failed_writes, desk.pages["slow"]) == ("done", [], ["held", ""])


async def test_time_runs_out_on_a_silent_model(desk, chat):
    chat.reply = lambda request: asyncio.Event().wait()
    run = await agent(desk, budget=Budget(seconds=0.2)).run("Go.")
    assert (run.status, run.reason) == ("budget_exhausted", "The budget of 0.2 seconds ran out.")


async def test_a_budget_that_makes_no_sense_is_refused():
    for name, value in {"calls": -1, "seconds": math.inf, "tokens": 0, "turns": math.nan}.items():
        with pytest.raises(ValueError, match=name):
            Budget(**{name: value})


async def test_no_call_runs_from_a_turn_that_is_cut_off_or_ambiguous(desk, chat):
    whole = call("append", page="unrun")
    twice = json.dumps(completion(whole, tool_call("append", {"page": "a", "PAGE": "b"})))
    for reply, words in [
        (completion(whole, finish="length"), "cut off"),
        (completion(whole, finish="content_filter"), "cut off"),
        ((200, twice.replace("PAGE", "page").encode()), "more than once"),
        ((200, json.dumps(completion(whole)).encode()[:-20]), "not a chat completion"),
        ((200, b'{"choices": []}'), "not a chat completion"),
        ((401, b'{"error": {"message": "Wrong key."}}'), "Wrong key."),
    ]:
        chat.script(reply)
        run = await agent(desk).run("Go.")
        assert (run.status, run.results) == ("failed", [])
        assert words in run.reason
    chat.script(completion(tool_call("append", {"page": "unrun"}), finish="stop"), DONE)
    assert (await agent(desk).run("Go.")).results[0].output == 1


async def test_an_unreachable_model_fails_the_run(desk, chat, monkeypatch):
    with dead_address() as address:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        run = await agent(desk).run("Go.")
    assert run.status == "failed"
    assert f"No answer from {address}" in run.reason
