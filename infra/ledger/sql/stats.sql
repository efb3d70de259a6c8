-- name: finished_since
-- The calls that ended from $1 on, of tenant $2 or of all.
SELECT *, extract(epoch FROM ended_at - admitted_at)::float8 AS seconds
FROM {schema}.every_call, coalesce(died_at, finished_at) AS ended_at
WHERE ended_at >= $1 AND toolset = ANY(ARRAY(SELECT name FROM {schema}.toolsets))
    AND finished_at >= $1 AND ($2::bytea IS NULL OR coalesce(tenant, '') = $2);

-- name: finished_tools
-- Those of tool $3 or of all, but not of names that no worker has offered.
SELECT * FROM ({finished_since}) AS c
WHERE tool IN (SELECT name FROM {schema}.tools) AND ($3::text IS NULL OR tool = $3);

-- name: activity
-- In steps of $3 seconds. A step in which nothing ended has no row.
SELECT floor(extract(epoch FROM ended_at - $1)::float8 / $3)::integer AS step, count(*) AS calls,
    count(code) AS failed, percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY seconds) AS times
FROM ({finished_since}) AS c GROUP BY step;

-- name: tool_volumes
SELECT tool, min(toolset) AS toolset, count(*) AS calls, count(*) - count(code) AS ok,
    percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY seconds) AS times,
    count(decided.call_hash) AS stepped_in
FROM ({finished_tools}) AS c
LEFT JOIN (SELECT DISTINCT call_hash FROM {schema}.events WHERE actor IS NOT NULL) AS decided USING (call_hash)
GROUP BY tool ORDER BY calls DESC, tool;

-- name: tool_errors
-- Each tool's $4 most common.
SELECT * FROM (
    SELECT tool, code AS value, count(*),
        row_number() OVER (PARTITION BY tool ORDER BY count(*) DESC, code) AS rank
    FROM ({finished_tools}) AS c WHERE code IS NOT NULL GROUP BY tool, code
) AS ranked WHERE rank <= $4 ORDER BY rank;

-- name: tool_decisions
SELECT tool, kind AS value, count(*) FROM ({finished_tools}) AS c JOIN {schema}.events USING (call_hash)
WHERE actor IS NOT NULL GROUP BY tool, kind ORDER BY count DESC, kind;

-- name: tool_sequences
-- For each tool, the $3 most common next one or two calls of the same run.
SELECT * FROM (
    SELECT tool, tools, count(*),
        row_number() OVER (PARTITION BY tool ORDER BY count(*) DESC, tools) AS rank
    FROM (
        SELECT tool, array_remove(ARRAY[tool, lead(tool) OVER run, lead(tool, 2) OVER run], NULL) AS tools
        FROM ({finished_since}) AS c WHERE run_id IS NOT NULL AND effect IS NOT NULL
        WINDOW run AS (PARTITION BY tenant, run_id ORDER BY admitted_at, position)
    ) AS steps
    WHERE cardinality(tools) > 1 GROUP BY tool, tools
) AS ranked WHERE rank <= $3 ORDER BY rank;

-- name: argument_samples
-- Each tool's newest $4 calls of at most $5 bytes. In unread arguments a secret may stand anywhere.
SELECT c.tool, c.code, c.record FROM (
    SELECT call_hash, row_number() OVER (PARTITION BY tool ORDER BY finished_at DESC) AS rank
    FROM ({finished_tools}) AS c
    WHERE length(record) <= $5
        AND coalesce(code, '') NOT IN ('invalid_arguments', 'unknown_tool', 'malformed')
) AS newest JOIN {schema}.every_call AS c USING (call_hash) WHERE rank <= $4;
