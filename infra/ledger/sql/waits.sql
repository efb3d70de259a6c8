-- name: create_wait_for_turn
-- A worker's memory has a call only in the lane of its first key. For each of these calls that must
-- follow one through a further key, of either, this gives the last such, and stores the wait.
-- The lock makes the blocker's next change see that. It is the last that a batch takes, and it is
-- not waited for: where a change is under way, the wait is over at once.
CREATE FUNCTION {schema}.wait_for_turn(hashes bytea[]) RETURNS {schema}.wait[]
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    found_waits {schema}.wait[];
BEGIN
    WITH blocked AS MATERIALIZED (
        SELECT last.call_hash AS blocker, c.call_hash, c.toolset, c.partition, c.lane, (
            SELECT true FROM {schema}.calls AS b
            WHERE b.call_hash = last.call_hash AND b.position = last.position
                AND b.lane IS NOT NULL AND (b.state = 'held') = last.is_held
            FOR SHARE SKIP LOCKED
        ) AS stays
        FROM {schema}.calls AS c, LATERAL (
            SELECT each.* FROM {lanes_of_c}, LATERAL (
                SELECT earlier.* {in_the_way} AND NOT (own.is_first AND earlier.is_first)
                ORDER BY earlier.position DESC LIMIT 1
            ) AS each
            ORDER BY each.position DESC LIMIT 1
        ) AS last
        WHERE c.call_hash = ANY(hashes) AND c.state = 'waiting'
    ), stored AS (
        INSERT INTO {schema}.waits (blocker, call_hash, toolset, partition, lane)
        SELECT w.blocker, {wait_fields} FROM blocked AS w WHERE w.stays ON CONFLICT DO NOTHING
    ), over AS (
        INSERT INTO {schema}.changes (call_hash, toolset, partition, lane)
        SELECT {wait_fields} FROM blocked AS w WHERE w.stays IS NULL
    )
    SELECT array_agg(ROW(w.call_hash, w.blocker)::{schema}.wait) INTO found_waits FROM blocked AS w;
    RETURN found_waits;
END $$;

-- name: wait_fields
w.call_hash, w.toolset, w.partition, w.lane;

-- name: end_waits
-- Tell the owners of the calls that wait for the calls `stored`.
ended_waits AS (DELETE FROM {schema}.waits AS w WHERE w.blocker = ANY(stored) RETURNING w.*), told AS (
    INSERT INTO {schema}.changes (call_hash, toolset, partition, lane)
    SELECT {wait_fields} FROM ended_waits AS w
);
