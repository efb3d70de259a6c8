"""The ledger is dropped or goes back in time, while Kafka remembers."""

import asyncio

import pytest

from tests.support.backup import back_up, restore
from tests.support.fleet import until
from toolrail.infra.ledger.queries import Queries
from toolrail.producers import ToolrailError
from toolrail.producers.postgres import PostgresStore
from toolrail.tools import Context, Limit, RetryPolicy, ToolError, Toolset, TryAgain
from toolrail.workers.worker import MIN_TIMEOUT_SECONDS


@pytest.fixture
async def bank(fleet, signals):
    bank = Toolset("kit", partitions=2)
    bank.ran, bank.tokens, bank.down = [], [], False

    async def charge(ctx: Context, key: str, how: str = ""):
        if bank.down:
            raise TryAgain
        bank.ran.append(ctx.call_id)
        bank.tokens.append(ctx.fencing_token)
        if how == "refuse":
            raise ToolError("declined", "No.")
        if how == "slow":
            await signals["go"].wait()
        return {"charged": ctx.call_id}

    options = {"key": "{key}", "retry": RetryPolicy(attempts=1)}
    bank.write(**options)(charge)
    bank.write(name="push", effect="idempotent", **options)(charge)
    bank.write(name="limited", limits=[Limit("one at a time", concurrency=1)], **options)(charge)
    bank.write(name="paused", **options)(charge)
    bank.write(name="ask", autonomy="confirm", **options)(charge)

    @bank.write(effect="transactional", **options)
    async def add(ctx: Context, key: str, how: str = ""):
        await ctx.db.execute(f"INSERT INTO {fleet.namespace}.additions VALUES ($1)", ctx.call_id)
        return await charge(ctx, key, how)

    @bank.read(key="{key}")
    async def look(key: str, how: str = ""):
        return len(bank.ran)

    bank.worker = await fleet.serve(bank)
    await fleet.sql("CREATE TABLE {schema}.additions (id text)")
    bank.client, bank.admin = await fleet.client(), await fleet.admin()
    return bank


def call(id, tool="charge", how="", key=None):
    return {"id": id, "tool": tool, "arguments": {"key": key or id, "how": how}}


async def stop(bank):
    await bank.worker.__aexit__(None, None, None)


async def outcomes(bank, *calls):
    return [
        (r.error.code if r.error else r.status, r.applied, r.revision)
        for r in await bank.client.call_many(calls)
    ]


@pytest.mark.parametrize("loss", ["restored", "dropped"])
async def test_nothing_runs_again_and_new_calls_flow(fleet, bank, loss, caplog):
    client, admin = bank.client, bank.admin
    await admin.pause("paused")
    old = [call("old")]
    await client.call_many(old)
    open_then = [call("cancelled", "paused"), call("waiting", "paused"), call("asked", "ask")]
    await client.submit_many(open_then)
    await until(lambda: admin.calls(state="awaiting"))
    await fleet.holds("(SELECT count(*) = 4 FROM {schema}.every_call)")
    backup = await back_up(fleet)
    await admin.cancel("cancelled")
    charges = [call(f"c{n}", ("charge", "push")[n % 2], key=str(n % 7)) for n in range(100)]
    others = [call("declined", how="refuse"), call("read", "look"), call("add", "add")]
    others.append(call("not added", "add", "refuse"))
    before = await client.call_many([*charges, *others, open_then[0]])
    await stop(bank)
    passed, unread, unread_read = await client.submit_many(
        [call("passed", "look", key="unread"), call("unread"), call("last", "look", key="unread")]
    )
    ran, highest = bank.ran[:], max(bank.tokens)
    await restore(fleet, backup if loss == "restored" else None)

    await asyncio.gather(fleet.serve(bank), fleet.serve(bank))
    assert caplog.text.count("has lost commits") == 1
    assert await outcomes(bank, call("new", key="3")) == [("ok", "yes", 0)]
    assert (bank.ran, bank.tokens[-1] > highest) == ([*ran, "new"], True)
    after = await client.call_many([*charges, *others[:2]])
    assert [r.model_dump(exclude={"reply"}) for r in after] == [
        r.model_dump(exclude={"reply"}) for r in before[:102]
    ]
    unknown = ("outcome_unknown", "unknown", 1)
    assert await outcomes(bank, *old, *open_then, *others[2:]) == [
        ("ok", "yes", 0),
        ("cancelled", "no", 0),
        unknown,
        unknown,
        # With no ledger left, nothing says whether the tool's tables went with it.
        ("rolled_back", "no", 1) if loss == "restored" else unknown,
        ("declined", "no", 0),
    ]
    assert (await unread.result()).applied == "unknown"
    assert (await unread_read.result()).status == "ok"
    assert (await passed.result()).error.code == "expired"
    letters = await fleet.read("dead-letters", 4)
    assert {letter["id"] for letter in letters} == {"waiting", "asked", "add", "unread"}
    assert bank.ran == [*ran, "new"]
    if loss == "restored":
        assert (await admin.replay()).replayed == 1
        assert await outcomes(bank, call("add", "add")) == [("ok", "yes", 2)]
        assert [row[0] for row in await fleet.sql("SELECT id FROM {schema}.additions")] == ["add"]


