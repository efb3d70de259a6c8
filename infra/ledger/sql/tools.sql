-- name: add_toolset
INSERT INTO {schema}.toolsets (name, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: tools_named
-- A version is retired once no worker has it, and no call of it is left to run.
SELECT name, version, toolset, spec,
    name || '@' || version NOT IN (SELECT unnest(tools) FROM {schema}.workers)
        AND (name, version) NOT IN (SELECT tool, version FROM {schema}.calls WHERE state <> 'dead')
        AS is_retired
FROM {schema}.tools WHERE name = ANY($1::text[]);

-- name: save_tools
INSERT INTO {schema}.tools (toolset, name, version, effect, spec, policy)
SELECT $1, *
FROM unnest($2::text[], $3::integer[], $4::text[], $5::bytea[], $6::jsonb[])
ON CONFLICT (name, version) DO UPDATE SET spec = excluded.spec, policy = excluded.policy;

-- name: tools_of
SELECT name, version, spec, policy FROM {schema}.tools WHERE toolset = $1 ORDER BY version;
