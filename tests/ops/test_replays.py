"""Letters that a later write has overtaken or redone, and those whose version is retired."""

import pytest

from tests.support.fleet import until
from toolrail.producers import ToolrailError
from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain


@pytest.fixture
async def shop(fleet, signals):
    """`shop.failing` says how the calls with those ids fail."""
    shop = Toolset("kit", partitions=1)
    shop.failing, shop.ran = {}, []

    async def write(ctx: Context, key: str, value: str):
        if error := shop.failing.get(ctx.call_id):
            raise error
        shop.ran.append(ctx.call_id)
        if value == "slow":
            await signals["go"].wait()

    options = {"key": "{key}", "retry": RetryPolicy(attempts=1)}
    shop.write(name="move", **options)(write)
    shop.write(name="rename", **options)(write)
    shop.write(name="move_in_turn", on_dead="hold", **options)(write)
    shop.write(name="move_if_approved", autonomy="confirm", **options)(write)
    shop.write(name="refund", commutes=True, **options)(write)
    shop.write(name="charge", **options | {"key": None})(write)

    @shop.read(key="{key}")
    async def look(key: str, value: str):
        return None

    shop.worker = await fleet.serve(shop)
    shop.client, shop.admin = await fleet.client(), await fleet.admin()
    return shop


def call(id, tool="move", value=None):
    return {"id": id, "tool": tool, "arguments": {"key": "k", "value": value or id}}


async def die(shop, *calls, error=TryAgain):
    shop.failing |= {each["id"]: error for each in calls}
    assert {result.status for result in await shop.client.call_many(calls)} == {"dead"}
    shop.failing.clear()


async def revised(fleet, id, revision=1):
    where = lambda result: (result["id"], result["revision"]) == (id, revision)  # noqa: E731
    return (await fleet.read("results", 1, where=where))[0]


async def admitted(fleet, shop, *calls):
    await shop.client.submit_many(calls)
    await fleet.holds(
        "EXISTS (SELECT FROM {schema}.every_call WHERE id = $1)", calls[-1]["id"].encode()
    )


@pytest.mark.parametrize("newer", ["applied", "running", "waiting", "unknown", "pruned"])
async def test_an_overtaken_letter_stays_open_and_is_marked(fleet, shop, signals, newer):
    await die(shop, call("old"))
    assert not (await shop.admin.dead_letter("old")).overtaken
    match newer:
        case "applied" | "pruned":
            await shop.client.call_many([call("new", "rename")])
        case "running":
            await admitted(fleet, shop, call("new", value="slow"))
        case "waiting":
            await shop.admin.pause("rename")
            await admitted(fleet, shop, call("new", "rename"))
        case "unknown":
            await die(shop, call("new"), error=OSError)
    if newer == "pruned":
        await fleet.serve(shop, retention_seconds=0.1, id_memory_seconds=0.2)
        await fleet.holds("NOT EXISTS (SELECT FROM {schema}.every_call WHERE id = 'new')")
    for dry_run in (True, False):
        report = await shop.admin.replay(dry_run=dry_run)
        assert (report.replayed, report.skipped_overtaken, report.overtaken_keys) == (0, 1, ["k"])
    with pytest.raises(ToolrailError, match="--include-overtaken"):
        await shop.admin.replay_one("old")
    assert (await shop.admin.dead_letter("old")).overtaken
    assert sum(cause.overtaken for cause in await shop.admin.dead_letter_summary()) == 1
    assert (await shop.admin.replay(include_overtaken=True)).replayed == 1
    signals["go"].set()
    await shop.admin.resume("rename")
    assert (await revised(fleet, "old"))["status"] == "ok"


async def test_the_commands_say_how_many_are_overtaken(fleet, shop):
    await die(shop, call("old"), call("older"))
    await shop.client.call_many([call("new")])
    bulk = await fleet.cli("dlq", "replay", "--yes")
    assert "Left open: 2 that a later write has overtaken" in bulk.out
    assert "--include-overtaken" in bulk.out
    one = await fleet.cli("dlq", "replay", "old", "--yes")
    assert (one.code, "--include-overtaken" in one.err) == (1, True)
    assert "overtaken" in (await fleet.cli("dlq", "list")).out
    assert "later write" in (await fleet.cli("dlq", "show", "old")).out
    await fleet.cli("dlq", "replay", "old", "--yes", "--include-overtaken")
    await fleet.cli("dlq", "replay", "--yes", "--include-overtaken")
    await revised(fleet, "older")
    assert shop.ran == ["new", "old", "older"]


