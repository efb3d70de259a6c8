-- name: allow_scans
SET LOCAL enable_seqscan = on;
SET LOCAL enable_bitmapscan = on;

-- name: toolsets
SELECT name FROM {schema}.toolsets;

-- name: all_specs
SELECT spec FROM {schema}.tools;

-- name: whole_calls
SELECT * FROM {schema}.every_call;

-- name: calls_by_hash
{whole_calls} WHERE call_hash = ANY($1::bytea[]);

-- name: calls_by_id
-- Of any tenant: $1 to $2 are the hashes of id $3. The toolset and the states may be null.
{whole_calls}
WHERE call_hash BETWEEN $1 AND $2 AND id = $3 AND ($4::text IS NULL OR toolset = $4)
    AND ($5::text[] IS NULL OR state = ANY($5))
LIMIT 10;

-- name: lock_call
SELECT {open_call_fields}, c.toolset, c.record, c.original, c.result, c.code, c.applied,
    c.due_at < now() AS overdue
FROM {schema}.calls AS c WHERE call_hash = $1 FOR UPDATE;

-- name: add_decisions
INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail, actor)
SELECT call_hash, revision, attempts, $2, $3, $4 FROM {schema}.every_call
WHERE call_hash = ANY($1::bytea[]);

-- name: awaiting_after
SELECT c.call_hash, c.due_at, c.revision, c.tool, c.code, c.record, a.notice
FROM {schema}.calls AS c JOIN {schema}.approvals AS a USING (call_hash)
WHERE c.toolset = ANY(ARRAY(SELECT name FROM {schema}.toolsets))
    AND c.due_at >= greatest($2, now()) AND (c.due_at, c.call_hash) > ($2, $3)
    AND c.state = 'awaiting' AND ($1::bytea IS NULL OR coalesce(c.tenant, '') = $1)
ORDER BY c.due_at, c.call_hash LIMIT $4;

-- name: approval_notices
SELECT call_hash, notice FROM {schema}.approvals WHERE call_hash = ANY($1::bytea[]);

-- name: approve
UPDATE {schema}.approvals SET approved = true WHERE call_hash = $1 RETURNING autonomy;

-- name: withdraw_approval
DELETE FROM {schema}.approvals WHERE call_hash = $1;

-- name: reset_trust
DELETE FROM {schema}.trust WHERE tool = $1 AND who = $2;

-- name: mark_cancelled
UPDATE {schema}.calls AS c SET {set_cancelled} WHERE call_hash = $1;

-- name: calls_to_cancel
-- The last of each lane first, so that none starts because the one before it has gone.
SELECT c.call_hash, {is_unstarted} FROM {schema}.calls AS c
WHERE {call_filter} AND {open_call_has_key} AND c.result IS NULL AND NOT c.cancelled
ORDER BY c.position DESC;

-- name: is_unstarted
(c.state NOT IN ('running', 'deferred') AND NOT c.may_have_applied AND c.completion IS NULL);

-- name: cancel_calls
-- It waits for no row, since a batch may hold some and want others. Their owners end them.
WITH locked AS (
    SELECT call_hash FROM {schema}.calls WHERE call_hash = ANY($1::bytea[]) FOR UPDATE SKIP LOCKED
), marked AS (
    UPDATE {schema}.calls AS c SET {set_cancelled} FROM locked AS new
    WHERE {by_hash} AND c.result IS NULL AND NOT c.cancelled
    RETURNING c.call_hash, {is_unstarted}
)
TABLE marked;

-- name: still_uncancelled
SELECT call_hash FROM {schema}.calls
WHERE call_hash = ANY($1::bytea[]) AND result IS NULL AND NOT cancelled ORDER BY position DESC;

-- name: drop_checkpoint
UPDATE {schema}.calls SET checkpoint = NULL, report = NULL WHERE call_hash = $1;
