-- name: outside_lanes
-- The `due_at` of a follower's call, which keeps it from being taken for any other incoming one.
'infinity'::timestamptz;

-- name: is_outside_lanes
-- With a plain `=`, the planner might look for call c among all that have a timer.
coalesce(c.due_at = {outside_lanes}, false);

-- name: has_no_place
-- Whether the call `named` is unknown, is on its way to its lanes, or has ended as a follower.
(
    (SELECT true FROM {schema}.followers AS x WHERE x.call_hash = named) IS TRUE
    OR (SELECT x.state <> 'incoming' FROM {schema}.every_call AS x WHERE x.call_hash = named) IS NOT TRUE
);

-- name: woken_followers
FROM {schema}.followers AS f WHERE f.toolset = toolset AND f.awaited IS NULL;

-- name: wake_followers
-- Those of the calls `stored`. A row that is held is being looked at, or is left to `wake_overlooked`.
UPDATE {schema}.followers AS f SET awaited = NULL WHERE f.call_hash = ANY(ARRAY(
    SELECT x.call_hash FROM {schema}.followers AS x WHERE x.awaited = ANY(stored) FOR UPDATE SKIP LOCKED
));

-- name: create_follow
-- Puts the followers whose turn has come at the backs of their lanes, then their own followers, and
-- so on. A replay or a delayed call is only let go, since its owner must read it anew. The batch holds
-- every partition of the toolset, so no call can be admitted unseen while one is found to be missing.
CREATE FUNCTION {schema}.follow(toolset text, owned integer[], most integer) RETURNS {schema}.joined[]
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    woken bytea[] := ARRAY(
        SELECT f.call_hash {woken_followers} AND f.partition = ANY(owned) ORDER BY f.position LIMIT most
    );
    stored bytea[];
    with_places bytea[];
    moved {schema}.joined[];
    joined {schema}.joined[] := ARRAY[]::{schema}.joined[];
BEGIN
    WHILE cardinality(woken) > 0 AND most > 0 LOOP
        most := most - cardinality(woken);
        WITH seen AS MATERIALIZED (
            SELECT f.call_hash, f.position,
                (SELECT named FROM unnest(f.after) AS named WHERE {has_no_place} LIMIT 1) AS awaited
            FROM {schema}.followers AS f WHERE f.call_hash = ANY(woken)
        ), resting AS (
            UPDATE {schema}.followers AS c SET awaited = new.awaited FROM seen AS new
            WHERE {by_hash} AND new.awaited IS NOT NULL
        ), freed AS (
            DELETE FROM {schema}.followers AS c USING seen AS new
            WHERE {by_hash} AND new.awaited IS NULL
            RETURNING c.call_hash, c.position
        )
        SELECT array_agg(freed.call_hash ORDER BY freed.position) INTO stored FROM freed;
        EXIT WHEN stored IS NULL;

        WITH new AS MATERIALIZED (
            SELECT call_hash, nextval('{schema}.numbers') AS position FROM unnest(stored) AS call_hash
        ), placed AS (
            UPDATE {schema}.calls AS c
            SET state = 'waiting', position = new.position, due_at = c.deadline,
                lane = {first_lane}
            FROM new WHERE {by_hash} AND {is_outside_lanes} AND c.first_position IS NULL AND c.ready_at IS NULL
            RETURNING c.call_hash, c.partition, c.lane, c.position, c.further_keys
        ), let_go AS (
            UPDATE {schema}.calls AS c SET due_at = NULL
            WHERE c.call_hash = ANY(stored) AND {is_outside_lanes}
                AND (c.first_position IS NOT NULL OR c.ready_at IS NOT NULL)
            RETURNING c.call_hash, c.partition, NULL::bigint, c.position, NULL::bytea[]
        )
        SELECT array_agg(ROW(c.call_hash, c.partition, c.lane, c.position)::{schema}.joined ORDER BY c.position),
            array_agg(c.call_hash) FILTER (WHERE c.further_keys IS NOT NULL)
        INTO moved, with_places FROM (TABLE placed UNION ALL TABLE let_go) AS c;
        joined := joined || moved;
        IF with_places IS NOT NULL THEN
            {copy_places};
        END IF;

        WITH next AS ({wake_followers} RETURNING f.call_hash, f.partition)
        SELECT array_agg(next.call_hash) INTO woken FROM next WHERE next.partition = ANY(owned);
    END LOOP;
    RETURN joined;
