import asyncio
import json

import pytest
from typer.testing import CliRunner

from tests.docs.scripted_model import scripted_model
from tests.support.fleet import ROOT
from tests.support.script import call
from toolrail.contracts.messages import ToolSpec
from toolrail.infra.errors import ToolrailError
from toolrail.ops.cli import app
from toolrail.ops.measure.cases import read_cases
from toolrail.ops.measure.check import check_tools
from toolrail.ops.measure.evaluation import evaluate
from toolrail.producers.agent.model import ToolCall, Turn

DATA = (ROOT / "examples/eval/cases.jsonl").read_bytes()
CASES = {case.name: case for case in read_cases(DATA)}
WRITTEN = {fields["name"]: fields for fields in map(json.loads, DATA.splitlines())}
FIRST = WRITTEN["shop/status"]


class OneByOne:
    """Makes one call a turn. `None` ends a case."""

    def __init__(self, calls):
        self.calls = iter(calls)
        self.told = []

    async def respond(self, conversation):
        self.told = [answer.text for step in conversation.steps for answer in step.answers]
        call = next(self.calls, None)
        return Turn(calls=(call,)) if call else Turn(text="Done.")


def right(name):
    return [ToolCall(c["tool"], json.dumps(c["arguments"])) for c in WRITTEN[name]["calls"]]


def lines(*cases):
    return "\n".join(map(json.dumps, cases)).encode()


async def test_a_perfect_model_scores_everything():
    model = OneByOne(each for name in CASES for each in [*right(name), None])
    report = await evaluate(CASES.values(), model, name="perfect")
    assert report.misses == []
    assert [score.share for score in report.measures.values()] == [1, 1, 1, 1]
    assert report.measures["selection"].total == report.cases >= 60
    assert report.measures["arguments"].total == sum(len(c.calls) for c in CASES.values())
    assert list(report.chains_by_length) == [2, 3, 4, 5, 6, 7]
    assert {case.labelled_by for case in CASES.values()} == {"model"}


def test_the_tools_of_the_examples_are_clean():
    tools = [tool for fields in WRITTEN.values() for tool in fields.get("tools", ())]
    assert check_tools(ToolSpec(**{"key": None, "toolset": "x"} | tool) for tool in tools) == []


LOOK, REFUND, CONFIRM = right("shop/half-and-confirm")
PAY, CHECK = right("travel/payment-time-out")
CHAIN = "shop/half-and-confirm"


@pytest.mark.parametrize(
    ("name", "calls", "lost"),
    [
        ("shop/status", [], "selection"),
        ("shop/status", [call("search_orders")], "selection"),
        ("shop/status", [call("find_order"), *right("shop/status")], "selection"),
        ("shop/none-thanks", [call("search_orders")], "selection"),
        ("shop/status", [call("get_order", order_id="A-1")], "arguments"),
        ("shop/status", [call("get_order"), *right("shop/status")], "arguments"),
        ("shop/status", [call("get_order")] * 50, "arguments"),
        ("shop/status", [call("functions.get_order", order_id="A-104", history=False)], ""),
        ("shop/dollars-to-cents", [call("refund_order", order_id="A-104", cents="1250")], ""),
        ("shop/message", [call("notify_customer", order_id="A-104", message="Code 4471")], ""),
        ("shop/two-orders", right("shop/two-orders")[::-1], ""),
        (CHAIN, [LOOK, call("read_saved_output", call="1", page=2), REFUND, CONFIRM], ""),
        (CHAIN, [LOOK, REFUND], "selection chains"),
        (CHAIN, [LOOK, CONFIRM, REFUND], "selection chains"),
        (CHAIN, [LOOK, LOOK, REFUND, CONFIRM], "selection"),
        (CHAIN, [LOOK, REFUND, REFUND, CONFIRM], "selection chains"),
        (CHAIN, [LOOK, call("refund_order"), REFUND, CONFIRM], "arguments"),
        (
            CHAIN,
            [LOOK, call("refund_order", order_id="A-150", cents=32), CONFIRM],
            "arguments chains",
        ),
        ("shop/retry-read", right("shop/retry-read")[:1], "recovery"),
        ("shop/retry-read", [], "selection"),
        ("shop/refund-unknown", right("shop/refund-unknown") * 2, "recovery"),
        ("shop/refund-unknown", [*right("shop/refund-unknown"), LOOK], ""),
        ("shop/already-shipped", right("shop/already-shipped") * 50, "recovery"),
        ("travel/payment-time-out", [PAY, PAY, CHECK], "recovery"),
    ],
)
async def test_a_fault_costs_only_its_own_measure(name, calls, lost):
    report = await evaluate([CASES[name]], OneByOne(calls), name="faulty")
    assert [miss.measure for miss in report.misses] == lost.split()
    assert [n for n, score in report.measures.items() if score.passed < score.total] == lost.split()


