-- name: store_reports
WITH saved AS (
    UPDATE {schema}.calls AS c SET report = new.progress, checkpoint = coalesce(new.checkpoint, c.checkpoint),
        may_have_applied = c.may_have_applied OR c.effect = 'workflow'
    FROM unnest(reports) AS new
    WHERE {by_hash} AND c.state = 'running' AND c.fencing_token = new.fencing_token
    RETURNING c.fencing_token
)
SELECT array_agg(saved.fencing_token) INTO reported FROM saved;

-- name: store_completions
-- The first for a call that may have run makes it due. Each sender then waits as for a resend.
UPDATE {schema}.calls AS c SET completion = new.completion, due_at = c.admitted_at
FROM (
    SELECT DISTINCT ON (each.call_hash) each.* FROM unnest(completions) WITH ORDINALITY AS each
    ORDER BY each.call_hash, each.ordinality
) AS new
WHERE {by_hash} AND c.completion IS NULL AND (c.attempts > 0 OR c.may_have_applied);
INSERT INTO {schema}.resends (call_hash, digest, compared, record, due_at)
SELECT DISTINCT new.call_hash, sha256(new.record), true, new.record, now() FROM unnest(completions) AS new
ON CONFLICT (call_hash, digest) DO UPDATE SET due_at = excluded.due_at;

-- name: set_cancelled
-- It is due now, unless it must first hear from its provider.
cancelled = true,
due_at = CASE WHEN c.effect <> 'workflow' AND (c.state = 'deferred' OR c.doubt IS NOT NULL)
    THEN c.due_at ELSE c.admitted_at END;

-- name: store_cancels
WITH marked AS (
    UPDATE {schema}.calls AS c SET {set_cancelled} FROM unnest(cancels) AS new
    WHERE {by_hash} AND c.principal IS NOT DISTINCT FROM new.principal AND c.tool = new.tool
        AND c.result IS NULL AND NOT c.cancelled
    RETURNING c.call_hash, c.revision, c.attempts
)
INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail)
SELECT marked.*, 'withdrawn', 'Its sender has cancelled it.'::bytea FROM marked;

-- name: token_secret
SELECT secret FROM {schema}.token_secret;
