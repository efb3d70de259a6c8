-- name: add_toolset
INSERT INTO {schema}.toolsets (name, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: tools_named
SELECT name, toolset, key, effect FROM {schema}.tools WHERE name = ANY($1::text[]);

-- name: save_tools
INSERT INTO {schema}.tools (toolset, name, version, key, effect, spec)
SELECT $1, * FROM unnest($2::text[], $3::integer[], $4::text[], $5::text[], $6::bytea[])
ON CONFLICT (name, version) DO UPDATE SET spec = excluded.spec
WHERE tools.spec <> excluded.spec;

-- name: tools_of
SELECT name, version, spec FROM {schema}.tools WHERE toolset = $1 ORDER BY version;
