-- name: add_toolset
INSERT INTO {schema}.toolsets (name, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: set_keep
-- A restore may hold the row for long, so the next worker to publish the catalog may have to do it.
UPDATE {schema}.toolsets SET keep_seconds = $2 WHERE name = (
    SELECT name FROM {schema}.toolsets WHERE name = $1 AND keep_seconds IS DISTINCT FROM $2
    FOR NO KEY UPDATE SKIP LOCKED
);

-- name: tools_named
-- A version is retired once no worker has it, and no call of it is left to run.
SELECT name, version, toolset, spec, (policy -> 'reconciles' = 'true') IS TRUE AS reconciles,
    name || '@' || version NOT IN (SELECT unnest(tools) FROM {schema}.workers)
        AND (name, version) NOT IN (SELECT tool, version FROM {schema}.calls WHERE state <> 'dead')
        AS is_retired
FROM {schema}.tools WHERE name = ANY($1::text[]);

-- name: save_tools
INSERT INTO {schema}.tools (toolset, name, version, effect, spec, policy, masked)
SELECT $1, *
FROM unnest($2::text[], $3::integer[], $4::text[], $5::bytea[], $6::jsonb[], $7::text[])
ON CONFLICT (name, version) DO UPDATE SET spec = excluded.spec, policy = excluded.policy;

-- name: tools_of
SELECT name, version, spec, policy FROM {schema}.tools WHERE toolset = $1 ORDER BY version;

-- name: note_db_use
UPDATE {schema}.tools
SET used_db_at = CASE WHEN $3 THEN now() ELSE used_db_at END,
    skipped_db_at = CASE WHEN $3 THEN skipped_db_at ELSE now() END
WHERE name = $1 AND version = $2;

-- name: never_use_db
-- Since $1. A worker notes each kind once in $2 seconds.
SELECT name FROM {schema}.tools, LATERAL (SELECT $1::timestamptz - make_interval(secs => $2)) AS s (since)
WHERE skipped_db_at >= since AND (used_db_at >= since) IS NOT TRUE;
