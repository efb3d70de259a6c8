"""GPT-4o's calls in tau-bench's airline conversations, which are kept outside the project."""

import asyncio
import json
from collections import defaultdict

import pytest

from tests.support.chat import answers, completion, turns_taken
from tests.support.fleet import ROOT, Fleet
from toolrail.producers import Agent
from toolrail.tools import Toolset

RECORDING = ROOT.parent / "shared" / "recorded-airline" / "calls.jsonl"

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(not RECORDING.exists(), reason="the recording is absent"),
]

TYPES = {str: "string", int: "integer", list: "array"}
WRITES = ("book_", "cancel_", "send_", "transfer_", "update_")


def parsed(row):
    function = row["tool_call"]["function"]
    return function["name"], json.loads(function["arguments"])


def airline(conversations, ran):
    """A tool gives the next recorded result of its principal, if the call is the recorded one.

    It goes by what has run, and never by the call's id, which is the thing under test.
    """
    toolset = Toolset("airline")
    examples = dict(parsed(row) for rows in conversations.values() for row in rows)
    for name, example in examples.items():

        async def replay(ctx, arguments, name=name):
            earlier = ran[ctx.principal.id]
            row = conversations[ctx.principal.id][len(earlier)]
            earlier.append(toolset)
            return row["result"] if parsed(row) == (name, arguments) else "not the recorded call"

        field = next((each for each in ("reservation_id", "user_id") if each in example), None)
        toolset.add(
            name=name,
            description="As recorded.",
            schema={
                "type": "object",
                "properties": {key: {"type": TYPES[type(value)]} for key, value in example.items()},
                "required": list(example),
            },
            handler=replay,
            effect="at_most_once" if name.startswith(WRITES) else "read",
            key=field and f"{field}:{{{field}}}",
        )
    return toolset


async def test_each_recorded_call_gets_its_own_result(stack, chat, tmp_path):
    conversations, ran = defaultdict(list), defaultdict(list)
    for row in map(json.loads, RECORDING.read_bytes().splitlines()):
        conversations[str(row["conversation"])].append(row)
    recorded = {name: [row["result"] for row in rows] for name, rows in conversations.items()}
    told = {}

    def reply(request):
        name, turn = request["messages"][0]["content"], turns_taken(request)
        told[name] = answers(request)
        rows = conversations[name]
        return completion(rows[turn]["tool_call"]) if turn < len(rows) else completion(text="Bye.")

    chat.reply = reply
    async with Fleet(stack.running(), tmp_path) as fleet:
        toolsets = [airline(conversations, ran) for _ in range(2)]
        await asyncio.gather(*map(fleet.serve, toolsets))
        agent = Agent(model="openai-chat:recorded", client=await fleet.client())
        runs = await asyncio.gather(
            *(agent.run(name, principal={"id": name}) for name in conversations)
        )

    assert {(run.status, run.reason) for run in runs} == {("done", None)}
    assert told == recorded
    assert [[result.output for result in run.results] for run in runs] == [*recorded.values()]
    attempts = [toolset for each in ran.values() for toolset in each]
    assert (len(attempts), set(attempts)) == (1164, set(toolsets))
