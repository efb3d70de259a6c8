-- name: is_busy_since
-- Whether more than $2 calls have finished from $1 on.
SELECT count(*) > $2 FROM (
    SELECT FROM {schema}.toolsets AS t, LATERAL (
        SELECT FROM {schema}.finished WHERE toolset = t.name AND finished_at >= $1
        ORDER BY finished_at DESC LIMIT $2 + 1
    ) AS f
    LIMIT $2 + 1
) AS some_calls;

-- name: ended_since
-- The calls that ended from $1 on, of tenant $2 or of all, by weight. With $3, those that the
-- tallies have come from there. Open dead letters may yet change, so they are never tallied.
SELECT toolset, {offered_tool} AS tool, code, {decisions} AS decisions, ended_at,
    CASE WHEN $3 THEN {rounded_seconds} ELSE {exact_seconds} END AS seconds, 1 AS calls
FROM (
    SELECT f.* FROM {schema}.toolsets AS t, LATERAL (
        SELECT {ending} FROM {schema}.finished
        WHERE toolset = t.name AND finished_at >= greatest(
            $1::timestamptz, (SELECT until + '1 us' FROM {schema}.tallied WHERE $3)
        )
        OFFSET 0
    ) AS f
    UNION ALL
    SELECT call_hash, toolset, tenant, tool, code, admitted_at, finished_at
    FROM {schema}.calls WHERE finished_at IS NOT NULL
) AS c
WHERE ended_at >= $1 AND ($2::bytea IS NULL OR coalesce(tenant, '') = $2)
UNION ALL
SELECT toolset, tool, code, decisions, ended_at, seconds, calls FROM {schema}.tallies
WHERE $3 AND tenant = coalesce($2, {all_tenants}) AND ended_at >= $1;

-- name: activity
-- In steps of $4 seconds. A step in which nothing ended has no row.
SELECT floor(date_part('epoch', ended_at - $1) / $4)::integer AS step, seconds,
    sum(calls)::bigint AS calls, coalesce(sum(calls) FILTER (WHERE {has_failed}), 0)::bigint AS failed
FROM ({ended_since}) AS c GROUP BY step, seconds;

-- name: has_failed
-- Also a call that went well only after it had been a dead letter.
(NOT {is_stopped} OR c.decisions && ARRAY['replayed', 'resolved']) IS TRUE;

-- name: tool_outcomes
-- Of tool $4 or of all, but not of names that no worker has offered.
SELECT tool, toolset, code, decisions, seconds, {has_failed} AS has_failed, sum(calls)::bigint AS calls
FROM ({ended_since}) AS c WHERE tool = coalesce($4, tool) GROUP BY 1, 2, 3, 4, 5;

-- name: newest_ended
-- Of the last $3 calls of each toolset and the last $3 letters, those that ended from $1 on and are
-- of tenant $2 or of all.
SELECT * FROM (
    SELECT f.* FROM {schema}.toolsets AS t, LATERAL (
        SELECT {ending}, position, effect, run_id,
            coalesce(length(record), length(arguments)) AS size
        FROM {schema}.finished WHERE toolset = t.name AND finished_at >= $1
        ORDER BY finished_at DESC LIMIT $3
    ) AS f
    UNION ALL (
        SELECT call_hash, toolset, tenant, tool, code, admitted_at, finished_at, position, effect,
            run_id, length(record)
        FROM {schema}.calls WHERE finished_at IS NOT NULL ORDER BY first_position DESC LIMIT $3
    )
) AS c
WHERE ended_at >= $1 AND ($2::bytea IS NULL OR coalesce(tenant, '') = $2);

-- name: tool_sequences
-- For each tool, the $4 most common next one or two calls of the same run.
SELECT * FROM (
    SELECT tool, tools, count(*),
        row_number() OVER (PARTITION BY tool ORDER BY count(*) DESC, tools) AS rank
    FROM (
        SELECT tool, array_remove(ARRAY[tool, lead(tool) OVER run, lead(tool, 2) OVER run], NULL) AS tools
        FROM ({newest_ended}) AS c WHERE run_id IS NOT NULL AND effect IS NOT NULL
        WINDOW run AS (PARTITION BY tenant, run_id ORDER BY admitted_at, position)
    ) AS steps
    WHERE cardinality(tools) > 1 GROUP BY tool, tools
) AS ranked WHERE rank <= $4 ORDER BY rank;

-- name: argument_samples
-- Of each of the tools $4, the newest $5 calls of at most $6 bytes. In unread arguments a secret
-- may stand anywhere.
SELECT c.* FROM (
    SELECT call_hash, row_number() OVER (PARTITION BY tool ORDER BY ended_at DESC) AS rank
    FROM ({newest_ended}) AS c
    WHERE tool = ANY($4::text[]) AND size <= $6
        AND coalesce(code, '') NOT IN ('invalid_arguments', 'unknown_tool', 'malformed')
) AS newest, LATERAL (
    SELECT tool, code, record FROM {schema}.every_call WHERE call_hash = newest.call_hash OFFSET 0
) AS c
WHERE rank <= $5;
