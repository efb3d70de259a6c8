"""The ledger itself refuses what would break a promise, whatever a worker proposes."""

import asyncio
import itertools

import pytest

from tests.core.model.commit import TOO_LATE
from tests.core.model.tables import GRACE_SECONDS, TIMEOUT_SECONDS
from tests.core.simulation.calls import Sent, tool
from tests.ledger.batches import Owner, arrival, claim
from tests.support.fleet import until
from toolrail.contracts.sensitive.kept import SEARCHED
from toolrail.workers.core.buckets import Bucket, BucketState, Reservation
from toolrail.workers.core.lifecycle import next_state
from toolrail.workers.core.outcomes import Crashed, Failed, Returned, TryLater
from toolrail.workers.core.protocol import BucketUpdate, Claim, Poll
from toolrail.workers.core.rules import LimitRule, RetryRule

PAY, PUSH, LOOK = tool("pay", "at_most_once"), tool("push", "idempotent"), tool("look", "read")
HOLDING = tool("look", "read", holds_key=True, retry=RetryRule(1))
DONE = Returned(b"1")
POLL = Poll(10, 1000, True, [], [], [], [])

# What is before a call on its key, and whether a read may start behind that. No write may.
EARLIER = {
    "a waiting write": (PAY, False, None, False),
    "a running write": (PAY, True, None, False),
    "a write in backoff": (PAY, True, TryLater("", 60), False),
    "a waiting read": (LOOK, False, None, True),
    "a running read": (LOOK, True, None, True),
    "a held letter": (HOLDING, True, Failed(""), False),
    "a lost attempt": (PAY, True, Crashed(), False),
}


async def starts(owner, sent, as_arrival):
    call = await owner.admit(sent, claim=as_arrival)
    is_granted = call.state == "running" if as_arrival else await owner.claim(call)
    assert (await owner.states())[sent.id] == ("running" if is_granted else "waiting")
    return is_granted


@pytest.mark.parametrize("as_arrival", [True, False], ids=["as an arrival", "as a claim"])
async def test_a_claim_that_would_break_a_keys_order_is_refused(owner, as_arrival):
    for name, rules in itertools.product(EARLIER, (PAY, LOOK)):
        (earlier, runs, outcome, lets_reads), key = EARLIER[name], f"{rules.name} behind {name}"
        first = await owner.admit(Sent(f"before {key}", earlier, key), claim=runs)
        if outcome:
            await owner.end(first, outcome, earlier)
        is_granted = await starts(owner, Sent(key, rules, key), as_arrival)
        assert is_granted == (lets_reads and rules is LOOK), key
    assert await starts(owner, Sent("free", PAY, "another key"), as_arrival)


async def test_of_two_writes_in_one_batch_only_the_first_starts(owner):
    await owner.commit(arrivals=[arrival(Sent(id, PAY, "k"), claim=True) for id in "ab"])
    calls = [await owner.admit(Sent(id, PAY, "other")) for id in "cd"]
    await owner.commit(claims=[claim(call) for call in reversed(calls)])
    assert await owner.states() == {"a": "running", "b": "waiting", "c": "running", "d": "waiting"}


@pytest.mark.parametrize("ending", ["its worker says so", "its time is over"])
async def test_a_lost_attempt_lets_only_its_own_retry_start_until_it_ends(owner, postgres, ending):
    first = await owner.admit(Sent("first", PUSH, "k"), claim=True)
    second, token = await owner.admit(Sent("second", PAY, "k")), first.fencing_token
    await owner.end(first, Crashed())
    assert await owner.claim(first)
    await owner.end(first, DONE)
    await postgres.set_clock(postgres.now + TIMEOUT_SECONDS + GRACE_SECONDS - 1)
    await owner.commit(poll=POLL)
    assert not await owner.claim(second)
    await postgres.set_clock(postgres.now + 2 * (ending == "its time is over"))
    await owner.commit(poll=POLL._replace(over=[token] * (ending == "its worker says so")))
    assert await owner.claim(second)


async def test_a_batch_with_a_stale_epoch_does_nothing(owner, postgres):
    first = await owner.admit(Sent("first", PAY, "k"), claim=True)
    second = await owner.admit(Sent("second", PAY, "k"))
    await Owner(postgres, worker=2).take()
    assert await owner.commit(arrivals=[arrival(Sent("third", PAY), claim=True)]) is None
    assert await owner.commit(transitions=[next_state(first, DONE)], claims=[claim(second)]) is None
    assert await owner.states() == {"first": "running", "second": "waiting"}
    assert [
        tuple(r) for r in await postgres.fetch("SELECT next_offset FROM {schema}.partitions")
    ] == [(2,)]