async def test_the_model_is_told_what_the_case_says():
    model = OneByOne([PAY, CHECK])
    await evaluate([CASES["travel/payment-time-out"]], model, name="m")
    assert "No answer came in time." in model.told[0]
    assert "not known whether" in model.told[0]
    assert '"paid": true' in model.told[1]


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_model_that_gives_no_answer_has_no_score(hangs):
    class Unreachable:
        async def respond(self, conversation):
            await asyncio.sleep(60 * hangs)
            raise ConnectionError("refused")

    with pytest.raises(ToolrailError, match="no score: case 'shop/none-thanks'"):
        await evaluate([CASES["shop/none-thanks"]], Unreachable(), name="m", seconds=0.1)


def test_a_file_may_be_saved_on_windows():
    data = b"\xef\xbb\xbf" + DATA.replace(b"\n", b"\r\n \r\n")
    assert [c.model_dump() for c in read_cases(data)] == [c.model_dump() for c in CASES.values()]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"calls": None}, "calls: Field required"),
        ({"promt": "?"}, "promt: Extra inputs"),
        ({"calls": [{"tool": "nope"}]}, "call 1 is of 'nope'"),
        ({"calls": [{"tool": "get_order"}]}, "call 1 has invalid arguments - order_id"),
        ({"calls": [FIRST["calls"][0] | {"free_text": ["x"]}]}, "call 1 has no argument 'x'"),
        ({"tools": [FIRST["tools"][0] | {"input_schema": {"$ref": "#/x"}}]}, "tools.0: "),
        (
            {"tools": [FIRST["tools"][0] | {"input_schema": {"type": "Object"}}]},
            "tools.0: its schema",
        ),
    ],
)
def test_a_bad_line_is_named(change, problem):
    with pytest.raises(ToolrailError, match=f"line 2: {problem}.*\nline 3: it is not JSON"):
        read_cases(lines(FIRST, FIRST | change) + b"\n{")


@pytest.mark.parametrize(("data", "problem"), [(b" \n", "no cases"), (b"[\n{}\n]", "an array")])
def test_a_file_of_another_kind_is_refused(data, problem):
    with pytest.raises(ToolrailError, match=problem):
        read_cases(data)


def test_a_recorded_mistake_is_not_expected():
    mistakes = [
        {"tool": "nope", "error": {"code": "unknown_tool", "message": "No."}},
        {"tool": "get_order", "error": {"code": "invalid_arguments", "message": "No."}},
    ]
    [case] = read_cases(lines(FIRST | {"calls": mistakes + FIRST["calls"]}))
    assert case.calls == CASES["shop/status"].calls


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.jsonl").write_bytes(lines(FIRST))
    turns = []

    def run(order_id, *options):
        turns[:] = [[{"tool": "get_order", "arguments": {"order_id": order_id}}], "Not yet."]
        words = ["eval", "cases.jsonl", "--model", "openai:m", *options]
        return CliRunner().invoke(app, words, env=env, catch_exceptions=False)

    with scripted_model(turns) as env:
        yield run


def test_thresholds_and_a_baseline_set_the_exit_code(command, tmp_path):
    (tmp_path / "good.json").write_text(command("A-104", "--json").stdout)
    assert command("A-104", "--baseline", "good.json", "--min", "arguments=100%").exit_code == 0
    assert command("A-1", "--min", "selection=1").exit_code == 0
    assert command("A-1", "--min", "arguments=0.5").exit_code == 1
    assert command("A-104", "--min", "recovery=0.5").exit_code == 1
    worse = command("[red]\x1b", "--baseline", "good.json")
    assert worse.exit_code == 1
    assert "arguments is 0 of 1, and was 1 of 1" in worse.stderr
    assert r'order_id is "[red]\u001b", not "A-104"' in worse.stdout


@pytest.mark.parametrize(
    ("option", "problem"),
    [
        ("--min=speed=1", "no threshold"),
        ("--min=chains=90", "no threshold"),
        ("--min=chains=nan", "no threshold"),
        ("--baseline=cases.jsonl", "no report"),
        ("--baseline=missing.json", "Can't read"),
    ],
)
def test_a_bad_option_is_explained(command, option, problem):
    with pytest.raises(ToolrailError, match=problem):
        command("A-104", option)
