-- name: skip_numbers
SELECT {schema}.skip_numbers($1);

-- name: next_numbers
SELECT nextval('{schema}.numbers');

-- name: progress
SELECT number, epoch, next_offset, appended_ms FROM {schema}.partitions WHERE toolset = $1;

-- name: release_claims
-- A worker that lives on will never end what the backup has as running, nor return its permits.
WITH returned AS (
    DELETE FROM {schema}.permits WHERE token IN (
        SELECT token FROM {schema}.calls WHERE toolset = $1 AND state = 'running'
    )
)
UPDATE {schema}.calls SET state = 'waiting'
WHERE toolset = $1 AND state = 'running' AND effect = 'read';

-- name: backdate
UPDATE {schema}.calls AS c SET admitted_at = to_timestamp(new.seconds)
FROM unnest($1::bytea[], $2::float8[]) AS new (ident, seconds) WHERE {by_ident};

-- name: revisions
SELECT ident, tool, version, effect, revision, result IS NOT NULL AS answered
FROM {schema}.calls WHERE ident = ANY($1::bytea[]);

-- name: take_outcomes
UPDATE {schema}.calls AS c
SET revision = new.revision, state = new.state, result = new.result, code = new.code,
    applied = new.applied, doubtful = new.applied IS NOT DISTINCT FROM 'unknown',
    attempts = greatest(c.attempts, new.attempts), finished_at = new.finished_at
FROM unnest(
    $1::bytea[], $2::integer[], $3::text[], $4::bytea[], $5::text[], $6::text[], $7::integer[],
    $8::timestamptz[]
) AS new (ident, revision, state, result, code, applied, attempts, finished_at)
WHERE {by_ident};

-- name: revise_open_calls
-- The next $3 after ident $2: writes, or with $4 the reads that a later write has passed.
-- Their senders may have heard of the revision that they have.
UPDATE {schema}.calls AS c SET revision = revision + 1
WHERE ident = ANY(ARRAY(
    SELECT ident FROM {schema}.calls AS earlier
    WHERE ident > $2 AND toolset = $1 AND result IS NULL
        AND CASE WHEN $4 THEN {changed_since} ELSE effect IS DISTINCT FROM 'read' END
    ORDER BY ident LIMIT $3
))
RETURNING {entry}, c.record;
