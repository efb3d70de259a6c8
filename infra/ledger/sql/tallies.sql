-- name: untallied
-- Of toolset t, the finished calls that the tallies lack.
FROM {schema}.finished AS f
WHERE f.toolset = t.name AND f.finished_at > (SELECT until FROM {schema}.tallied);

-- name: tally_page_end
-- How far the next page goes, if some toolset has $1 calls to tally. It has about $2 of each.
SELECT least(min(page.last) FILTER (WHERE page.calls = $2), max(page.last))
FROM {schema}.toolsets AS t, LATERAL (
    SELECT count(*) AS calls, max(finished_at) AS last FROM (
        SELECT finished_at {untallied} AND f.finished_at < (SELECT {earliest_finish})
        ORDER BY finished_at LIMIT $2
    ) AS oldest
) AS page
HAVING max(page.calls) >= $1;

-- name: archivers
-- The transactions that may have written rows of the archive that can't be seen yet.
SELECT virtualtransaction FROM pg_locks
WHERE relation = '{schema}.finished'::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database());

-- name: lock_tallies
SELECT until FROM {schema}.tallied FOR UPDATE SKIP LOCKED;

-- name: tally
-- Count the calls after $1, up to $2.
WITH moved AS (UPDATE {schema}.tallied SET until = $2), counted AS (
    SELECT toolset, coalesce(tenant, '') AS tenant, {offered_tool} AS tool, code,
        {decisions} AS decisions, date_bin('5 s', ended_at, 'epoch') AS ended_at,
        {rounded_seconds} AS seconds, count(*) AS calls
    FROM (
        SELECT f.* FROM {schema}.toolsets AS t, LATERAL (
            SELECT {ending} FROM {schema}.finished
            WHERE toolset = t.name AND finished_at > $1 AND finished_at <= $2 OFFSET 0
        ) AS f
    ) AS c
    GROUP BY 1, 2, 3, 4, 5, 6, 7
), new AS (
    TABLE counted UNION ALL
    SELECT toolset, {all_tenants}, tool, code, decisions, ended_at, seconds, calls FROM counted
)
{insert_tallies};

-- name: merge_tallies
-- Join up to $1 rows that have grown old enough for a longer span.
WITH new AS (
    DELETE FROM {schema}.tallies WHERE ctid = ANY(ARRAY(
        SELECT old.ctid FROM unnest({spans}, ({spans})[2:]) AS span (seconds, next), LATERAL (
            SELECT ctid FROM {schema}.tallies
            WHERE span_seconds = span.seconds AND ended_at < date_bin(
                span.next * interval '1 s', now() - span.next * interval '60 s', 'epoch'
            )
            ORDER BY ended_at LIMIT $1
        ) AS old
        WHERE span.next IS NOT NULL LIMIT $1
    ))
    RETURNING *
)
{insert_tallies};

-- name: insert_tallies
INSERT INTO {schema}.tallies (
    ended_at, span_seconds, tenant, toolset, tool, code, decisions, seconds, calls
)
SELECT date_bin(span * interval '1 s', ended_at, 'epoch'), span, tenant, toolset, tool, code,
    decisions, seconds, sum(calls)
FROM new, greatest(5, ({spans})[
    width_bucket(date_part('epoch', now() - ended_at) / 60, {spans}::float8[])
]) AS span
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8;

-- name: spans
-- In seconds. A tally has the longest that is within a sixtieth of its age, and so within one step
-- of any report. Each divides the steps of the console's windows that are as long.
ARRAY[5, 15, 60, 240, 720, 1440];

-- name: prune_tallies
DELETE FROM {schema}.tallies WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {schema}.tallies
    WHERE span_seconds = ANY({spans}) AND ended_at < now() - make_interval(secs => $2) AND toolset = $1
    LIMIT $3 FOR UPDATE SKIP LOCKED
));

-- name: all_tenants
'\xff'::bytea;

-- name: ending
-- A letter that was discarded has ended when it died.
call_hash, toolset, tenant, tool, code, admitted_at,
coalesce(died_at, answered_at, finished_at) AS ended_at;

-- name: exact_seconds
date_part('epoch', c.ended_at - c.admitted_at);

-- name: rounded_seconds
-- To a quarter of a doubling, which is within 9%.
2 ^ (round(ln(greatest({exact_seconds}, 0.0001)) / ln(2::float8) * 4) / 4);

-- name: offered_tool
CASE WHEN c.tool = ANY(ARRAY(SELECT name FROM {schema}.tools)) THEN c.tool END;

-- name: decisions
ARRAY(SELECT kind FROM {schema}.events WHERE call_hash = c.call_hash AND actor IS NOT NULL);
