-- name: skip_reason
-- Why letter c is unsafe to repeat in itself, given `asked`, or null.
CASE
    WHEN c.deadline < now() AND NOT asked.ignore_deadline AND NOT {is_under_way} THEN 'expired'
    WHEN c.applied = 'unknown' AND NOT asked.include_unknown AND NOT EXISTS (
        SELECT FROM {schema}.tools AS t
        WHERE t.name = c.tool AND t.version = c.version AND c.effect = 'idempotent' AND c.attempts > 0
            AND extract(epoch FROM now() - coalesce(c.first_started_at, c.admitted_at))
                < (t.policy ->> 'idempotency_window')::float8
    ) THEN 'unknown'
    WHEN c.version > 0 AND c.code <> 'malformed' AND NOT (
        SELECT bool_or(c.tool || '@' || c.version = ANY(tools)) FROM {schema}.workers
        WHERE toolset = c.toolset AND expires_at > now()
    ) THEN 'retired'
    WHEN c.cancelled THEN 'cancelled'
    WHEN c.parent IS NOT NULL AND c.code <> 'rolled_back' AND NOT {parent_waits} THEN 'cancelled'
END;

-- name: letters_to_replay
-- Those that died after $13 are not what the operator saw, and may be this replay's own.
WITH asked (include_unknown, ignore_deadline) AS (VALUES ($9::boolean, $10::boolean)),
letters AS (
    SELECT * FROM {schema}.calls AS c
    WHERE c.first_position > $11 AND c.finished_at < $13 AND {letter_filter}
    ORDER BY c.first_position LIMIT $12
), excused AS (
    SELECT call_hash FROM {schema}.calls AS c, asked
    WHERE {doubts_beside} AND c.finished_at < $13 AND {letter_filter}
        AND {skip_reason} IS NULL AND NOT {was_redone}
)
SELECT call_hash, first_position, revision, key, {skip_reason} AS skip, is_redone, is_overtaken
FROM ({judged}) AS c, asked ORDER BY first_position;

-- name: letter_to_replay
WITH asked (include_unknown, ignore_deadline) AS (VALUES ($2::boolean, $3::boolean)),
letters AS (SELECT * FROM {schema}.calls WHERE call_hash = $1), {none_excused}
SELECT call_hash, revision, {skip_reason} AS skip, is_redone, is_overtaken FROM ({judged}) AS c, asked;

-- name: lock_letters
-- Those that nobody else has dealt with meanwhile. With $3, the records that have a deadline.
SELECT c.call_hash, CASE WHEN $3 AND c.deadline IS NOT NULL THEN c.record END AS record
FROM {schema}.calls AS c JOIN unnest($1::bytea[], $2::integer[]) AS seen (call_hash, revision) USING (call_hash)
WHERE c.revision = seen.revision AND c.state IN ('dead', 'held')
ORDER BY c.call_hash FOR UPDATE OF c;

-- name: rewrite_records
UPDATE {schema}.calls AS c
SET record = new.record, original = coalesce(c.original, c.record)
FROM unnest($1::bytea[], $2::bytea[]) AS new (call_hash, record)
WHERE {by_hash};

-- name: change_fingerprint
UPDATE {schema}.calls SET fingerprint = $2, redone = redone AND fingerprint = $2
WHERE call_hash = $1 AND effect <> 'read';

-- name: hold_in_first_place
-- A write that is older than the letter which holds its key must run before that one.
UPDATE {schema}.calls AS c
SET state = 'held', position = first_position, lane = {first_lane}
WHERE call_hash = ANY($1::bytea[]) AND state = 'dead' AND effect <> 'read' AND {can_go_first} AND EXISTS (
    SELECT FROM {schema}.calls
    WHERE call_hash = (SELECT next.call_hash {next_in_lane}) AND state = 'held' FOR SHARE SKIP LOCKED
);

-- name: prepare_replays
-- A letter that holds its key keeps its place. The others are placed in the order that they had.
UPDATE {schema}.calls AS c
SET position = CASE WHEN state = 'held' THEN position ELSE first_position END,
    first_died_at = coalesce(first_died_at, finished_at),
    partition = partition % (SELECT partitions FROM {schema}.toolsets WHERE name = c.toolset),
    hold = CASE WHEN {hold_stands} THEN hold END, turn = CASE WHEN {hold_stands} THEN turn END,
    cancelled = false, forced = $2, overruled = $4, deadline = CASE WHEN NOT $3 THEN deadline END
WHERE call_hash = ANY($1::bytea[])
RETURNING {open_call_fields}, c.toolset, NULL::bytea AS record;
