-- name: add_lost_attempts
-- Those of these attempts that the ledger no longer has as running. Each has surely ended $6 seconds
-- after its tool's time-out. One that the ledger has forgotten is worker $7's, and counts as new.
INSERT INTO {schema}.lost_attempts (token, toolset, key, retry, worker, ends_by)
SELECT new.token, $1, new.key, CASE WHEN t.effect = 'idempotent' THEN new.ident END,
    coalesce(c.worker, $7),
    coalesce(c.started_at, now()) + make_interval(secs => {timeout} + $6)
FROM unnest($2::bytea[], $3::bigint[], $4::bytea[], $5::text[]) AS new (ident, token, key, tool)
LEFT JOIN {schema}.tools AS t ON t.name || '@' || t.version = new.tool
LEFT JOIN {schema}.calls AS c ON {by_ident} AND c.token = new.token
WHERE c.state IS DISTINCT FROM 'running'
ON CONFLICT DO NOTHING;

-- name: add_suspected_attempts
-- One for each of the calls and each of the workers $4, which were last busy at $5.
INSERT INTO {schema}.lost_attempts (token, toolset, key, worker, ends_by)
SELECT nextval('{schema}.numbers'), $1, key, worker, ends_by FROM (
    SELECT new.key, busy.worker, max(to_timestamp(busy.at + {timeout} + $6)) AS ends_by
    FROM unnest($2::bytea[], $3::text[]) AS new (key, tool)
    LEFT JOIN {schema}.tools AS t ON t.name || '@' || t.version = new.tool,
    unnest($4::bigint[], $5::float8[]) AS busy (worker, at)
    GROUP BY new.key, busy.worker
) AS suspected
WHERE ends_by > now();

-- name: timeout
coalesce((t.policy ->> 'timeout')::float8, 0);

-- name: lost_attempts
SELECT token, key, retry, worker, ends_by < now() AS overdue
FROM {schema}.lost_attempts WHERE toolset = $1;

-- name: end_lost_attempts
DELETE FROM {schema}.lost_attempts WHERE token = ANY(ARRAY(
    SELECT token FROM {schema}.lost_attempts WHERE token = ANY($1::bigint[])
    ORDER BY token FOR UPDATE
));

-- name: lost_on_key
-- Until when call $3 may have to wait for a lost attempt on its key.
SELECT max(ends_by) FROM {schema}.lost_attempts
WHERE toolset = $1 AND key = $2 AND retry IS DISTINCT FROM $3 AND ends_by > now();
