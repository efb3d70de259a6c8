-- name: backlog_toolsets
-- The outbox belongs to no toolset: a worker of any sends it.
SELECT t.name,
    (SELECT count(*) FROM {schema}.workers WHERE toolset = t.name AND expires_at > now()) AS workers,
    (SELECT count(*) FROM {schema}.pauses WHERE toolset = t.name) AS pauses,
    (
        SELECT coalesce(sum(lost_records), 0)::bigint FROM {schema}.partitions WHERE toolset = t.name
    ) AS lost_records,
    (EXISTS (SELECT FROM {schema}.outbox) OR EXISTS (SELECT FROM {schema}.resends WHERE due_at IS NOT NULL))
        AND NOT EXISTS (SELECT FROM {schema}.workers WHERE expires_at > now())
    OR EXISTS (SELECT FROM {schema}.feed WHERE toolset = t.name)
        AND NOT EXISTS (SELECT FROM {schema}.workers WHERE toolset = t.name AND expires_at > now())
    AS stranded_results
FROM {schema}.toolsets AS t ORDER BY t.name;

-- name: admitted_offsets
SELECT number, next_offset, appended_ms FROM {schema}.partitions
WHERE toolset = $1 AND next_offset IS NOT NULL;

-- name: backlog_policies
SELECT name, version, policy FROM {schema}.tools;

-- name: backlog_groups
-- The open calls, each from its partial index, by what they need: a `start`, which limits may
-- refuse, some other `work`, or nothing that a worker can give. The tools $1 have a limit for each
-- tenant, and $2 for each principal.
WITH not_in_front AS (
    SELECT call_hash FROM (
        SELECT call_hash, row_number() OVER queue = 1
            OR bool_and(effect IS NOT DISTINCT FROM 'read' AND NOT is_held) OVER queue AS in_front
        FROM {every_place} AS p WHERE lane IS NOT NULL
        WINDOW queue AS (PARTITION BY toolset, partition, lane ORDER BY position ROWS UNBOUNDED PRECEDING)
    ) AS p WHERE NOT in_front
), in_lanes AS (
    SELECT toolset, state, tool, version, tenant, principal, admitted_at, ready_at, due_at,
        behind.call_hash IS NULL AS in_front
    FROM {schema}.calls LEFT JOIN (SELECT DISTINCT call_hash FROM not_in_front) AS behind USING (call_hash)
    WHERE lane IS NOT NULL
), open (toolset, state, need, since, tool, version, tenant, principal) AS (
    SELECT toolset, state,
        CASE
            WHEN state = 'running' OR due_at <= now() THEN 'work'
            WHEN state = 'waiting' AND in_front AND coalesce(ready_at <= now(), true)
                AND (toolset, '') NOT IN (SELECT toolset, tool FROM {schema}.pauses)
                AND (toolset, tool) NOT IN (SELECT toolset, tool FROM {schema}.pauses) THEN 'start'
        END,
        CASE
            WHEN state <> 'running' AND due_at <= now() THEN due_at
            WHEN state = 'waiting' THEN greatest(admitted_at, ready_at)
        END,
        tool, version,
        CASE WHEN tool = ANY($1::text[]) THEN tenant END,
        CASE WHEN tool = ANY($2::text[]) THEN principal END
    FROM in_lanes
    UNION ALL
    SELECT toolset, state, 'work', NULL, NULL, NULL, NULL, NULL
    FROM {schema}.calls AS c WHERE {is_incoming}
    UNION ALL
    SELECT toolset, state, 'work', NULL, NULL, NULL, NULL, NULL
    FROM {schema}.calls WHERE due_at IS NOT NULL AND state = 'incoming'
    UNION ALL
    SELECT toolset, state, CASE WHEN due_at <= now() THEN 'work' END, due_at,
        NULL, NULL, NULL, NULL
    FROM {schema}.calls WHERE due_at IS NOT NULL AND state IN ('awaiting', 'delayed')
    UNION ALL
    SELECT toolset, state, CASE WHEN due_at <= now() THEN 'work' END, NULL, NULL, NULL, NULL, NULL
    FROM {schema}.calls WHERE finished_at IS NOT NULL AND state = 'dead'
    UNION ALL
    SELECT toolset, NULL, 'work', next_at, NULL, NULL, NULL, NULL
    FROM {schema}.schedules AS s WHERE {is_active} AND next_at <= now()
)
SELECT toolset, state, need, tool, version, tenant, principal, count(*),
    extract(epoch FROM now() - min(since))::float8 AS seconds
FROM open GROUP BY toolset, state, need, tool, version, tenant, principal;
