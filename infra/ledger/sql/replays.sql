-- name: skip_reason
-- Why letter c is unsafe to repeat in itself, given `asked`, or null.
CASE
    WHEN c.deadline < now() AND NOT asked.ignore_deadline THEN 'expired'
    WHEN c.applied = 'unknown' AND NOT asked.include_unknown AND NOT EXISTS (
        SELECT FROM {schema}.tools AS t
        WHERE t.name = c.tool AND t.version = c.version AND c.effect = 'idempotent' AND c.attempts > 0
            AND extract(epoch FROM now() - c.admitted_at) < (t.policy ->> 'idempotency_window')::float8
    ) THEN 'unknown'
    WHEN c.version > 0 AND c.code <> 'malformed' AND NOT (
        SELECT bool_or(c.tool || '@' || c.version = ANY(tools)) FROM {schema}.workers
        WHERE toolset = c.toolset AND expires_at > now()
    ) THEN 'retired'
    WHEN c.cancelled THEN 'cancelled'
END;

-- name: letters_to_replay
-- Those that died after $12 are not what the operator saw, and may be this replay's own.
WITH asked (include_unknown, ignore_deadline) AS (VALUES ($8::boolean, $9::boolean)),
letters AS (
    SELECT * FROM {schema}.calls AS c
    WHERE c.dead_seq > $10 AND c.finished_at < $12 AND {letter_filter}
    ORDER BY c.dead_seq LIMIT $11
), excused AS (
    SELECT ident FROM {schema}.calls AS c, asked
    WHERE {doubts_beside} AND c.finished_at < $12 AND {letter_filter}
        AND {skip_reason} IS NULL AND NOT {was_redone}
)
SELECT ident, dead_seq AS seq, revision, key, {skip_reason} AS skip, is_redone, is_overtaken
FROM ({judged}) AS c, asked ORDER BY dead_seq;

-- name: letter_to_replay
WITH asked (include_unknown, ignore_deadline) AS (VALUES ($2::boolean, $3::boolean)),
letters AS (SELECT * FROM {schema}.calls WHERE ident = $1), {none_excused}
SELECT ident, revision, {skip_reason} AS skip, is_redone, is_overtaken FROM ({judged}) AS c, asked;

-- name: lock_letters
-- Those that nobody else has dealt with meanwhile. With $3, the records that have a deadline.
SELECT c.ident, CASE WHEN $3 AND c.deadline IS NOT NULL THEN c.record END AS record
FROM {schema}.calls AS c JOIN unnest($1::bytea[], $2::integer[]) AS seen (ident, revision) USING (ident)
WHERE c.revision = seen.revision AND c.state IN ('dead', 'held')
ORDER BY c.ident FOR UPDATE OF c;

-- name: rewrite_records
UPDATE {schema}.calls AS c
SET record = new.record, original = coalesce(c.original, c.record)
FROM unnest($1::bytea[], $2::bytea[]) AS new (ident, record)
WHERE {by_ident};

-- name: change_action
UPDATE {schema}.calls SET action = $2, redone = redone AND action = $2
WHERE ident = $1 AND effect <> 'read';

-- name: hold_in_first_place
-- A write that is older than the letter which holds its key must run before that one.
UPDATE {schema}.calls AS c SET state = 'held', seq = dead_seq
WHERE ident = ANY($1::bytea[]) AND state = 'dead' AND effect <> 'read' AND EXISTS (
    SELECT FROM {schema}.calls
    WHERE ident = (SELECT ident {next_in_lane}) AND state = 'held' FOR SHARE SKIP LOCKED
);

-- name: replay
-- A letter that holds its key waits again in its old place. Any other is handed to its partition.
UPDATE {schema}.calls AS c
SET state = CASE WHEN state = 'held' THEN 'waiting' ELSE 'incoming' END,
    seq = CASE WHEN state = 'held' THEN seq ELSE dead_seq END,
    first_seq = dead_seq, first_died_at = coalesce(first_died_at, finished_at),
    partition = partition % (SELECT partitions FROM {schema}.toolsets WHERE name = c.toolset),
    revision = revision + 1, failures = 0, crashes = 0, cancelled = false, forced = $2, overruled = $4,
    deadline = CASE WHEN NOT $3 THEN deadline END,
    finished_at = NULL, result = NULL, code = NULL, applied = NULL
WHERE ident = ANY($1::bytea[]);
