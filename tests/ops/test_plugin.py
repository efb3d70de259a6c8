"""The pytest plugin, used here as any project would use it."""

import asyncio
import os
import re
import subprocess
import sys

import pytest

from tests.support.checkout import Shop
from toolrail.producers import Client, ToolrailError
from toolrail.tools import Context, ToolError, Toolset, TryAgain


@pytest.fixture
def _toolrail_db_use():
    """Some tools here are misdeclared on purpose."""
    return set()


@pytest.fixture(scope="module")
def _toolrail_stack(stack):
    return stack.running() or stack.up()


async def open_clock():
    yield "noon"


kit = Toolset("kit", lifespan=open_clock)


@kit.write(key="n:{n}", autonomy="confirm", authorize=lambda who, given, ctx: who.id == "ann")
def act(ctx: Context, n: int, how: str = "well") -> list:
    """Do as told."""
    if how == "db":
        ctx.db.execute("SELECT 1")
    if errors := {"no": ToolError("no", "No."), "busy": TryAgain("Busy."), "bug": KeyError()}.get(
        how
    ):
        raise errors
    return [n, ctx.deps]


@pytest.mark.parametrize(
    ("tool", "arguments", "who", "code", "applied"),
    [
        ("act", {"n": "x"}, "ann", "invalid_arguments", "no"),
        ("act", {"n": 1}, "bob", "forbidden", "no"),
        ("acts", {}, "ann", "unknown_tool", "no"),
        ("act", {"n": 1, "how": "no"}, "ann", "no", "no"),
        ("act", {"n": 1, "how": "busy"}, "ann", "retries_exhausted", "no"),
        ("act", {"n": 1, "how": "bug"}, "ann", "outcome_unknown", "unknown"),
    ],
)
def test_a_single_call_ends_as_on_a_worker(toolrail_call, tool, arguments, who, code, applied):
    result = toolrail_call(kit, tool, arguments, principal={"id": who})
    assert (result.error.code, result.applied) == (code, applied)


async def test_a_single_call_has_deps_and_no_database(toolrail_call):
    ann = {"principal": {"id": "ann"}}
    result = toolrail_call(kit, "act", '{"n": "7"}', **ann)
    assert (result.output, result.key) == ([7, "noon"], "n:7")
    assert toolrail_call(kit, "act", {"n": 7}, deps="dusk", **ann).output == [7, "dusk"]
    with pytest.raises(ToolrailError, match="toolrail_worker"):
        toolrail_call(kit, "act", {"n": 7, "how": "db"}, **ann)


async def test_a_worker_serves_the_tests_own_client_and_can_be_approved(toolrail_worker):
    worker = toolrail_worker(kit)
    async with Client() as client:
        yes, no = [await client.submit("act", {"n": n}, principal={"id": "ann"}) for n in (1, 2)]
        worker.approve(yes.id)
        worker.deny(no.id)
        assert (await yes.result()).output == [1, "noon"]
        assert (await no.result()).error.code == "denied"


def test_the_check_of_effects_passes_true_ones_and_names_false_ones(toolrail_worker):
    pay, sent = Toolset("pay", partitions=1), []

    async def charge(ctx, arguments):
        """Tells the service of its key only where the arguments say so."""
        for step in ("reserve", "capture"):
            await asyncio.sleep(0)
            sent.append((step, ctx.idempotency_key if arguments["keyed"] else object()))

    async def forgetful(ctx, arguments):
        """Notes the key first, so that after a crash it never charges."""
        if ("noted", ctx.idempotency_key) not in sent:
            sent.append(("noted", ctx.idempotency_key))
            await asyncio.sleep(0)
            sent.append(("capture", ctx.idempotency_key))

    async def insert(ctx, arguments):
        await ctx.db.execute("INSERT INTO paid VALUES (1)")

    for name, handler, effect in (
        ("charge", charge, "idempotent"),
        ("once", charge, "at_most_once"),
        ("outside", charge, "transactional"),
        ("forgetful", forgetful, "idempotent"),
        ("insert", insert, "transactional"),
        ("threaded", lambda ctx, arguments: sent.append(("capture", object())), "idempotent"),
    ):
        schema = {"type": "object", "properties": {"keyed": {"type": "boolean"}}}
        pay.add(name=name, description="-", schema=schema, handler=handler, effect=effect, key=None)
    worker = toolrail_worker(pay)
    worker.sql("CREATE TABLE paid (n integer)")

    def check(tool, keyed=False):
        def count():
            return sum(step == "capture" for step, _ in set(sent)) + len(worker.sql("TABLE paid"))

        worker.check_effect(tool, {"keyed": keyed}, count=count)

    check("charge", keyed=True)
    check("once")
    check("insert")
    for tool, words in {
        "charge": "before it returned, and took effect 2 times.*idempotency_key",
        "outside": "2 times.*only through ctx.db",
        "forgetful": "at wait 1, and took effect 0 times",
        "threaded": "2 times",
    }.items():
        with pytest.raises(AssertionError, match=words):
            check(tool)
    assert "invoke" not in vars(pay.tools["charge"])


