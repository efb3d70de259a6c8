"""A session keeps the plans that it made while the tables were empty. They must stay look-ups."""

from tests.core.model.commit import TOO_LATE
from tests.core.simulation.trace import PARTS
from tests.core.simulation.world import World

ROWS = 5000  # far more than any batch has a reason to read

# Calls share the toolset and a partition with the batches' own, so that a partial match is caught.
GROW = f"""
CREATE TEMPORARY VIEW other AS
SELECT -n AS n, int8send(n) AS name, now() + '1 day' AS later FROM generate_series(1, {ROWS}) AS n;
INSERT INTO {{schema}}.calls (
    position, first_position, lane, fencing_token, fingerprint, due_at, finished_at, partition,
    version, attempts, by_fingerprint, call_hash, toolset, state, tool, effect, code, applied, id,
    key, record, result
)
SELECT n, n, n, 0, n, later, NULL, 0, 1, 0, true, name, 'kit', 'waiting', 'pay', 'idempotent',
    NULL, NULL, name, name, name, NULL FROM other
UNION ALL SELECT n, n, NULL, 0, n, NULL, now(), 0, 1, 0, true, name || 'd', 'kit', 'dead', 'pay',
    'idempotent', 'failed', 'unknown', name, name, name, name FROM other;
INSERT INTO {{schema}}.finished (
    position, fingerprint, admitted_at, finished_at, version, revision, attempts, may_have_applied,
    by_fingerprint, call_hash, toolset, tool, applied, id, key, record, result
)
SELECT n, n, now(), now(), 1, 0, 1, false, true, name || 'f', 'kit', 'pay', 'yes', name, name, name,
    name FROM other;
INSERT INTO {{schema}}.resends (call_hash, digest, record) SELECT name, name, name FROM other;
INSERT INTO {{schema}}.unanswered (call_hash, fingerprint, model_turn)
SELECT name, n, name FROM other;
INSERT INTO {{schema}}.events (call_hash, revision, attempt, kind, detail)
SELECT name, 0, 0, 'replayed', name FROM other;
INSERT INTO {{schema}}.approvals (call_hash, fingerprint, autonomy, notice)
SELECT name, n, 'confirm', name FROM other;
INSERT INTO {{schema}}.buckets (id, name, full_at, shut_until, failures, starved, starved_until)
SELECT n, '', 0, 0, 0, 0, 0 FROM other;
INSERT INTO {{schema}}.permits SELECT n, n, n FROM other;
INSERT INTO {{schema}}.batches (worker, number) SELECT n, 0 FROM other;
INSERT INTO {{schema}}.changes (toolset, partition, lane) SELECT 'kit', 99, n FROM other;
INSERT INTO {{schema}}.lost_attempts (fencing_token, toolset, lane, worker, ends_by)
SELECT n, 'other', n, n, later FROM other;
INSERT INTO {{schema}}.places (
    position, lane, partition, is_held, call_hash, key, toolset, effect, applied
)
SELECT n, n, 0, false, name, name, 'kit', 'idempotent', NULL FROM other
UNION ALL SELECT n, NULL, 0, false, name || 'd', name, 'kit', 'idempotent', 'unknown' FROM other;
INSERT INTO {{schema}}.finished_places (position, admitted_at, call_hash, key, toolset, applied)
SELECT n, now(), name || 'f', name, 'kit', 'yes' FROM other;
INSERT INTO {{schema}}.waits SELECT name, name, 'kit', 0, n FROM other;
INSERT INTO {{schema}}.followers (position, since, partition, call_hash, toolset, awaited, after)
SELECT n, later, 0, name, 'kit', name || 'a', ARRAY[name || 'a'] FROM other;
"""
RELATIONS = (
    "SELECT oid, relname, relkind::text FROM pg_class WHERE relnamespace = $1::text::regnamespace"
)
READ = "SELECT pg_stat_get_xact_tuples_returned(oid) FROM unnest($1::oid[]) AS oid"


def runs_with_every_part():
    """A few short runs of the simulation."""
    seen, missing = [], set(PARTS)
    while not missing <= set().union(*seen):
        seen.append(World(len(seen)).play().seen)
    while missing:
        best = max(seen, key=lambda each: len(missing & set(each)) / each["commit"] ** 0.5)
        missing -= set(best)
        steps = []
        yield World(seen.index(best), steps=steps).play().plan.partitions, steps


async def most_rows_read(postgres, partitions, steps, relations):
    """By any one batch, of each table and index. All is undone, and the session keeps its plans."""
    most, oids = dict.fromkeys(relations.values(), 0), list(relations)
    await postgres.db.execute("BEGIN")
    await postgres.add_toolset(partitions)
    for now, name, arguments, answer in (step for step in steps if step[3] != TOO_LATE):
        await postgres.set_clock(now)
        if name != "commit":
            await getattr(postgres, name)(*arguments)
            continue
        committer = postgres.committer(arguments[0])
        committer._db, committer._last_work = postgres.db, 0  # an earlier run was rolled back
        before = await postgres.fetch(READ, oids)
        assert bool(await postgres.commit(*arguments)) == bool(answer)
        for relation, (old,), (new,) in zip(
            most, before, await postgres.fetch(READ, oids), strict=True
        ):
            most[relation] = max(most[relation], new - old)
    await postgres.db.execute("ROLLBACK")
    return most


async def test_a_batch_reads_no_more_of_tables_that_have_grown(postgres):
    schema, runs = postgres.ledger.schema, list(runs_with_every_part())
    rows = await postgres.fetch(RELATIONS, schema)
    for table in (f"{schema}.{name}" for _, name, kind in rows if kind == "r"):
        await postgres.db.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        await postgres.db.execute(f"VACUUM ANALYZE {table}")
    relations = {oid: name for oid, name, _ in rows}
    for run in runs:
        await most_rows_read(postgres, *run, relations)
    await postgres.db.execute(GROW.format(schema=schema))
    for run in runs:
        most = await most_rows_read(postgres, *run, relations)
        assert most["calls_pkey"]
        assert not {name: count for name, count in most.items() if count > ROWS / 2}
