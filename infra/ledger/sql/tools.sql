-- name: add_toolset
INSERT INTO {schema}.toolsets (name, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: tools_named
SELECT name, version, toolset, key, effect FROM {schema}.tools WHERE name = ANY($1::text[]);

-- name: save_tools
INSERT INTO {schema}.tools (toolset, name, version, key, effect, spec, policy)
SELECT $1, *
FROM unnest($2::text[], $3::integer[], $4::text[], $5::text[], $6::bytea[], $7::jsonb[])
ON CONFLICT (name, version) DO UPDATE SET spec = excluded.spec, policy = excluded.policy;

-- name: tools_of
SELECT name, version, spec FROM {schema}.tools WHERE toolset = $1 ORDER BY version;
