-- name: letter_filter
-- Each of $1 to $8 may be null.
($1::text IS NULL OR c.toolset = $1) AND ($2::text IS NULL OR c.tool = $2)
AND ($3::text IS NULL OR c.code = $3) AND ($4::bytea IS NULL OR c.key = $4 OR $4 = ANY(c.further_keys))
AND ($5::bytea IS NULL OR coalesce(c.tenant, '') = $5)
AND ($6::timestamptz IS NULL OR c.finished_at >= $6)
AND ($7::timestamptz IS NULL OR c.finished_at < $7)
AND ($8::text IS NULL OR (SELECT {cause_of_message} FROM (SELECT {message_of_c}) AS m) = $8);

-- name: message_of_c
-- As the result's JSON has it, where it is the last field of the error.
split_part(encode(substr(c.result, position('"message":' IN c.result), 400), 'escape'), '"}', 1) AS message;

-- name: cause_of_message
-- Messages that differ only in ids and numbers have one cause. An HTTP status is no such number.
left(md5(regexp_replace(m.message, '(\m[45]\d\d)(?=[ .,)]|$)|[\w:#-]*\d[\w:#-]*', '\1', 'g')), 12);

-- name: now
SELECT clock_timestamp();

-- name: letters_after
-- A page of open dead letters, in the order that they first had in their lanes.
WITH letters AS (
    SELECT * FROM {schema}.calls AS c WHERE c.finished_at IS NOT NULL AND c.first_position > $9
        AND {letter_filter}
    ORDER BY c.first_position LIMIT $10
), {none_excused}
SELECT call_hash, first_position, state, tool, code, record, result, is_overtaken, is_redone
FROM ({judged}) AS c
ORDER BY first_position;

-- name: one_letter
WITH letters AS (SELECT * FROM {schema}.calls WHERE call_hash = $1), {none_excused}
SELECT is_overtaken, is_redone FROM ({judged}) AS c;

-- name: letter_summary
-- Those that are overtaken or redone are counted only with $9, since that is slow.
WITH letters AS (
    SELECT * FROM {schema}.calls AS c WHERE $9 AND c.finished_at IS NOT NULL AND {letter_filter}
), {none_excused}, passed AS (
    SELECT call_hash FROM ({judged}) AS c WHERE is_overtaken OR is_redone
), messages AS (
    SELECT toolset, tool, code, {message_of_c}, count(*),
        count(*) FILTER (WHERE applied = 'unknown') AS unknown,
        count(*) FILTER (WHERE $9 AND call_hash IN (TABLE passed)) AS overtaken,
        min(finished_at) AS first_at, max(finished_at) AS last_at, max(first_position) AS newest
    FROM {schema}.calls AS c WHERE c.finished_at IS NOT NULL AND {letter_filter}
    GROUP BY 1, 2, 3, 4
)
SELECT causes.*, example.result FROM (
    SELECT toolset, tool, code, {cause_of_message} AS cause, sum(count)::bigint AS count,
        sum(unknown)::bigint AS unknown, sum(overtaken)::bigint AS overtaken,
        min(first_at) AS first_at, max(last_at) AS last_at, max(newest) AS newest
    FROM messages AS m GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 1, 2, 3, 4 LIMIT 1000
) AS causes
JOIN {schema}.calls AS example
    ON example.finished_at IS NOT NULL AND example.first_position = causes.newest
ORDER BY count DESC, causes.toolset, causes.tool, causes.code, cause;

-- name: count_letters
SELECT count(*) FROM {schema}.calls AS c WHERE c.finished_at IS NOT NULL AND {letter_filter};

-- name: count_replayed
-- By actor $1 from $2 on, with the note $3.
SELECT count(*) FROM {schema}.events WHERE actor = $1 AND at >= $2 AND detail = $3;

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
