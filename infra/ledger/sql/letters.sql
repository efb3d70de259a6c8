-- name: letter_filter
-- Each of $1 to $8 may be null.
($1::text IS NULL OR c.toolset = $1) AND ($2::text IS NULL OR c.tool = $2)
AND ($3::text IS NULL OR c.code = $3) AND ($4::bytea IS NULL OR c.key = $4)
AND ($5::bytea IS NULL OR coalesce(c.tenant, '') = $5) AND ($6::bytea IS NULL OR c.id = $6)
AND ($7::timestamptz IS NULL OR c.finished_at >= $7)
AND ($8::timestamptz IS NULL OR c.finished_at < $8);

-- name: now
SELECT clock_timestamp();

-- name: letters_after
-- A page of open dead letters, in the order of their lanes.
SELECT c.ident, c.seq, c.record, c.result FROM {schema}.calls AS c
WHERE c.dead_seq > $9 AND {letter_filter}
ORDER BY c.dead_seq LIMIT $10;

-- name: events_of
SELECT at, revision, attempt, kind, detail FROM {schema}.events WHERE ident = $1 ORDER BY number;

-- name: letters_to_replay
-- Those that died after $11 are not what the operator saw, and may be this replay's own.
SELECT c.ident, c.seq, c.revision, c.applied = 'unknown' AS unknown, c.deadline < now() AS late
FROM {schema}.calls AS c
WHERE c.dead_seq > $9 AND c.finished_at < $11 AND {letter_filter}
ORDER BY c.dead_seq LIMIT $10;

-- name: replay_if_dead
-- Hand letters to their partitions' owners as a new revision. The locks are taken in one order.
WITH locked AS (
    SELECT ident FROM {schema}.calls WHERE ident = ANY($1::bytea[]) ORDER BY ident FOR UPDATE
), replayed AS (
    UPDATE {schema}.calls AS c
    SET state = 'incoming', revision = c.revision + 1, failures = 0, crashes = 0,
        finished_at = NULL, result = NULL, code = NULL, applied = NULL,
        partition = c.partition % (SELECT partitions FROM {schema}.toolsets WHERE name = c.toolset)
    FROM locked JOIN unnest($1::bytea[], $2::integer[]) AS seen (ident, revision) USING (ident)
    WHERE c.ident = seen.ident AND c.revision = seen.revision AND c.state = 'dead'
    RETURNING c.ident, c.revision, c.attempts
)
INSERT INTO {schema}.events (ident, revision, attempt, kind, detail)
SELECT ident, revision, attempts, 'replayed', '' FROM replayed
RETURNING ident;