def test_the_plugin_loads_nothing_until_it_is_used(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith(('toolrail.', 'aiokafka'))}\n"
        "    assert ours == {'toolrail.ops', 'toolrail.ops.testing'}\n"
    )
    ran = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0, ran.stdout.decode()


def test_it_names_a_misdeclared_tool_and_keeps_a_toolset_from_its_real_database(stack, tmp_path):
    (tmp_path / "test_it.py").write_text("""
from toolrail.tools import Context, Toolset

kit = Toolset("kit", database="postgresql://127.0.0.1:1/production")

async def act(ctx: Context, uses: bool = False):
    if uses:
        await ctx.db.execute("CREATE TABLE made ()")

for name in "alone", "on_worker", "sometimes":
    kit.write(name=name, key=None, effect="transactional")(act)

def test_it(toolrail_call, toolrail_worker):
    worker = toolrail_worker(kit)
    toolrail_call(kit, "alone"), toolrail_call(kit, "sometimes")
    worker.call("on_worker"), worker.call("sometimes", {"uses": True})
    assert worker.sql("TABLE made") == []
""")
    env = os.environ | {"TOOLRAIL_HOME": str(stack.home)}
    command = sys.executable, "-m", "pytest"
    ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
    assert re.findall(r"(\w+) is transactional, but", ran.stdout) == ["alone", "on_worker"]


def test_a_test_completes_calls_and_moves_the_clock(toolrail_worker, toolrail_call):
    pay, ran = Toolset("pay"), []

    @pay.write(key="{order}")
    def charge(ctx: Context, order: str):
        return ctx.defer(timeout=3600)

    @pay.write(key=None)
    def remind(text: str):
        ran.append(text)

    pay.schedule("daily", tool="remind", arguments={"text": "daily"}, cron="0 3 * * *")
    with pytest.raises(ToolrailError, match="toolrail_worker"):
        toolrail_call(pay, "charge", {"order": "A"})
    worker = toolrail_worker(pay)
    paid, forgotten = (worker.client.submit("charge", {"order": order}) for order in "AB")
    worker.client.submit("remind", {"text": "delayed"}, delay=2 * 86_400)
    assert worker.complete(paid.id, "R-1").output == paid.result(wait=60).output == "R-1"
    worker.advance(86_400)
    assert (forgotten.result(wait=60).applied, ran) == ("unknown", ["daily"])
    worker.advance(86_400)
    assert sorted(ran) == ["daily", "daily", "delayed"]
    assert worker.complete(forgotten.id, error={"code": "declined"}).applied == "no"


def test_a_test_runs_a_workflow_and_makes_a_step_fail(toolrail_worker, toolrail_call):
    shop = Shop(None)
    with pytest.raises(ToolrailError, match="toolrail_worker"):
        toolrail_call(shop.toolset, "checkout", {"order": "A"})
    worker = toolrail_worker(shop.toolset)
    worker.fail("ship")
    assert worker.call("checkout", {"order": "A"}).error.code == "failed_by_test"
    assert shop.did == ["reserve", "charge", "refund", "release"]
    pending = worker.client.submit("checkout", {"order": "A", "pause": 3600})
    worker.advance(3600)
    assert pending.result(wait=60).status == "ok"
