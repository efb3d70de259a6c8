"""The simulation's model of the ledger is no mock: PostgreSQL answers the same steps alike.

The clock is virtual on both sides, so times, deadlines and limits are compared too. Only the order
of rows that SQL leaves open is not. TOOLRAIL_TEST_SEEDS=0:200 plays other seeds.
"""

import dataclasses
import json
import os
from collections import Counter

import pytest

from tests.core.simulation.world import World
from toolrail.workers.core.call import OpenCall
from toolrail.workers.core.protocol import Receipt

FIRST, _, END = os.environ.get("TOOLRAIL_TEST_SEEDS", "").partition(":")
SEEDS = range(int(FIRST), int(END)) if END else range(6)

EVERY_CALL = ("state", "position", "first_position", "revision", "attempts", "may_have_applied")
EVERY_CALL += ("code", "applied")
OPEN_CALL = ("partition", "lane", "fencing_token", "failures", "crashes", "cancelled", "forced")


@pytest.mark.parametrize("seed", SEEDS)
async def test_postgres_takes_a_run_as_the_model_did(postgres, seed):
    steps = []
    world = World(seed, steps=steps).play()
    await postgres.add_toolset(world.plan.partitions)
    for now, name, arguments, expected in steps:
        await postgres.set_clock(now)
        answer = await getattr(postgres, name)(*arguments)
        if isinstance(answer, Receipt) and isinstance(expected, Receipt):
            answer, expected = (comparable(each, arguments[1]) for each in (answer, expected))
        assert answer == expected, f"{name} at {now}"

    model = world.db
    for table, columns, rows in (
        ("every_call", EVERY_CALL, model.every_call()),
        ("calls", OPEN_CALL, model.calls.values()),
    ):
        stored = await postgres.fetch(f"SELECT * FROM {{schema}}.{table}")
        assert {row["id"].decode(): [row[name] for name in columns] for row in stored} == {
            row.id: [getattr(row, name) for name in columns] for row in rows
        }
    places = await postgres.fetch("SELECT call_hash, key, position, lane FROM {schema}.places")
    assert set(map(tuple, places)) == {
        (row.call_hash, key.encode(), row.position, None if row.lane is None else lane)
        for row in model.calls.values()
        for key, (_, lane) in zip(row.further_keys, row.own_lanes[1:], strict=True)
    }
    assert not await postgres.fetch(
        "SELECT FROM {schema}.waits UNION SELECT FROM {schema}.followers"
    )
    resends = await postgres.fetch("SELECT call_hash FROM {schema}.resends")
    assert {row["call_hash"] for row in resends} == set(model.resends)
    published = Counter(result[:4] for result in world.promises.results.values())
    assert await results_in_outbox(postgres) == published


async def results_in_outbox(postgres):
    rows = await postgres.fetch(
        """SELECT payload FROM {schema}.outbox, unnest(topics, payloads) AS m (topic, payload)
        WHERE topic LIKE '%.results'"""
    )
    results = [json.loads(row["payload"]) for row in rows]
    return Counter((r["id"], r["revision"], r["status"], r["applied"]) for r in results)


def comparable(receipt, batch):
    fields = {each.name: getattr(receipt, each.name) for each in dataclasses.fields(receipt)}
    if found := fields.pop("findings"):
        fields |= found._asdict()
        fields |= {name: sorted(fields[name], key=str) for name in ("changed", "cancelled", "lost")}
        fields["due"] = sorted(found.due, key=lambda call: call.id)
        is_cut = sum(call.size for call in found.due) >= batch.poll.most_bytes
        if is_cut or len(found.due) == batch.poll.most:  # of equal times, any may come first
            fields["due"] = "more than a poll takes"
    fields["paused"] = sorted(receipt.paused)
    return {name: plain(value) for name, value in fields.items()}


def plain(value):
    if isinstance(value, OpenCall):
        fields = dataclasses.asdict(value)
        return {name: plain(each) for name, each in fields.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return round(value, 6) if isinstance(value, float) else value