END $$;

-- name: add_following_replays
-- Each call of $1 follows the call of $2 beside it.
WITH outside AS (
    UPDATE {schema}.calls AS c SET due_at = {outside_lanes}
    FROM (
        SELECT call_hash, array_agg(earlier ORDER BY earlier) AS after
        FROM unnest($1::bytea[], $2::bytea[]) AS pair (call_hash, earlier) GROUP BY call_hash
    ) AS new
    WHERE {by_hash} AND c.completion IS NULL
    RETURNING c.position, c.partition, c.call_hash, c.toolset, new.after
)
INSERT INTO {schema}.followers AS f (position, partition, call_hash, toolset, after) TABLE outside
ON CONFLICT (call_hash) DO UPDATE SET after = f.after || excluded.after;

-- name: wake_overlooked
-- An operator ends a call without holding a partition, and so may not see who has just come to await
-- it. Or `follow` has read an `after` just before it was cut. Gives for how many seconds the oldest follower of toolset $1 has waited.
WITH woken AS (
    UPDATE {schema}.followers SET awaited = NULL WHERE call_hash = ANY(ARRAY(
        SELECT call_hash FROM {schema}.followers AS f, LATERAL (SELECT f.awaited) AS one (named)
        WHERE toolset = $1 AND awaited IS NOT NULL AND since < now() - interval '1 s'
            AND (awaited <> ALL(after) OR NOT {has_no_place})
        FOR UPDATE OF f SKIP LOCKED
    ))
)
SELECT date_part('epoch', now() - min(since)) FROM {schema}.followers WHERE toolset = $1;

-- name: give_up_following
-- For the followers of toolset $1 that are $2 seconds old, and name a call that is unknown. Calls
-- could also keep each other waiting in a circle, or by naming ever later ones. Either needs one
-- that awaits a later one, which is given up $3 seconds after that.
-- Their calls become due, and their rows await only what may come.
WITH RECURSIVE rooted (call_hash) AS (
    SELECT call_hash FROM {schema}.followers AS f
    WHERE toolset = $1 AND (SELECT true FROM {schema}.followers WHERE call_hash = f.awaited) IS NULL
        AND (f.awaited IS NULL OR (SELECT true FROM {schema}.every_call WHERE call_hash = f.awaited))
    UNION ALL
    SELECT next.call_hash FROM rooted,
        LATERAL (SELECT call_hash FROM {schema}.followers WHERE awaited = rooted.call_hash OFFSET 0) AS next
), stuck AS (
    SELECT call_hash FROM {schema}.followers AS f
    WHERE toolset = $1 AND since < now() - make_interval(secs => $2::float8 + $3::float8)
        AND position < (SELECT position FROM {schema}.followers WHERE call_hash = f.awaited)
    EXCEPT SELECT call_hash FROM rooted
), stranded AS MATERIALIZED (
    SELECT f.call_hash, left_over.after FROM {schema}.followers AS f, LATERAL (
        SELECT ARRAY(
            SELECT named FROM unnest(f.after) AS named
            WHERE (SELECT true FROM {schema}.every_call WHERE call_hash = named)
                AND (named = f.awaited AND f.call_hash IN (TABLE stuck)) IS NOT TRUE
        )
    ) AS left_over (after)
    WHERE f.toolset = $1 AND f.since < now() - make_interval(secs => $2) AND left_over.after <> f.after
    FOR UPDATE OF f SKIP LOCKED
), woken AS (
    UPDATE {schema}.followers AS c SET after = new.after, awaited = NULL FROM stranded AS new WHERE {by_hash}
)
UPDATE {schema}.calls AS c SET due_at = now() FROM stranded AS new
WHERE {by_hash} AND {is_outside_lanes};
