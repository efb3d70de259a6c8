-- name: allow_scans
SET LOCAL enable_seqscan = on;
SET LOCAL enable_bitmapscan = on;

-- name: toolsets
SELECT name FROM {schema}.toolsets;

-- name: all_specs
SELECT spec FROM {schema}.tools;

-- name: whole_calls
SELECT c.*, c.expires_at < now() AS overdue,
    extract(epoch FROM c.ready_at - now())::float8 AS ready_in,
    extract(epoch FROM now() - c.admitted_at)::float8 AS age
FROM {schema}.calls AS c;

-- name: calls_by_ident
{whole_calls} WHERE ident = ANY($1::bytea[]);

-- name: calls_by_id
-- Of any tenant: $1 to $2 are the idents of id $3. The toolset and the states may be null.
{whole_calls}
WHERE ident BETWEEN $1 AND $2 AND id = $3 AND ($4::text IS NULL OR toolset = $4)
    AND ($5::text[] IS NULL OR state = ANY($5))
LIMIT 10;

-- name: lock_call
{whole_calls} WHERE ident = $1 FOR UPDATE;

-- name: add_decisions
INSERT INTO {schema}.events (ident, revision, attempt, kind, detail, actor)
SELECT ident, revision, attempts, $2, $3, $4 FROM {schema}.calls WHERE ident = ANY($1::bytea[]);

-- name: awaiting_after
SELECT c.ident, c.expires_at, c.revision, c.tool, c.code, c.record, a.notice
FROM {schema}.calls AS c JOIN {schema}.approvals AS a USING (ident)
WHERE c.toolset = ANY(ARRAY(SELECT name FROM {schema}.toolsets))
    AND c.expires_at >= greatest($2, now()) AND (c.expires_at, c.ident) > ($2, $3)
    AND c.state = 'awaiting' AND ($1::bytea IS NULL OR coalesce(c.tenant, '') = $1)
ORDER BY c.expires_at, c.ident LIMIT $4;

-- name: approve
-- Hands the call to its partition, whose owner puts it at the back of its lane.
WITH handed AS (UPDATE {schema}.calls SET state = 'incoming', first_seq = {place} WHERE ident = $1)
UPDATE {schema}.approvals SET approved = true WHERE ident = $1 RETURNING autonomy;

-- name: withdraw_approval
DELETE FROM {schema}.approvals WHERE ident = $1;

-- name: mark_cancelled
UPDATE {schema}.calls SET cancelled = true WHERE ident = $1;
