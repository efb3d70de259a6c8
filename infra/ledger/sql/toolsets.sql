-- name: toolset_of
-- A name is a toolset's or a tool's. Each row is one meaning.
SELECT name AS toolset, '' AS tool FROM {schema}.toolsets WHERE name = $1
UNION SELECT toolset, name FROM {schema}.tools WHERE name = $1;

-- name: pause
INSERT INTO {schema}.pauses (toolset, tool) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: resume
DELETE FROM {schema}.pauses WHERE toolset = $1 AND tool = $2;

-- name: reopen_limits
-- Those that a tool has shut: the one named $1, or all of toolset $2 or of its tool $3.
UPDATE {schema}.buckets SET shut_until = 0
WHERE shut_until > date_part('epoch', now()) AND name IN (
    SELECT 'limit ' || (each ->> 'name')
    FROM {schema}.tools AS t, jsonb_array_elements(t.policy -> 'limits') AS each
    WHERE each ->> 'name' = $1 OR (t.toolset = $2 AND $3 IN ('', t.name))
);

-- name: limit_exists
SELECT FROM {schema}.tools AS t, jsonb_array_elements(t.policy -> 'limits') AS each
WHERE each ->> 'name' = $1 LIMIT 1;

-- name: paused
SELECT tool FROM {schema}.pauses WHERE toolset = $1 ORDER BY tool;

-- name: hold_toolset
-- No partition of it can be taken until the commit.
SELECT partitions FROM {schema}.toolsets WHERE name = $1 FOR UPDATE;

-- name: hold_partitions
-- Nothing can be admitted until the commit.
SELECT FROM {schema}.partitions WHERE toolset = $1 ORDER BY number FOR UPDATE;

-- name: unfinished
SELECT tool, state, count(*) FROM (
    SELECT tool, state FROM {schema}.calls WHERE toolset = $1 AND lane IS NOT NULL
    UNION ALL
    SELECT tool, state FROM {schema}.calls AS c WHERE toolset = $1 AND {is_incoming}
    UNION ALL
    SELECT tool, state FROM {schema}.calls WHERE toolset = $1 AND due_at = {outside_lanes}
) AS c
GROUP BY tool, state ORDER BY tool, state;

-- name: set_routing
-- Raising every epoch makes each owner read the new count.
WITH fenced AS (
    UPDATE {schema}.partitions SET epoch = nextval('{schema}.numbers') WHERE toolset = $1
)
UPDATE {schema}.toolsets SET partitions = $2 WHERE name = $1;

-- name: forget_tools
DELETE FROM {schema}.tools WHERE name = ANY($1::text[]);
