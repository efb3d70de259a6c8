-- name: every_place
-- What is in the lanes: calls by their first key, and by their further ones.
(
    SELECT x.toolset, x.partition, x.lane, x.position, x.first_position, x.call_hash, x.effect,
        x.fingerprint, x.state = 'held' AS is_held, true AS is_first
    FROM {schema}.calls AS x
    UNION ALL
    SELECT x.toolset, x.partition, x.lane, x.position, x.first_position, x.call_hash, x.effect,
        x.fingerprint, x.is_held, false
    FROM {schema}.places AS x
);

-- name: every_write
-- The writes that took effect or may have, once for each of their keys.
(
    SELECT * FROM (
        SELECT {history_fields}, false AS is_finished FROM {schema}.calls AS x
        UNION ALL SELECT {history_fields}, false FROM {schema}.places AS x
        UNION ALL SELECT {history_fields}, true FROM {schema}.finished AS x
        UNION ALL SELECT {history_fields}, true FROM {schema}.finished_places AS x
    ) AS x WHERE x.applied <> 'no'
);

-- name: history_fields
x.toolset, x.key, x.position, x.first_position, x.call_hash, x.fingerprint, x.applied;

-- name: first_lane
{schema}.lane_of(coalesce(c.hold, '') || c.key, c.call_hash);

-- name: further_lane
{schema}.lane_of(coalesce(c.hold, '') || k.key, NULL);

-- name: lost_lane
-- A lost attempt shuts its keys inside every hold, and outside.
CASE WHEN c.hold IS NULL THEN own.lane ELSE {schema}.lane_of(own.key, c.call_hash) END;

-- name: lanes_of_c
(
    SELECT c.key, c.partition, c.lane, true AS is_first
    UNION ALL
    SELECT k.key, k.partition, {further_lane}, false
    FROM unnest(c.further_keys, c.further_partitions) AS k (key, partition)
) AS own;

-- name: copy_places
-- After every change to the calls `with_places`, which have further keys or had. Their rows are held.
DELETE FROM {schema}.places AS p WHERE p.call_hash = ANY(with_places);
INSERT INTO {schema}.places (
    position, first_position, lane, fingerprint, partition, is_held, call_hash, key, toolset, effect,
    applied
)
SELECT c.position, c.first_position,
    CASE WHEN c.lane IS NOT NULL THEN {further_lane} END, c.fingerprint, k.partition,
    c.state = 'held', c.call_hash, k.key, c.toolset, c.effect, c.applied
FROM {schema}.calls AS c, unnest(c.further_keys, c.further_partitions) AS k (key, partition)
WHERE c.call_hash = ANY(with_places);

-- name: last_write
-- The position of the last one on any key of the read `new`, or 0. A cached output must be later.
SELECT coalesce(max(last.position), 0) FROM {schema}.calls AS c, LATERAL {lanes_of_c}, LATERAL (
    SELECT w.position FROM {every_write} AS w WHERE w.key = own.key AND w.toolset = c.toolset
    ORDER BY w.position DESC LIMIT 1
) AS last
WHERE {by_hash};
