"""A model's write that repeats one whose answer it never had, and `dedupe`."""

import pytest

from toolrail.tools import Context, Toolset


@pytest.fixture
def tools():
    tools = Toolset("kit", partitions=1)
    tools.ran = []

    async def put(ctx: Context, key: str, value: int = 1):
        tools.ran.append(ctx.call_id)
        if value < 0:
            raise OSError
        return value

    tools.write(key="{key}")(put)
    tools.write(key=None, name="post")(put)
    tools.write(key="{key}", name="put", version=2)(put)
    tools.write(key="{key}", name="ask", autonomy="confirm")(put)
    tools.write(key="{key}", name="set", dedupe=600)(put)
    tools.write(key="{key}", name="refund", dedupe=600, commutes=True)(put)

    @tools.read(key="{key}")
    async def get(key: str):
        return None

    return tools


def call(id, turn=None, tool="put", *, value=1, key="k", **fields):
    arguments = {"key": key, "value": value}
    return {"id": id, "tool": tool, "arguments": arguments, "model_turn": turn} | fields


@pytest.fixture(params=["in one batch", "one by one"])
def send(request, fleet, tools):
    """Send calls, and give the id that each was found to repeat."""

    async def send(*calls):
        worker = await fleet.serve(tools)
        if request.param == "in one batch":
            await worker.__aexit__(None, None, None)
        for number, each in enumerate(calls, 1):
            await fleet.send("kit", each)
            if request.param == "one by one":
                await fleet.holds("(SELECT next_offset = $1 FROM {schema}.partitions)", number)
        if request.param == "in one batch":
            await fleet.serve(tools)
        ids = {each["id"] for each in calls if each["tool"] != "ask" and "receipt" not in each}
        results = await fleet.results(len(ids))
        repeats = {id: r for id, r in results.items() if r.get("duplicate_of")}
        assert {r["error"]["code"] for r in repeats.values()} <= {"repeated"}
        assert not repeats.keys() & set(tools.ran)
        return {id: result["duplicate_of"] for id, result in repeats.items()}

    return send


@pytest.mark.parametrize("tool", ["put", "post"])
async def test_a_repeat_is_the_first_call_until_the_model_has_its_answer(send, tools, tool):
    repeats = await send(
        call("first", "1", tool),
        {"id": "read", "tool": "get", "arguments": {"key": "k"}},
        call("elsewhere", None, key="other"),
        call("again", "2", tool),
        call("respelled", "3", tool) | {"arguments": '{"key": "k"}'},
        call("first", "3", tool, receipt=True),
        call("again", "2", tool),
        call("new", "4", tool),
        call("stray", "4", tool, receipt=True),
    )
    assert repeats == {"again": "first", "respelled": "first"}
    assert sorted(tools.ran) == ["elsewhere", "first", "new"]


async def test_equal_calls_of_one_turn_are_distinct_and_pair_off(send):
    turns = [call(f"a{n}", "1") for n in range(2)] + [call(f"b{n}", "2") for n in range(3)]
    assert await send(*turns) == {"b0": "a0", "b1": "a1"}


async def test_another_runs_write_is_a_repeat_only_once_the_first_run_has_given_up(send):
    assert await send(
        call("ann", "1", run_id="ann"),
        call("bob", "2", run_id="bob"),
        call("bob", "2", run_id="bob", receipt=False),
        call("bob again", "3", run_id="bob's next"),
    ) == {"bob again": "bob"}


async def test_only_the_same_write_with_none_between_is_a_repeat(send):
    assert not await send(
        call("a1", "1", key="a"),
        call("between", None, key="a", value=2),
        call("a2", "2", key="a"),
        call("b1", "1", key="b"),
        call("awaiting", None, "ask", key="b"),
        call("b2", "2", key="b"),
        call("c1", "1", key="c"),
        call("c2", "2", key="c", principal={"id": "ann"}),
        call("d1", "1", key="d"),
        call("d2", "2", key="d", tool_version=2),
        call("e1", "1", key="e"),
        call("backend", None, key="e"),
    )


async def test_a_call_is_repeated_while_it_is_open_and_for_ten_minutes(fleet, tools):
    await fleet.serve(tools)
    client = await fleet.client()
    await client.call_many([call("done", "1"), call("unknown", "1", key="u", value=-1)])
    await fleet.sql("UPDATE {schema}.finished SET finished_at = now() - '11 min'::interval")
    results = await client.call_many([call("a", "2"), call("b", "2", key="u", value=-1)])
    assert [result.duplicate_of for result in results] == [None, "unknown"]


async def test_a_repeat_gets_the_first_calls_result_under_its_id(fleet, tools):
    await fleet.serve(tools)
    await fleet.send("kit", call("first", "1"))
    await fleet.results(1)
    await fleet.send("kit", call("first", "2", run_id="later") | {"arguments": {"key": "k"}})
    (result,) = await fleet.read("results", 1, where=lambda result: result["run_id"])
    assert (result["status"], tools.ran) == ("ok", ["first"])


@pytest.mark.parametrize(
    ("writes", "ran"),
    [
        ([("set", 1), ("set", 2), ("set", 1), ("set", 1)], "012"),
        ([("set", 1), ("put", 2), ("set", 1)], "012"),
        ([("set", 1), ("put", -1), ("set", 1)], "012"),  # the one between may have applied
        ([("set", 1), ("set", "invalid"), ("set", 1)], "0"),
        ([("refund", 1), ("refund", 2), ("refund", 1)], "01"),
    ],
)
async def test_dedupe_skips_only_what_would_change_nothing(fleet, tools, writes, ran):
    await fleet.serve(tools)
    calls = [call(str(n), None, tool, value=value) for n, (tool, value) in enumerate(writes)]
    await (await fleet.client()).call_many(calls)
    assert tools.ran == list(ran)


async def test_dedupe_goes_by_the_order_in_which_writes_ran(fleet, tools):
    await fleet.serve(tools)
    client = await fleet.client()
    (asked,) = await client.submit_many([call("approved late", None, "ask", value=2)])
    await client.call_many([call("first", None, "set")])
    await (await fleet.admin()).approve("approved late")
    await asked.result()
    await client.call_many([call("last", None, "set")])
    assert tools.ran == ["first", "approved late", "last"]