async def test_a_letter_that_was_replayed_since_the_backup_is_not_safe_any_more(fleet, bank):
    bank.down = True
    letters = [call("finished"), call("started", how="slow"), call("untouched")]
    await bank.client.call_many(letters)
    bank.down, backup = False, await back_up(fleet)
    await bank.admin.replay_one("finished")
    await bank.client.call_many(letters[:1])
    await bank.admin.replay_one("started")
    await fleet.read("kit.marks", 2, where=lambda mark: mark.get("revision"))
    await restore(fleet, backup)  # under a worker that goes on
    await fleet.read("dead-letters", 1, where=lambda letter: letter["revision"])
    assert await outcomes(bank, *letters) == [
        ("ok", "yes", 1),
        ("outcome_unknown", "unknown", 2),
        ("retries_exhausted", "no", 0),
    ]


@pytest.mark.parametrize("its_worker", ["recovers", "is cut off"])
async def test_a_key_waits_for_an_attempt_that_the_restore_forgot(fleet, bank, signals, its_worker):
    await stop(bank)
    proxy = await fleet.proxy()
    await fleet.serve(bank, postgres=proxy.url, lease_seconds=1.5)
    backup, epoch = await back_up(fleet), await last_epoch(fleet)
    (slow,) = await bank.client.submit_many([call("slow", how="slow", key="k")])
    await until(lambda: bank.ran)
    await marked_since(fleet, epoch)
    if its_worker == "is cut off":
        proxy.refusing = True
        proxy.cut()
    await restore(fleet, backup)
    if its_worker == "is cut off":
        await fleet.serve(bank)
    assert (await slow.result()).applied == "unknown"
    (later,) = await bank.client.submit_many([call("later", key="k")])
    await bank.client.call_many([call("free")])
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call WHERE id = 'later')")
    assert bank.ran == ["slow", "free"]
    signals["go"].set()
    proxy.resume()
    assert (await later.result()).status == "ok"


async def last_epoch(fleet):
    return (await fleet.sql("SELECT max(epoch) FROM {schema}.partitions"))[0][0]


async def marked_since(fleet, epoch):
    await fleet.read("kit.marks", 1, where=lambda mark: mark["epoch"] > epoch)


async def test_a_backup_of_a_running_call_costs_no_permit(fleet, bank, signals):
    (slow,) = await bank.client.submit_many([call("slow", "limited", "slow")])
    await until(lambda: bank.ran)
    backup, epoch = await back_up(fleet), await last_epoch(fleet)
    signals["go"].set()
    await slow.result()
    await marked_since(fleet, epoch)
    await restore(fleet, backup)
    await until(lambda: bank.admin.calls(state="done"))
    assert await outcomes(bank, call("next", "limited")) == [("ok", "yes", 0)]


async def test_nothing_is_decided_on_what_a_restored_ledger_shows(fleet, bank):
    (asked,) = await bank.client.submit_many([call("asked", "ask")])
    await until(lambda: bank.admin.calls(state="awaiting"))
    backup = await back_up(fleet)
    await bank.admin.approve("asked")
    await asked.result()
    await stop(bank)
    await restore(fleet, backup)
    await fleet.sql("UPDATE {schema}.workers SET expires_at = now() + '1 hour'")  # as if renewed
    for decide in (bank.admin.deny, bank.admin.cancel):
        with pytest.raises(ToolrailError, match="Start a worker"):
            await decide("asked")
    await fleet.serve(bank)
    assert await bank.admin.cancel("asked") == "finished"


async def test_a_ledger_that_is_moved_whole_puts_nothing_in_doubt(fleet, bank):
    await bank.admin.pause("paused")
    await bank.client.submit_many([call("waiting", "paused")])
    await fleet.holds("EXISTS (SELECT FROM {schema}.every_call)")
    await stop(bank)
    await restore(fleet, await back_up(fleet))
    await bank.client.submit_many([call("unread")])
    await fleet.serve(bank)
    await bank.admin.resume("paused")
    assert await outcomes(bank, call("waiting", "paused"), call("unread")) == [("ok", "yes", 0)] * 2


