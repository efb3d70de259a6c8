-- name: lanes_after
-- A partition's next lanes by name. It steps over each lane's calls, however many they are.
WITH RECURSIVE found (lane) AS (
    (
        SELECT lane FROM {schema}.calls
        WHERE toolset = $1 AND partition = $2 AND lane >= $3 ORDER BY lane LIMIT 1
    )
    UNION ALL
    SELECT (
        SELECT c.lane FROM {schema}.calls AS c
        WHERE c.toolset = $1 AND c.partition = $2 AND c.lane > found.lane ORDER BY c.lane LIMIT 1
    )
    FROM found WHERE found.lane IS NOT NULL
)
SELECT lane FROM found WHERE lane IS NOT NULL LIMIT $4;

-- name: lanes_of
-- The lanes in which these calls are, or were.
SELECT DISTINCT partition, coalesce(key, '\xff'::bytea || ident) AS lane
FROM {schema}.calls WHERE ident = ANY($1::bytea[]);

-- name: next_in_lanes
-- For each lane, so many calls from behind the last that the worker has.
SELECT {entry}
FROM unnest($2::integer[], $3::bytea[], $4::bigint[]) AS wanted (partition, lane, after),
LATERAL (
    SELECT * FROM {schema}.calls
    WHERE toolset = $1 AND partition = wanted.partition AND lane = wanted.lane
        AND seq > wanted.after
    ORDER BY seq LIMIT $5
) AS c
ORDER BY c.seq;

-- name: nudge
-- Must come before the change, while the calls are still in their lanes.
INSERT INTO {schema}.nudges (toolset, partition, lane)
SELECT toolset, partition, lane FROM {schema}.calls
WHERE ident = ANY($1::bytea[]) AND lane IS NOT NULL;

-- name: take_nudges
DELETE FROM {schema}.nudges WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {schema}.nudges WHERE toolset = $1 AND partition = ANY($2::integer[]) LIMIT $3
))
RETURNING partition, lane;