async def test_a_batch_that_comes_late_or_twice_does_nothing(owner, postgres):
    late, latest = (owner.batch(arrivals=[arrival(Sent(id, PAY), claim=True)]) for id in "ab")
    await postgres.commit(owner.worker, latest)
    assert [await postgres.commit(owner.worker, each) for each in (late, latest)] == [TOO_LATE] * 2
    assert await owner.states() == {"b": "running"}


async def test_a_partition_is_not_taken_under_a_batch(owner, postgres):
    first = await owner.admit(Sent("first", PAY, "k"), claim=True)
    async with postgres.ledger.transaction() as db:
        await db.execute(postgres.ledger.sql.lock_call, first.call_hash)
        ending = asyncio.create_task(owner.end(first, DONE))
        waits = "SELECT FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
        await until(lambda: postgres.fetch(waits, db.get_server_pid()))
        assert not await postgres.fetch("SELECT FROM {schema}.partitions FOR UPDATE SKIP LOCKED")
    await ending


@pytest.mark.parametrize("as_arrival", [True, False], ids=["as an arrival", "as a claim"])
async def test_a_pause_that_comes_first_holds(owner, postgres, as_arrival):
    for paused, is_granted in ("pay", False), ("", False), ("look", True):
        await postgres.pause(paused)
        assert await starts(owner, Sent(f"under {paused}", PAY), as_arrival) == is_granted
        await postgres.resume(paused)


async def test_a_cancel_that_comes_first_holds(owner, postgres):
    waiting = await owner.admit(Sent("waiting", PAY))
    in_doubt = await owner.admit(Sent("in doubt", PUSH), claim=True)
    await owner.end(in_doubt, Failed(""), PUSH)
    for call in waiting, in_doubt:
        await postgres.cancel(call.call_hash)
        assert not await owner.claim(call)
    assert await owner.states() == {"waiting": "done", "in doubt": "waiting"}


async def test_an_ending_that_does_not_take_hold_frees_nothing_and_is_evidence(owner, postgres):
    first = await owner.admit(Sent("first", PUSH, "k"), claim=True)
    second, late = await owner.admit(Sent("second", PAY, "k")), next_state(first, DONE)
    await owner.end(first, TryLater(""), PUSH)
    assert await owner.claim(first)
    receipt = await owner.commit(transitions=[late], claims=[claim(second)])
    assert (receipt.outdated, receipt.claimed) == ({first.call_hash}, {})
    assert await owner.states() == {"first": "running", "second": "waiting"}
    assert not await postgres.fetch("SELECT FROM {schema}.outbox")
    await postgres.committer(owner.worker).keep_late_results([late])
    kept = await postgres.fetch("SELECT detail FROM {schema}.events WHERE kind = 'late_result'")
    assert [row["detail"] for row in kept] == [SEARCHED + late.result[1:]]


async def test_a_known_id_starts_nothing_and_its_sender_hears_of_the_ending(owner, postgres):
    sent = Sent("c", PAY, "k")
    first, due = await owner.admit(sent, claim=True), "SELECT due_at FROM {schema}.resends"
    for state in "running", "done":
        receipt = await owner.commit(arrivals=[arrival(sent, claim=True)])
        assert (receipt.known, await owner.states()) == (set(receipt.positions), {"c": state})
        if state == "running":
            await postgres.fetch("UPDATE {schema}.resends SET due_at = NULL")  # it was looked at
            await owner.end(first, DONE)
        assert [bool(row["due_at"]) for row in await postgres.fetch(due)] == [True]


async def test_a_claim_in_doubt_gives_back_its_permit_though_another_has_ended_it(owner, postgres):
    seats = Bucket(LimitRule("seats", concurrency=2))
    update = BucketUpdate(seats, BucketState(running=2), None)
    heard, unheard = [await owner.admit(Sent(id, LOOK)) for id in "ab"]
    claims = [Claim(call, 0, Reservation((seats,))) for call in (heard, unheard)]
    for each in claims:
        receipt = await owner.commit(buckets=[update], claims=[each])
        each.call.state, each.call.fencing_token = (
            "running",
            receipt.claimed[each.call.call_hash][0],
        )
    await owner.end(unheard, Crashed())
    receipt = await owner.commit(
        released=[unheard], last_token=heard.fencing_token, buckets=[update]
    )
    assert receipt.buckets[seats].running == 1
