import json

import pytest
from pydantic import BaseModel, PositiveInt

from tests.support.script import Script, call
from toolrail.producers import (
    Agent,
    Budget,
    Call,
    Notice,
    Prices,
    Result,
    ToolrailError,
    Turn,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def play(desk, *turns, run_id=None, **options):
    model = Script(*turns)
    return await Agent(model=model, client=desk.client, **options).run("Go.", run_id=run_id), model


def codes(run):
    return [result.error.code if result.error else "ok" for result in run.results]


async def test_a_stream_tells_what_happens_and_the_model_hears_of_no_backoff(desk):
    model = Script(Turn(text="Looking.", calls=(call("flaky", page="stream"),)))
    events = []
    async for event in Agent(model=model, client=desk.client).stream("Go."):
        if isinstance(event, Notice) and event.kind == "started":
            continue
        if isinstance(event, Notice):
            desk.gates["stream"].set()
        events.append(event)
    text, sent, notice, result, last, run = events
    assert (text, type(sent), notice.kind, type(result)) == ("Looking.", Call, "retrying", Result)
    assert (last, run.results, model.told) == ("Done.", [result], ["at last"])


async def test_three_invalid_turns_in_a_row_escalate(desk):
    bad, good = call("append", pag="x"), call("echo")
    run, _ = await play(desk, bad, bad, [bad, good], bad, call("nothing"), good)
    assert run.status == "done"
    run, model = await play(desk, bad, call("nothing"), bad, good)
    assert (run.status, len(model.seen)) == ("escalated", 3)


async def test_check_sees_read_arguments_and_may_refuse(desk):
    async def check(call, conversation):
        if call.arguments["page"] not in conversation.prompt:
            return "Nobody named that page."

    turn = [call("append", page="invented"), call("append", pag="Go"), call("append", page="Go")]
    run, model = await play(desk, turn, check=check)
    assert codes(run) == ["refused_by_check", "invalid_arguments", "ok"]
    assert ("Nobody named that page." in model.told[0], desk.pages["invented"]) == (True, [])
    with pytest.raises(TypeError, match="check must return"):
        await play(desk, call("append", page="invented"), check=lambda *_: False)
    assert desk.pages["invented"] == []


async def test_a_failed_call_runs_again_with_a_note_and_is_not_hidden_by_the_text(desk):
    stuck = call("tear", page="stuck", how="badly")
    run, model = await play(desk, stuck, stuck, "All torn.", run_id="stuck")
    assert (run.status, run.failed_writes) == ("done", ["stuck:2.1"])
    assert ["already failed" in text for text in model.told] == [False, True]
    assert desk.pages["stuck"] == ["badly"] * 2


async def test_only_the_same_write_makes_up_for_a_failed_one(desk):
    stuck, well = (call("tear", page="mend", how=how) for how in ("badly", "well"))
    for turns, failed in [
        ([call("tear"), well], []),
        ([call("taer", **well.arguments), well], []),
        ([stuck, well], ["1.1"]),
        ([[call("tear"), well]], ["1.1"]),
        ([call("append", page="mend"), well], ["1.1"]),
    ]:
        run, _ = await play(desk, *turns, tools=["tear"])
        assert [id.partition(":")[2] for id in run.failed_writes] == failed, turns


async def test_no_call_runs_from_a_turn_that_was_to_have_none(desk):
    write = call("append", page="summary")
    run, _ = await play(desk, write, write, checkpoint_every=1)
    assert (codes(run), desk.pages["summary"]) == (["ok", "unknown_tool"], [""])


async def test_after_an_unknown_write_its_tool_is_refused_on_that_key(desk):
    crash, well = call("tear", page="torn"), call("tear", page="torn", how="well")
    others = [call("tear", page="whole", how="well"), call("append", page="torn", text="x")]
    run, _ = await play(desk, [crash, well], [well, *others], run_id="torn")
    assert codes(run) == ["outcome_unknown", *["earlier_write_open"] * 2, "ok", "ok"]
    assert (desk.pages["torn"], run.failed_writes[0]) == (["crash", "x"], "torn:1.1")


async def test_an_unanswered_write_is_not_sent_again(desk):
    hold = call("hold", page="late")
    run, model = await play(desk, hold, hold, wait=0.05, run_id="late")
    desk.gates["late"].set()
    assert (run.status, run.pending, codes(run)) == ("done", ["late:1.1"], ["earlier_write_open"])
    assert ("may still run" in model.told[0], run.failed_writes[0]) == (True, "late:1.1")


async def test_a_result_that_comes_after_the_wait_is_still_recorded(desk):
    class Patient(Script):
        async def respond(self, conversation):
            if conversation.steps:
                desk.gates["tardy"].set()
                await desk.client.call("append", {"page": "tardy"})  # answered after the hold
            return await super().respond(conversation)

    model = Patient(call("hold", page="tardy"))
    run = await Agent(model=model, client=desk.client, wait=0.05).run("Go.")
    assert "may still run" in model.told[0]
    assert (codes(run), run.pending, run.failed_writes) == (["ok"], [], [])


async def test_a_policy_can_end_the_run_at_a_failed_step(desk):
    stuck, well = (call("tear", page="policy", how=how) for how in ("badly", "well"))
    run, model = await play(desk, call("tear"), [stuck, well], on_failure="stop")
    assert (run.status, len(model.seen), desk.pages["policy"]) == ("failed", 2, ["badly"])
    assert "It is stuck." in run.reason


async def test_cost_is_counted_at_the_given_prices(desk):
    turn = Turn(calls=(call("echo"),), tokens=10**6, output_tokens=10**5, cache_read_tokens=500_000)
    prices, budget = Prices(input=2, output=10, cache_read=0.2), Budget(cost=3, tokens=10**9)
    run, _ = await play(desk, turn, turn, turn, prices=prices, budget=budget)
    assert (run.status, len(run.results)) == ("budget_exhausted", 1)
    assert run.cost == pytest.approx(2 * (0.8 + 1 + 0.1))


class Verdict(BaseModel):
    pages: PositiveInt


async def test_a_typed_answer_is_validated_and_must_stand_alone(desk):
    early = [call("echo"), call("final_answer", pages=1)]
    wrong, right = call("final_answer", pages=0), call("final_answer", pages="2")
    run, model = await play(desk, early, "Two.", wrong, right, output=Verdict)
    assert (run.status, run.output, len(run.results)) == ("done", Verdict(pages=2), 1)
    assert "final_answer" in model.seen[2].messages[-1]
    assert ["Error" in text for text in model.told] == [False, True, True]
    run, _ = await play(desk, output=Verdict)
    assert (run.status, run.output) == ("escalated", None)


async def test_a_long_output_is_cut_and_paged(desk):
    rows = [{"n": n, "text": "word " * 10} for n in range(9)]
    pages = [call("read_saved_output", call="long:1.1", page=page) for page in (2, 3, 4)]
    run, model = await play(
        desk, call("echo", value=rows), pages, max_output_chars=250, run_id="long"
    )
    *shown, past = model.told
    assert 'page 1 of 3. For more, call read_saved_output with {"call": "long:1.1"' in shown[0]
    lines = [line for text in shown for line in text.splitlines()[:-1]]
    assert [json.loads(line.partition(" = ")[2]) for line in lines] == rows
    assert ("last page is 3" in past, run.results[0].output) == (True, rows)
    offers = [{tool.name for tool in seen.tools} for seen in model.seen]
    assert offers[1] - offers[0] == {"read_saved_output"}


async def test_a_tools_view_comes_first(desk):
    whole = call("read_saved_output", call="view:1.1", page=1)
    _, model = await play(desk, call("index"), whole, run_id="view")
    assert model.told[0].startswith('{"rows": [{"id": 1}, {"id": 2}]}\n[This is a short view.')
    assert "longer" in model.told[1]


async def test_tools_are_narrowed_by_tag_and_by_phase(desk):
    def phase(run):
        return ["append"] if any(result.status == "ok" for result in run.results) else ["echo"]

    write = call("append", page="phase")
    run, model = await play(
        desk,
        [write, call("crash"), call("echo")],
        write,
        tools=["legal", "echo", "append"],
        phase=phase,
        tool_choice="echo",
    )
    assert codes(run) == ["unknown_tool", "unknown_tool", "ok", "ok"]
    first, second, last = model.seen
    assert [[t.name for t in seen.tools] for seen in (first, second)] == [["echo"], ["append"]]
    assert [t.name for t in last.all_tools] == ["append", "echo", "sign", "read_saved_output"]
    assert (first.tool_choice, second.tool_choice) == ("echo", "auto")
    assert last.messages[: len(second.messages)] == second.messages
    said = [message[-7:] for message in last.messages if isinstance(message, str)]
    assert said == ["Go.", ": echo.", "append."]
    with pytest.raises(ToolrailError, match="name or tag 'lgeal'"):
        await play(desk, tools=["lgeal"])


async def test_tools_are_chosen_by_relevance_to_the_whole_conversation(desk):
    agent = Agent(model=(model := Script()), client=desk.client, max_tools=1)
    await agent.run("Yes.", after=(await agent.run("It needs signing.")).run_id)
    assert [[tool.name for tool in seen.tools] for seen in model.seen] == [["sign"]] * 2


async def test_checkpoints_ask_for_a_summary_and_go_on(desk):
    echo = call("echo")
    run, model = await play(desk, echo, echo, "So far, two.", echo, checkpoint_every=2)
    assert [seen.tool_choice for seen in model.seen] == ["auto", "auto", "none", "auto", "auto"]
    assert ("sum up" in model.seen[2].messages[-1], run.text, len(run.results)) == (
        True,
        "Done.",
        3,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"budget": Budget(cost=1)},
        {"on_failure": "halt"},
        {"tools": "echo"},
        {"max_tools": 0},
        {"wait": None},
    ],
    ids=lambda options: min(options),
)
async def test_an_option_that_makes_no_sense_is_refused(desk, options):
    with pytest.raises(ValueError, match=min(options)):
        Agent(model=Script(), client=desk.client, **options)
