-- name: letter_filter
-- Each of $1 to $7 may be null.
($1::text IS NULL OR c.toolset = $1) AND ($2::text IS NULL OR c.tool = $2)
AND ($3::text IS NULL OR c.code = $3) AND ($4::bytea IS NULL OR c.key = $4)
AND ($5::bytea IS NULL OR coalesce(c.tenant, '') = $5)
AND ($6::timestamptz IS NULL OR c.finished_at >= $6)
AND ($7::timestamptz IS NULL OR c.finished_at < $7);

-- name: now
SELECT clock_timestamp();

-- name: letters_after
-- A page of open dead letters, in the order that they first had in their lanes.
SELECT c.dead_seq, c.state, c.tool, c.code, c.record, c.result FROM {schema}.calls AS c
WHERE c.dead_seq > $8 AND {letter_filter}
ORDER BY c.dead_seq LIMIT $9;

-- name: letter_summary
SELECT causes.*, example.result FROM (
    SELECT toolset, tool, code, count(*), count(*) FILTER (WHERE applied = 'unknown') AS unknown,
        min(finished_at) AS first_at, max(finished_at) AS last_at, max(dead_seq) AS newest
    FROM {schema}.calls AS c WHERE c.dead_seq IS NOT NULL AND {letter_filter}
    GROUP BY toolset, tool, code ORDER BY count(*) DESC, toolset, tool, code LIMIT 1000
) AS causes
JOIN {schema}.calls AS example ON example.dead_seq = causes.newest
ORDER BY count DESC, causes.toolset, causes.tool, causes.code;

-- name: events_of
SELECT at, revision, attempt, kind, detail, actor FROM {schema}.events
WHERE ident = $1 ORDER BY number;

-- name: skip_reason
-- Why letter c is unsafe to repeat, given `asked`, or null. It was redone if a later call for the
-- same action applied, or may yet. One that came together with it counts only once it has applied,
-- and a duplicate that `dedupe` stopped is no redo. Calls of one batch share their admitted_at.
-- Only the newest are looked at, so that a flood of equal calls costs no more than other calls do.
CASE
    WHEN c.deadline < now() AND NOT asked.ignore_deadline THEN 'expired'
    WHEN c.applied = 'unknown' AND NOT asked.include_unknown AND NOT EXISTS (
        SELECT FROM {schema}.tools AS t
        WHERE t.name = c.tool AND t.version = c.version AND c.effect = 'idempotent' AND c.attempts > 0
            AND extract(epoch FROM now() - c.admitted_at) < (t.policy ->> 'idempotency_window')::float8
    ) THEN 'unknown'
    WHEN c.cancelled THEN 'cancelled'
    WHEN c.redone OR EXISTS (
        SELECT FROM (
            SELECT state, applied, attempts, admitted_at, code FROM {schema}.calls
            WHERE action = c.action AND admitted_at >= c.admitted_at
                AND (admitted_at > c.admitted_at OR coalesce(first_seq, seq) > c.dead_seq)
            ORDER BY admitted_at DESC LIMIT 20
        ) AS later
        WHERE (later.applied = 'yes' AND later.attempts > 0) OR (
            later.admitted_at > least(c.first_died_at, c.finished_at, c.admitted_at + '1 s')
            AND (later.state <> 'done' OR later.applied = 'unknown')
            AND (later.code, later.attempts) IS DISTINCT FROM ('outcome_unknown'::text, 0)
        )
    ) THEN 'redone'
END;

-- name: letters_to_replay
-- Those that died after $12 are not what the operator saw, and may be this replay's own.
SELECT c.ident, c.dead_seq AS seq, c.revision, {skip_reason} AS skip
FROM (
    SELECT * FROM {schema}.calls AS c
    WHERE c.dead_seq > $10 AND c.finished_at < $12 AND {letter_filter}
    ORDER BY c.dead_seq LIMIT $11
) AS c, (VALUES ($8::boolean, $9::boolean)) AS asked (include_unknown, ignore_deadline)
ORDER BY c.dead_seq;

-- name: letter_to_replay
SELECT c.ident, c.revision, {skip_reason} AS skip
FROM {schema}.calls AS c,
    (VALUES ($2::boolean, $3::boolean)) AS asked (include_unknown, ignore_deadline)
WHERE c.ident = $1;

-- name: replay_plan
-- What a replay would do, with the writes on whose key another has applied since they died.
WITH letters AS MATERIALIZED (
    SELECT c.toolset, c.key, c.effect, coalesce(c.first_died_at, c.finished_at) AS finished_at,
        {skip_reason} AS skip
    FROM {schema}.calls AS c,
        (VALUES ($8::boolean, $9::boolean)) AS asked (include_unknown, ignore_deadline)
    WHERE c.dead_seq IS NOT NULL AND {letter_filter}
), times AS (
    SELECT toolset, key, finished_at, skip, true AS is_letter, effect FROM letters
    UNION ALL
    SELECT toolset, key, done_at, NULL, false, effect FROM {schema}.calls
    WHERE toolset IN (SELECT DISTINCT toolset FROM letters) AND applied = 'yes'
        AND done_at > (SELECT min(finished_at) FROM letters)
), judged AS (
    -- A window, since a join of the two could be planned as a loop within a loop.
    SELECT skip, key, is_letter, key IS NOT NULL AND effect <> 'read' AND finished_at < (
        max(finished_at) FILTER (WHERE NOT is_letter) OVER (PARTITION BY toolset, key)
    ) AS overtaken
    FROM times
)
SELECT skip, count(*), count(*) FILTER (WHERE overtaken),
    (array_agg(DISTINCT key) FILTER (WHERE overtaken))[1:5]
FROM judged WHERE is_letter GROUP BY skip;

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
UPDATE {schema}.calls SET action = $2, redone = false WHERE ident = $1 AND effect <> 'read';

-- name: replay
-- A letter that holds its key waits again in its old place. Any other is handed to its partition.
-- One that is safe to repeat only by its version's `idempotency_window` keeps that version.
UPDATE {schema}.calls AS c
SET state = CASE WHEN state = 'held' THEN 'waiting' ELSE 'incoming' END,
    seq = CASE WHEN state = 'held' THEN seq ELSE dead_seq END,
    first_seq = dead_seq, first_died_at = coalesce(first_died_at, finished_at),
    version = CASE WHEN state = 'held' OR (doubtful AND NOT $2) THEN version ELSE 0 END,
    partition = partition % (SELECT partitions FROM {schema}.toolsets WHERE name = c.toolset),
    revision = revision + 1, failures = 0, crashes = 0, cancelled = false, forced = $2,
    deadline = CASE WHEN NOT $3 THEN deadline END,
    finished_at = NULL, result = NULL, code = NULL, applied = NULL
WHERE ident = ANY($1::bytea[]);

-- name: revise
UPDATE {schema}.calls SET revision = revision + 1 WHERE ident = $1 RETURNING revision;

-- name: discard
UPDATE {schema}.calls SET state = 'done', died_at = finished_at, finished_at = now()
WHERE ident = $1;
