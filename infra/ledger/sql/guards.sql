-- name: standing
-- The autonomy for which this call was approved with these arguments, and its principal's trust.
SELECT
    (SELECT autonomy FROM {schema}.approvals WHERE ident = $1 AND action = $2 AND approved),
    coalesce((SELECT successes FROM {schema}.trust WHERE tool = $3 AND who = $4), 0);

-- name: ask_approval
INSERT INTO {schema}.approvals (ident, action, autonomy, notice)
SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::text[], $4::bytea[])
ON CONFLICT (ident) DO UPDATE
SET action = excluded.action, autonomy = excluded.autonomy, notice = excluded.notice,
    approved = false;

-- name: approval_notices
SELECT ident, notice FROM {schema}.approvals WHERE ident = ANY($1::bytea[]);

-- name: raise_trust
INSERT INTO {schema}.trust AS t (tool, who, successes)
SELECT tool, who, count(*) FROM unnest($1::text[], $2::bytea[]) AS earned (tool, who)
GROUP BY tool, who ORDER BY tool, who
ON CONFLICT (tool, who) DO UPDATE SET successes = t.successes + excluded.successes;

-- name: reset_trust
DELETE FROM {schema}.trust WHERE tool = $1 AND who = $2;
