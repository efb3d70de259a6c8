-- name: skip_numbers
SELECT {schema}.skip_numbers($1);

-- name: progress
SELECT number, epoch, next_offset, appended_ms FROM {schema}.partitions WHERE toolset = $1;

-- name: release_reads
-- A worker that lives on will never end what the backup has as running, nor return its permits.
WITH returned AS (
    DELETE FROM {schema}.permits WHERE fencing_token IN (
        SELECT fencing_token FROM {schema}.calls WHERE toolset = $1 AND state = 'running'
    )
)
UPDATE {schema}.calls SET state = 'waiting'
WHERE toolset = $1 AND state = 'running' AND effect = 'read';

-- name: doubt_deferred_calls
-- Each may have been tried again since the backup, by an attempt that is running still.
UPDATE {schema}.calls AS c SET quiet_at = now() + make_interval(secs => 2 * {timeout_of_c})
WHERE toolset = $1 AND state = 'deferred';

-- name: admit
SELECT positions, known FROM {schema}.admit($1, NULL, ARRAY[]::text[], $2, ARRAY[]::{schema}.model_call[]);

-- name: backdate
UPDATE {schema}.calls AS c
SET admitted_at = to_timestamp(new.seconds), first_started_at = to_timestamp(new.seconds)
FROM unnest($1::bytea[], $2::float8[]) AS new (call_hash, seconds) WHERE {by_hash};

-- name: known_hashes
SELECT call_hash FROM {schema}.every_call WHERE call_hash = ANY($1::bytea[]);

-- name: lock_open_calls
SELECT {open_call_fields}, c.record FROM {schema}.calls AS c
WHERE call_hash = ANY($1::bytea[]) FOR UPDATE;

-- name: calls_in_doubt
-- The next $3 after hash $2: writes with no result, or with $4 the reads that a later write has passed.
-- A deferred call still awaits its completion, and one whose time has not come can't have run.
-- With $5 a workflow goes on.
SELECT {open_call_fields}, c.record FROM (
    SELECT * FROM {schema}.calls AS earlier
    WHERE call_hash > $2 AND toolset = $1 AND result IS NULL
        AND ($5 AND effect = 'workflow' AND lane IS NOT NULL) IS NOT TRUE
        AND state <> 'deferred' AND (lane IS NULL AND ready_at > now()) IS NOT TRUE
        AND CASE WHEN $4 THEN {changed_since} ELSE effect IS DISTINCT FROM 'read' END
    ORDER BY call_hash LIMIT $3 FOR UPDATE OF earlier
) AS c;

-- name: add_suspected_attempts
-- One for each of the calls and each of the workers $5, which were last busy at $6.
INSERT INTO {schema}.lost_attempts (fencing_token, toolset, lane, worker, ends_by)
SELECT nextval('{schema}.numbers'), $1, lane, worker, ends_by FROM (
    SELECT c.lane, busy.worker, max(to_timestamp(busy.at + {timeout_of_c} + $7)) AS ends_by
    FROM unnest($2::bigint[], $3::text[], $4::integer[]) AS c (lane, tool, version),
        unnest($5::bigint[], $6::float8[]) AS busy (worker, at)
    GROUP BY c.lane, busy.worker
) AS suspected
WHERE ends_by > now();

-- name: next_number
SELECT nextval('{schema}.numbers');

-- name: wake_all_followers
-- Gives what each had in its `after`.
UPDATE {schema}.followers AS f SET after = ARRAY[]::bytea[], awaited = NULL
FROM {schema}.followers AS old WHERE old.call_hash = f.call_hash AND f.toolset = $1
RETURNING f.call_hash, old.after;

-- name: place_all_followers
SELECT {schema}.follow($1, ARRAY(SELECT partition FROM {schema}.followers WHERE toolset = $1 GROUP BY 1), $2);

-- name: admission_times
SELECT call_hash, date_part('epoch', admitted_at) FROM {schema}.every_call WHERE call_hash = ANY($1::bytea[]);

-- name: order_by_admission
-- New positions for the calls of toolset $1 that came after position $2.
WITH new AS MATERIALIZED (
    SELECT call_hash, nextval('{schema}.numbers') AS position FROM (
        SELECT call_hash FROM {schema}.calls WHERE toolset = $1 AND lane IS NOT NULL AND position > $2
        ORDER BY admitted_at, position
    ) AS restored
), further AS (
    UPDATE {schema}.places AS c SET position = new.position FROM new WHERE {by_hash}
)
UPDATE {schema}.calls AS c SET position = new.position FROM new WHERE {by_hash};