async def test_tokens_rise_through_two_restores_of_one_backup(fleet, bank):
    backup = await back_up(fleet)
    for number in range(3):
        await bank.client.call_many([call(f"c{number}", key="k")])
        await stop(bank)
        await restore(fleet, backup)
        bank.worker = await fleet.serve(bank)
    assert (bank.ran, bank.tokens) == (["c0", "c1", "c2"], sorted(set(bank.tokens)))


@pytest.mark.parametrize("setting", ["off", "local", "remote_apply"])
async def test_the_ledgers_commits_are_flushed_whatever_the_databases_default(fleet, bank, setting):
    await stop(bank)
    await fleet.db.execute(
        f"""CREATE TABLE {fleet.namespace}.seen (setting text);
        CREATE FUNCTION {fleet.namespace}.see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO {fleet.namespace}.seen VALUES (current_setting('synchronous_commit'));
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER see AFTER INSERT OR UPDATE ON {fleet.namespace}.calls
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {fleet.namespace}.see()"""
    )
    url = f"{fleet.postgres}?synchronous_commit={setting}"
    await fleet.serve(bank, postgres=url)
    for each in (call("alone"), call("add", "add")):
        await bank.client.call_many([each])
    await bank.client.submit_many([call("asked", "ask"), call("together")])
    await until(lambda: bank.admin.calls(state="awaiting"))
    assert (await fleet.cli("calls", "cancel", "asked", postgres=url)).code == 0
    seen = {row[0] for row in await fleet.sql("SELECT setting FROM {schema}.seen")}
    assert seen == {setting if setting == "remote_apply" else "on"}


async def test_a_run_is_flushed_whatever_the_databases_default(fleet):
    await fleet.sql("CREATE SCHEMA {schema}")
    url = f"{fleet.postgres}?synchronous_commit=off&search_path={fleet.namespace}"
    async with PostgresStore(url) as store:
        await store.load("run")
        await fleet.db.execute(
            f"""CREATE FUNCTION {fleet.namespace}.check() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN ASSERT current_setting('synchronous_commit') = 'on'; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER flushed AFTER INSERT ON {fleet.namespace}.toolrail_run_records
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {fleet.namespace}.check()"""
        )
        await store.append("run", 0, "{}")
        assert await store.load("run") == ["{}"]


async def test_a_result_that_is_due_is_not_taken_for_one_sent_before_the_restore(fleet):
    tools = Toolset("kit", partitions=1)
    tools.write(name="pay", key=None, description="Pay.")(lambda: None)
    add = """INSERT INTO {schema}.outbox (due_at, topics, partitions, keys, payloads)
        VALUES ('infinity', '{}', '{}', '{}', '{}') RETURNING id"""
    async with fleet.new_worker(tools):
        pass
    backup, sent = await back_up(fleet), await fleet.sql(add)
    await restore(fleet, backup)
    await fleet.sql(add)
    # As a worker does that was cut off between sending a row and deleting it.
    await fleet.sql(Queries(fleet.namespace).delete_sent, [sent[0]["id"]])
    assert await fleet.sql("SELECT FROM {schema}.outbox")


async def test_a_loss_since_the_last_mark_is_noticed_by_the_worker_that_did_the_work(
    fleet, tools, monkeypatch
):
    monkeypatch.setattr("toolrail.workers.core.marks.MARK_SECONDS", 3600)
    monkeypatch.setattr("toolrail.workers.core.marks.QUIET_SECONDS", 3600)
    ran = []

    @tools.write(key="k")
    async def charge(ctx: Context):
        ran.append(ctx.call_id)

    await fleet.serve(tools)
    client = await fleet.client()
    await client.call("charge", id="marked")
    backup = await back_up(fleet)
    await client.call("charge", id="unmarked")
    await restore(fleet, backup)
    assert (await client.call("charge", id="unmarked")).status == "ok"
    assert (await client.call("charge", id="new")).status == "ok"
    assert ran == ["marked", "unmarked", "new"]


async def test_a_worker_that_starts_during_a_long_catching_up_waits_for_it(fleet, bank):
    await stop(bank)
    async with fleet.db.acquire() as db, db.transaction():
        await db.execute(Queries(fleet.namespace).hold_toolset, "kit")
        starting = asyncio.create_task(fleet.serve(bank, lease_seconds=MIN_TIMEOUT_SECONDS))
        await asyncio.wait([starting], timeout=MIN_TIMEOUT_SECONDS + 2)
        assert not starting.done()
    await starting
    assert await outcomes(bank, call("after")) == [("ok", "yes", 0)]
