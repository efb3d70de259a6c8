-- name: page_of_lane
-- So many calls from behind the last that the worker has, without their records.
SELECT ROW(f.*)::{schema}.open_call AS call FROM (
    SELECT {open_call_fields}, NULL::bytea FROM {schema}.calls AS c
    WHERE c.toolset = sender.toolset AND c.partition = page.partition AND c.lane = page.lane
        AND c.position > page.after
    ORDER BY c.position LIMIT page.most
) AS f;

-- name: next_lanes
-- A partition's lanes from this one on. It steps over each lane's calls, however many they are.
WITH RECURSIVE step (lane) AS (
    (
        SELECT c.lane FROM {schema}.calls AS c
        WHERE c.toolset = sender.toolset AND c.partition = scan.partition AND c.lane >= scan.lane
        ORDER BY c.lane LIMIT 1
    )
    UNION ALL
    SELECT (
        SELECT c.lane FROM {schema}.calls AS c
        WHERE c.toolset = sender.toolset AND c.partition = scan.partition AND c.lane > step.lane
        ORDER BY c.lane LIMIT 1
    )
    FROM step WHERE step.lane IS NOT NULL
)
SELECT step.lane FROM step WHERE step.lane IS NOT NULL LIMIT scan.most;