@pytest.mark.parametrize("tool", ["move", "charge"])
async def test_a_letter_is_judged_again_when_it_would_join_its_lane(fleet, shop, tool):
    """It is replayed while no worker runs, and the newer write is found to have applied."""
    await die(shop, call("old", tool, "a"))
    await die(shop, call("new", tool, "a" if tool == "charge" else "b"))
    for table in ("calls", "finished"):  # as if they had come together
        await fleet.sql(f"UPDATE {{schema}}.{table} SET admitted_at = '2026-01-01'")
    await shop.worker.__aexit__(None, None, None)
    await shop.admin.replay_one("old")
    await shop.admin.resolve("new", applied=True)
    await fleet.serve(shop)
    result = await revised(fleet, "old")
    assert (result["error"]["code"], result["applied"], shop.ran) == ("overtaken", "no", [])
    assert (await shop.admin.dead_letter("old")).overtaken


@pytest.mark.parametrize("tool", ["move", "refund", "charge"])
async def test_a_redone_letter_is_not_replayed_by_its_id(fleet, shop, tool):
    await die(shop, call("first", tool, "5"))
    await shop.client.call_many([call("redo", tool, "5")])
    with pytest.raises(ToolrailError, match=r"another id.*--include-overtaken"):
        await shop.admin.replay_one("first")
    letter = await shop.admin.dead_letter("first")
    assert (letter.overtaken, letter.redone) == (True, True)
    assert (await shop.admin.replay(include_overtaken=True)).replayed == 1


async def test_what_changed_nothing_or_commutes_overtakes_nothing(fleet, shop):
    await die(shop, call("refund", "refund"))
    await shop.client.call_many([call("other refund", "refund")])
    await die(shop, call("old"), call("failed too", "rename"))
    await shop.client.call_many([call("read", "look"), call("invalid", value=["a list"])])
    await admitted(fleet, shop, call("undecided", "move_if_approved"))
    await until(lambda: shop.admin.calls(state="awaiting"))
    assert (await shop.admin.replay(tool="move")).replayed == 1
    await revised(fleet, "old")
    assert (await shop.admin.replay(tool="refund")).replayed == 1
    await revised(fleet, "refund")
    assert shop.ran == ["other refund", "old", "refund"]


async def test_a_doubtful_letter_overtakes_only_if_it_is_left_open(fleet, shop):
    await die(shop, call("old"))
    await die(shop, call("new", "rename"), error=OSError)
    assert (await shop.admin.replay(include_unknown=True, tool="move")).replayed == 0
    assert (await shop.admin.replay(include_unknown=True, rate=2)).replayed == 2
    await revised(fleet, "new")
    assert shop.ran == ["old", "new"]


async def test_newer_means_first_admitted_later(fleet, shop):
    shop.failing["old"] = TryAgain
    (old,) = await shop.client.submit_many([call("old", "move_if_approved")])
    await shop.client.call_many([call("new")])
    await shop.admin.approve("old")
    assert (await old.result()).status == "dead"
    assert (await shop.admin.replay()).skipped_overtaken == 1


@pytest.mark.parametrize("rate", [None, 2])
async def test_letters_keep_their_order_around_one_that_holds_the_key(fleet, shop, rate):
    await die(shop, call("first"), call("second"), call("held", "move_in_turn"))
    await admitted(fleet, shop, call("behind"))
    assert (await shop.admin.replay(rate=rate)).replayed == 3
    await until(lambda: "behind" in shop.ran)
    assert shop.ran == ["first", "second", "held", "behind"]


def payments(ran, *versions):
    tools = Toolset("kit", partitions=1)
    for version in versions:

        async def pay(amount: int, version: int = version):
            if not ran:
                raise TryAgain
            ran.append(version)

        tools.write(key=None, version=version, retry=RetryPolicy(attempts=1))(pay)
    return tools


retired = payments([], 2)


@pytest.mark.parametrize("replayed", ["with a worker", "with none"])
async def test_a_letter_keeps_the_version_that_it_was_admitted_with(fleet, replayed):
    ran = []
    async with fleet.new_worker(payments(ran, 1, 2)):
        client, admin = await fleet.client(), await fleet.admin()
        assert (await client.call("pay", {"amount": 500}, id="in cents")).status == "dead"
        diff = await fleet.cli("tools", "diff", "tests.ops.test_replays:retired", "--json")
    (stranded,) = [each["message"] for each in diff.json if each["breaking"]]
    assert (diff.code, "'in cents'" in stranded) == (1, True)
    ran.append("the provider is back")
    if replayed == "with none":
        await admin.replay()
    async with fleet.new_worker(payments(ran, 2), deploy_wait_seconds=0.1):
        if replayed == "with none":
            assert (await revised(fleet, "in cents"))["status"] == "dead"
        assert (await admin.replay(include_overtaken=True)).skipped_retired == 1
        with pytest.raises(ToolrailError, match="version 1"):
            await admin.replay_one("in cents")
    await fleet.serve(payments(ran, 1, 2))
    await admin.replay()
    await until(lambda: ran[1:])
    assert ran[1:] == [1]
