-- name: letter_filter
-- Each of $1 to $7 may be null.
($1::text IS NULL OR c.toolset = $1) AND ($2::text IS NULL OR c.tool = $2)
AND ($3::text IS NULL OR c.code = $3) AND ($4::bytea IS NULL OR c.key = $4 OR $4 = ANY(c.further_keys))
AND ($5::bytea IS NULL OR coalesce(c.tenant, '') = $5)
AND ($6::timestamptz IS NULL OR c.finished_at >= $6)
AND ($7::timestamptz IS NULL OR c.finished_at < $7);

-- name: now
SELECT clock_timestamp();

-- name: letters_after
-- A page of open dead letters, in the order that they first had in their lanes.
WITH letters AS (
    SELECT * FROM {schema}.calls AS c WHERE c.finished_at IS NOT NULL AND c.first_position > $8
        AND {letter_filter}
    ORDER BY c.first_position LIMIT $9
), {none_excused}
SELECT first_position, state, tool, code, record, result, is_overtaken, is_redone FROM ({judged}) AS c
ORDER BY first_position;

-- name: one_letter
WITH letters AS (SELECT * FROM {schema}.calls WHERE call_hash = $1), {none_excused}
SELECT is_overtaken, is_redone FROM ({judged}) AS c;

-- name: letter_summary
WITH letters AS (
    SELECT * FROM {schema}.calls AS c WHERE c.finished_at IS NOT NULL AND {letter_filter}
), {none_excused}
SELECT causes.*, example.result FROM (
    SELECT toolset, tool, code, count(*), count(*) FILTER (WHERE applied = 'unknown') AS unknown,
        count(*) FILTER (WHERE is_overtaken OR is_redone) AS overtaken,
        min(finished_at) AS first_at, max(finished_at) AS last_at, max(first_position) AS newest
    FROM ({judged}) AS c
    GROUP BY toolset, tool, code ORDER BY count(*) DESC, toolset, tool, code LIMIT 1000
) AS causes
JOIN {schema}.calls AS example
    ON example.finished_at IS NOT NULL AND example.first_position = causes.newest
ORDER BY count DESC, causes.toolset, causes.tool, causes.code;

-- name: open_of_versions
-- The letters and unfinished calls of toolset $1 that are bound to the `tool@version`s in $2.
SELECT tool, version, state IN ('dead', 'held') AS dead, count(*),
    (array_agg(id ORDER BY position))[1:$3] AS ids
FROM {schema}.calls
WHERE toolset = $1 AND tool || '@' || version = ANY($2::text[])
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- name: events_of
SELECT at, revision, attempt, kind, detail, actor FROM {schema}.events
WHERE call_hash = $1 ORDER BY number;
