-- name: create_lend
-- Each of these calls, which have just joined their lanes, lends its priority to those ahead of it.
-- The one just ahead has lent its own already. A loan is one row, however deep the lane. The owners
-- then read the lanes again, and those of the first calls that have the key as a further one.
CREATE FUNCTION {schema}.lend(hashes bytea[]) RETURNS boolean LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    WITH lent AS (
        INSERT INTO {schema}.loans AS loan (lane, toolset, priority, partition, position)
        SELECT own.lane, c.toolset, c.priority, max(own.partition), max(c.position)
        FROM {schema}.calls AS c, LATERAL {lanes_of_c}
        WHERE c.call_hash = ANY(hashes) AND c.lane IS NOT NULL AND c.key IS NOT NULL AND c.priority >= 0
            AND c.priority > (
                SELECT ahead.priority FROM {schema}.calls AS ahead WHERE ahead.call_hash = (
                    SELECT earlier.call_hash {ahead_in_lane} ORDER BY earlier.position DESC LIMIT 1
                )
            )
        GROUP BY own.lane, c.toolset, c.priority
        ON CONFLICT (lane, toolset, priority) DO UPDATE
        SET position = greatest(loan.position, excluded.position), partition = excluded.partition
        RETURNING loan.*
    )
    INSERT INTO {schema}.changes (toolset, partition, lane)
    SELECT toolset, partition, lane FROM lent
    UNION
    SELECT c.toolset, c.partition, c.lane FROM lent, LATERAL (
        SELECT p.call_hash FROM {schema}.places AS p
        WHERE p.toolset = lent.toolset AND p.partition = lent.partition AND p.lane = lent.lane
            AND p.position < lent.position
        ORDER BY p.position LIMIT 100
    ) AS new, LATERAL (SELECT * FROM {schema}.calls AS c WHERE {by_hash} OFFSET 0) AS c
    WHERE c.lane IS NOT NULL
    ORDER BY 2, 3;
    RETURN FOUND;
END $$;

-- name: has_ranked_calls
(
    SELECT true FROM {schema}.calls AS c
    WHERE c.toolset = toolset AND c.priority <> 0 AND c.lane IS NOT NULL LIMIT 1
);

-- name: priority_of_c
-- With what it has been lent.
greatest(c.priority, (
    SELECT max(lent.priority) FROM {lanes_of_c}, LATERAL (
        SELECT loan.priority FROM {schema}.loans AS loan
        WHERE loan.lane = own.lane AND loan.toolset = c.toolset AND loan.position > c.position OFFSET 0
    ) AS lent
));

-- name: prune_loans
DELETE FROM {schema}.loans WHERE ctid = ANY(ARRAY(
    SELECT c.ctid FROM {schema}.loans AS c, LATERAL (SELECT c.partition, c.lane) AS own
    WHERE c.toolset = $1 AND (SELECT true {ahead_in_lane} LIMIT 1) IS NULL
    FOR UPDATE OF c SKIP LOCKED
));
