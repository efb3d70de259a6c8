"""A worker is lost to the ledger, while its attempt may go on."""

import signal


def call(id, tool, key="k", until=None):
    return {"id": id, "tool": tool, "arguments": {"key": key, "until": until}}


async def cut_off(fleet, kit, tool, **settings):
    """Lose a worker during `first`. Give it, its proxy, and the calls on that key."""
    proxy = await fleet.proxy()
    lost, client = await kit.worker(postgres=proxy.url), await fleet.client()
    pendings = await client.submit_many(
        [call("first", tool, until="go"), call("read", "look"), call("next", "charge")]
    )
    await kit.started("first")
    proxy.refusing = True
    proxy.cut()
    await kit.worker(**settings)
    await fleet.holds("EXISTS (SELECT FROM {schema}.events WHERE kind = 'crashed')")
    assert (await client.call("charge", {"key": "other"})).status == "ok"
    return lost, proxy, pendings


def order(kit):
    return [f"{what} {id}" for what, id, _ in kit.journal() if id in ("first", "read", "next")]


async def test_a_key_waits_until_a_cut_off_worker_says_that_its_attempt_has_ended(fleet, kit):
    _, proxy, (first, _, last) = await cut_off(fleet, kit, "charge")
    assert (await first.result()).error.code == "outcome_unknown"
    admin = await fleet.admin()
    assert [wait.reason for wait in (await admin.story("read")).waits] == ["lost_attempt"]
    await admin.replay_one("first", include_unknown=True, include_overtaken=True)
    await kit.worker()  # whoever owns the key knows
    await (await fleet.client()).call("charge", {"key": "other"})
    assert order(kit) == ["start first"]
    kit.open("go")
    proxy.resume()
    await last.result()
    assert order(kit)[:3] == ["start first", "end first", "start read"]


async def test_a_lost_attempt_keeps_its_further_keys_too(fleet, kit):
    _, proxy, (first, _, last) = await cut_off(fleet, kit, "charge_jointly")
    assert (await first.result()).error.code == "outcome_unknown"
    (wait,) = (await (await fleet.admin()).story("read")).waits
    assert (wait.reason, wait.key, order(kit)) == ("lost_attempt", "k", ["start first"])
    kit.open("go")
    proxy.resume()
    await last.result()
    assert order(kit)[:3] == ["start first", "end first", "start read"]


async def test_an_idempotent_call_is_retried_at_once_and_the_rest_wait(fleet, kit):
    lost, _, (first, _, last) = await cut_off(fleet, kit, "push_in_thread")
    await kit.started("first", times=2)
    lost.signal(signal.SIGSTOP)
    kit.open("go")
    assert (await first.result()).status == "ok"
    await (await fleet.client()).call("charge", {"key": "other"})
    assert order(kit) == ["start first", "start first", "end first"]
    await lost.kill()  # a certain death
    assert (await last.result()).status == "ok"


async def test_a_key_moves_on_once_the_attempt_must_have_ended(fleet, kit):
    _, _, (_, _, last) = await cut_off(
        fleet, kit, "brief_charge", stuck_seconds=3, drain_seconds=0.1
    )
    assert (await last.result()).status == "ok"
    assert order(kit)[:3] == ["start first", "stopped first", "start read"]
