import json

import pytest

from tests.support.chat import completion, tool_call
from tests.support.script import Script, call
from toolrail.producers import Agent, FolderStore

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_conversation_shows_calls_asks_and_remembers(desk, chat):
    turns = [
        completion(tool_call("sign", '{"page": "will"}')),
        completion(text="Signed.\x1b[2J"),
        completion(tool_call("sign", '{"page": "cheque"}')),
        completion(text="Left unsigned."),
    ]
    chat.script(*turns)
    lines = b"Sign my will.\r\nperhaps\nY\n\nAnd the cheque.\nno\n"
    ran = await desk.fleet.cli("chat", "--model", "openai-chat:m", "--tool", "legal", stdin=lines)
    assert (ran.code, ran.out) == (0, "Signed.\\x1b[2J\nLeft unsigned.\n"), ran.err
    assert (desk.pages["will"], desk.pages["cheque"]) == (["signed"], [])
    for words in ("call  sign", "would do this: Sign will.", "ok  sign", "Not known to be applied"):
        assert words in ran.err
    asked = [each["content"] for each in chat.requests[-1]["messages"] if each["role"] == "user"]
    assert asked == ["Sign my will.", "And the cheque."]


async def test_a_saved_run_is_shown_without_secrets_and_becomes_a_case(desk, chat, tmp_path):
    admin = await desk.fleet.admin()
    model = Script(call("sign", page="lease", pn="7319"), call("sign", page="lease", pin="7319"))
    agent = Agent(
        model=model,
        client=desk.client,
        store=FolderStore(tmp_path),
        tools=["sign"],
        decide=lambda notice: admin.approve(notice.id),
    )
    await agent.run("Sign it. My PIN is 7319.", run_id="lease")
    words = "runs", "show", "lease", "--store", tmp_path
    shown, case = await desk.fleet.cli(*words), await desk.fleet.cli(*words, "--as-eval")
    assert "7319" not in shown.out + case.out
    lines = shown.out.splitlines()
    assert (lines[0], lines[3][:21]) == (
        "request: Sign it. My PIN is [redacted].",
        "    invalid_arguments",
    )
    assert lines[-3:] == ['    ok  "signed"', "turn 3: Done.", "done"]
    [expected] = case.json["calls"]
    assert expected["arguments"] == {"page": "lease", "pin": "[redacted]"}
    (file := tmp_path / "case.jsonl").write_text(case.out)
    made = tool_call("sign", json.dumps(expected["arguments"]))
    chat.script(completion(made), completion(text="Done."))
    scored = await desk.fleet.cli("eval", file, "--model", "openai-chat:m", "--min", "arguments=1")
    assert scored.code == 0, scored.err
