import json
import subprocess

import pytest

from tests.support.fleet import TOOLRAIL
from toolrail.contracts.messages import ToolSpec
from toolrail.ops.measure.check import check_tools
from toolrail.tools.shop.toolset import shop

GOOD = "Return the balance of an account, in cents."


def tool(name="get_account", description=GOOD, schema=None, version=1, **fields):
    return ToolSpec(
        name=name,
        version=version,
        toolset="bank",
        description=description,
        input_schema=schema or {"type": "object", "properties": fields},
        key=None,
        effect="read",
    )


def field(description="The account's id.", type="string", **more):
    return {"type": type, "description": description, **more}


def nested(levels):
    return field(type="object", properties={"x": nested(levels - 1)}) if levels else field()


def found(*tools):
    return [(finding.rule, finding.parameter) for finding in check_tools(tools)]


def test_the_shop_is_clean():
    assert check_tools(each.spec for each in shop.versions.values()) == []


@pytest.mark.parametrize(
    ("spec", "rule", "parameter"),
    [
        (tool(description=" "), "vague", None),
        (tool(description="Fetches the account data."), "vague", None),
        (tool(description="Does various things with money."), "vague", None),
        (tool(id={"type": "string"}), "undescribed", "id"),
        (tool(to=field(type="object", properties={"id": field("")})), "undescribed", "to.id"),
        (tool(kind=field("One of: savings, checking.")), "enum", "kind"),
        (tool(kind=field("Use 'asc' or 'desc'.")), "enum", "kind"),
        (tool(kind=field("The size: small, medium or large.")), "enum", "kind"),
        (tool(status=field("How far it has come.")), "enum", "status"),
        (tool(value={"description": "What to store."}), "wide", "value"),
        (tool(options=field(type="object")), "wide", "options"),
        (tool(rows=field(type="array", items={})), "wide", "rows[]"),
        (tool(**{f"p{n}": field() for n in range(13)}), "wide", None),
        (tool(x=nested(3)), "wide", "x.x.x"),
        (tool(name="bank.account"), "rejected", None),
        (tool(description=GOOD * 30), "rejected", None),
        (tool(schema={"type": "string"}), "rejected", None),
        (tool(schema={"type": "object", "anyOf": [{"required": ["a"]}]}), "rejected", None),
        (tool(id={"type": "text"}), "rejected", None),
        (tool(größe=field()), "rejected", "größe"),
        (tool(at=field(type="array", prefixItems=[{"type": "number"}])), "rejected", "at"),
    ],
)
def test_a_flaw_is_found_once(spec, rule, parameter):
    assert found(spec) == [(rule, parameter)]


@pytest.mark.parametrize(
    "spec",
    [
        tool(name="add", description="Add two numbers."),
        tool(description="口座の残高を返します。"),
        tool(status=field("How far it has come.", enum=["open", "closed"])),
        tool(city=field("A city, such as 'Oslo' or 'Lima'.")),
        tool(who=field("Either the name or the email address of the owner.")),
        tool(who=field("One of the owner's accounts, or a new one.")),
        tool(labels=field(type="object", additionalProperties={"type": "string"})),
        tool(x=nested(2)),
        tool(parent={"$ref": "#", "description": "The account above it."}),
        tool(
            schema={
                "type": "object",
                "properties": {"status": {"anyOf": [{"$ref": "#/$defs/S"}, {"type": "null"}]}},
                "$defs": {"S": field("How far it has come.", enum=["open"])},
            }
        ),
    ],
)
def test_a_sound_tool_raises_no_alarm(spec):
    assert found(spec) == []


def test_descriptions_overlap_unless_they_tell_the_tools_apart():
    twin = tool("read_funds", "Fetches an account's balance in cents.")
    assert found(tool(), twin) == [("overlap", None)]
    text = "{} the door of a room in the main building, and log who asked."
    doors = [tool(f"{verb}_door", text.format(verb)) for verb in ("open", "close")]
    assert found(*doors) == []


def test_only_the_newest_version_is_checked():
    assert found(tool(version=2), tool(description="")) == []


def test_too_many_tools():
    tools = [tool(f"t{n}", f"Count w{n}.") for n in range(129)]
    assert (found(*tools[1:]), found(*tools)) == ([], [("rejected", None)])


def test_the_command_gives_the_fix_and_exits_with_1(tmp_path):
    (tmp_path / "bank.py").write_text(
        "from toolrail.tools import Toolset\n"
        "bank = Toolset('bank')\n"
        "@bank.read\n"
        "def balance(account: str) -> int:\n"
        f"    {GOOD!r}\n"
    )
    command = [*TOOLRAIL, "tools", "check", "bank:bank", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    [finding] = json.loads(done.stdout)
    assert (done.returncode, finding["tool"], finding["parameter"]) == (1, "balance", "account")
    assert finding["fix"].startswith("Say what it means")
