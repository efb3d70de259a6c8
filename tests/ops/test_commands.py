"""Each command as a process. A test starts its processes together, since each takes a second."""

import json
from asyncio import gather

import pytest

from tests.support.chat import completion, tool_call
from tests.support.desk import dead_address

pytestmark = pytest.mark.asyncio(loop_scope="module")

NASTY = "\x1b[2J\x07\r\x9b\u202e [red]é[/] :smile:"
ESCAPED = r"\x1b[2J\x07\r\x9b\u202e [red]é[/] :smile:"


def assert_short_error(ran, words):
    assert (ran.code, ran.out) == (1, ""), ran.err
    assert ran.err.startswith("error: "), ran.err
    assert ran.err.count("\n") == 1, ran.err
    assert words in ran.err


def lines(*calls):
    return "".join(f"{json.dumps(call)}\n" for call in calls).encode()


async def test_call_prints_the_output_or_the_error_as_text(desk):
    cli = desk.fleet.cli
    text, failed, whole, slow = await gather(
        cli("call", "echo", json.dumps({"value": NASTY})),
        cli("call", "refuse", json.dumps({"message": NASTY})),
        cli("call", "whoami", "--id", "c-1", "--principal", "u", "--tenant", "t", "--json"),
        cli("call", "hold", '{"page": "call"}', "--id", "c-2", "--wait", "0.1"),
    )
    desk.gates["call"].set()
    assert (text.code, text.out, text.err) == (0, f"{ESCAPED}\n", "")
    assert (failed.code, failed.out, failed.err) == (1, "", f"error (refused): {ESCAPED}\n")
    assert (whole.code, whole.json["id"], whole.json["tenant"]) == (0, "c-1", "t")
    assert whole.json["output"]["principal"]["id"] == "u"
    assert_short_error(slow, "'c-2' has no result yet")


async def test_submit_takes_every_form_and_twice_repeats_nothing(desk, tmp_path):
    arguments = {"page": "file"}
    text = json.dumps(arguments)
    file = tmp_path / "calls.jsonl"
    file.write_bytes(
        lines(
            {"id": "w-1", "tool": "append", "arguments": arguments},
            tool_call("append", text, "same"),
            tool_call("append", text, "same"),
            {"type": "function_call", "call_id": "same", "name": "append", "arguments": text},
            {"type": "tool_use", "id": "same", "name": "append", "input": arguments},
        )
    )
    first = await desk.fleet.cli("submit", file, "--json")
    assert (first.code, first.err) == (0, "5 calls: 5 ok.\n")
    assert [result["output"] for result in first.lines] == [1, 2, 3, 4, 5]
    from_windows = b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n")
    again = await desk.fleet.cli("submit", "-", stdin=from_windows)
    assert again.out.splitlines() == [f"line {2 * n - 1}  ok  append  {n}" for n in range(1, 6)]
    assert len(desk.pages["file"]) == 5


async def test_submit_keeps_the_files_order_and_says_which_lines_went_wrong(desk):
    def append(page, id):
        return {"id": id, "tool": "append", "arguments": {"page": page}}

    slow = {"id": "s-1", "tool": "hold", "arguments": {"page": "submit"}}
    refused = {"id": "s-2", "tool": "refuse", "arguments": {"message": f"{NASTY}\n"}}
    many = [append(f"many-{n % 50}", f"m-{n}") for n in range(1200)]  # more than are in flight
    unreadable, mixed, large = await gather(
        desk.fleet.cli("submit", "-", stdin=lines(append("unsent", "u-1")) + b'{"id": '),
        desk.fleet.cli("submit", "-", "--wait", 2, stdin=lines(slow, refused)),
        desk.fleet.cli("submit", "-", "--json", stdin=lines(*many)),
    )
    desk.gates["submit"].set()
    assert (unreadable.code, unreadable.out, desk.pages["unsent"]) == (1, "", [])
    assert "line 2: it is not JSON" in unreadable.err
    assert mixed.code == 1
    assert mixed.out.splitlines()[0] == rf"line 2  error  refuse  refused: {ESCAPED}\n"
    assert "2 calls: 1 error, 1 with no result." in mixed.err
    assert "The first with no result is line 1," in mixed.err
    assert [result["output"] for result in large.lines] == [n // 50 + 1 for n in range(1200)]


async def test_chat_prints_the_run_and_its_id_repeats_nothing(desk, chat):
    turns = completion(tool_call("append", '{"page": "chat"}')), completion(text=NASTY)
    chat.script(*turns)
    words = "chat", "--model", "openai-chat:m", "--run-id", "r", "Go."
    whole, text = await desk.fleet.cli(*words, "--json"), await desk.fleet.cli(*words)
    assert (whole.code, whole.err) == (0, "")
    assert (whole.json["status"], whole.json["text"]) == ("done", NASTY)
    assert [result["output"] for result in whole.json["results"]] == [1]
    assert (text.code, text.out, text.err) == (0, f"{ESCAPED}\n", "ok  append  1\n")
    chat.script(completion(text="Half a", finish="length"))
    cut = await desk.fleet.cli(*words[:3], "Go.", "--json")
    assert (cut.code, cut.json["status"]) == (1, "failed")
    assert cut.err.startswith("failed: The model's turn was cut off")


async def test_tools_list(desk):
    table, whole = await gather(*(desk.fleet.cli("tools", "list", *f) for f in ([], ["--json"])))
    assert [entry["name"] for entry in whole.json] == sorted(desk.toolset.tools)
    rows = [" ".join(row.split()) for row in table.out.splitlines()]
    assert "append 1 desk at_most_once page:{page} page, text?" in rows


async def test_a_server_that_cant_be_reached_is_one_line(desk):
    cli, shop = desk.fleet.cli, "toolrail.tools.shop:shop"
    with dead_address() as closed:
        postgres = f"postgresql://user:hunter2@{closed}/db"
        cases = [
            (cli("call", "echo", kafka=closed), f"Kafka at {closed}"),
            (cli("submit", "-", stdin=b'{"id": "a", "tool": "b"}', kafka=closed), "Kafka at"),
            (cli("worker", shop, kafka=closed), "Kafka at"),
            (cli("worker", shop, postgres=postgres), "PostgreSQL"),
            (cli("demo", postgres=postgres), "PostgreSQL"),
            (cli("tools", "list", kafka="", postgres=""), "Run `toolrail up`"),
        ]
        runs = await gather(*(run for run, _ in cases))
    for ran, (_, words) in zip(runs, cases, strict=True):
        assert_short_error(ran, words)
        assert "hunter2" not in ran.err


async def test_worker_names_what_is_wrong_with_its_target(desk, tmp_path):
    (tmp_path / "mine.py").write_text("from toolrail.tools import Toolset\nreal = Toolset('a')")
    no_module, no_name = await gather(
        *(desk.fleet.cli("worker", target, cwd=tmp_path) for target in ("absent:a", "mine:typo"))
    )
    assert_short_error(no_module, "There is no module 'absent'")
    assert_short_error(no_name, "Write mine:real.")
