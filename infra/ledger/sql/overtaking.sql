-- name: was_redone
-- Call c was redone if a later equal call applied, or may yet. One that came together
-- with it counts only once it has applied, and a duplicate that `dedupe` stopped is no redo. Calls
-- of one batch share their admitted_at. Only the newest are looked at, so that a flood of equal
-- calls costs no more than other calls do.
(c.redone OR EXISTS (
    SELECT FROM (
        SELECT state, applied, attempts > 0 OR may_have_applied AS ran, admitted_at, code
        FROM {schema}.every_call
        WHERE by_fingerprint AND fingerprint = c.fingerprint AND admitted_at >= c.admitted_at
            AND (admitted_at > c.admitted_at OR {first_place} > coalesce(c.first_position, c.position))
        ORDER BY admitted_at DESC LIMIT 20
    ) AS later
    WHERE (later.applied = 'yes' AND later.ran) OR (
        later.admitted_at > least(c.first_died_at, c.finished_at, c.admitted_at + '1 s')
        AND (later.state <> 'done' OR later.applied = 'unknown')
        AND (later.ran OR later.code IS DISTINCT FROM 'outcome_unknown')
    )
));

-- name: first_place
-- Where a call stood in its lane when it was first admitted.
coalesce(first_position, position);

-- name: next_in_lane
-- The call that would follow letter c, if that stood in its first place.
FROM {every_place} AS next
WHERE next.toolset = c.toolset AND next.partition = c.partition
    AND next.lane = {first_lane} AND next.position >= c.first_position
ORDER BY next.position LIMIT 1;

-- name: can_go_first
-- Whether letter c holds its keys, or can go back before a later one that holds its only key. In any
-- other lane, calls may have started behind its place.
(c.state = 'held' OR c.further_keys IS NULL) AND (SELECT next.is_held AND next.is_first {next_in_lane});

-- name: judged
-- The rows of `letters`, with is_redone and is_overtaken. A write is overtaken by a later one on
-- any of its keys that applied or may have, unless that is `excused`, and by one in their lanes,
-- unless that is held behind it. Each key is looked up once, however many letters it has.
SELECT c.*, {was_redone} AS is_redone,
    c.key IS NOT NULL AND c.effect <> 'read' AND (c.hold IS NULL OR NOT {hold_stands}) AND NOT EXISTS (
        SELECT FROM {schema}.tools
        WHERE name = c.tool AND version = c.version AND policy -> 'commutes' = 'true'
    ) AND (
        c.overtaken OR letter.newest_ended > {first_place}
        OR (letter.newest_open > {first_place} AND ({can_go_first}) IS NOT TRUE)
    ) IS TRUE AS is_overtaken
FROM (
    SELECT each.call_hash AS hash, max(ended.newest) AS newest_ended, max(open.newest) AS newest_open
    FROM (
        SELECT c.toolset, own.partition, own.key, array_agg(c.call_hash) AS hashes
        FROM letters AS c, LATERAL {lanes_of_c} GROUP BY 1, 2, 3
    ) AS k,
    LATERAL (
        -- No write that ran before the last one that kept its first place can have been admitted later.
        SELECT max({first_place}) FROM {every_write} AS w
        WHERE key = k.key AND toolset = k.toolset AND call_hash NOT IN (SELECT call_hash FROM excused)
            AND position >= coalesce((
                SELECT position FROM {every_write} AS w
                WHERE key = k.key AND toolset = k.toolset AND is_finished AND first_position IS NULL
                ORDER BY position DESC LIMIT 1
            ), 0)
    ) AS ended (newest),
    LATERAL (
        SELECT max({first_place}) FROM {every_place} AS p
        WHERE toolset = k.toolset AND partition = k.partition AND lane = {schema}.lane_of(k.key, NULL)
            AND effect <> 'read'
    ) AS open (newest),
    unnest(k.hashes) AS each (call_hash)
    GROUP BY each.call_hash
) AS letter,
LATERAL (SELECT * FROM {schema}.calls WHERE call_hash = letter.hash OFFSET 0) AS c;

-- name: none_excused
excused (call_hash) AS (SELECT NULL::bytea WHERE false);

-- name: doubts_beside
-- The open letters c that may have applied, on the keys of `letters`.
c.call_hash = ANY(ARRAY(
    SELECT doubt.call_hash
    FROM (SELECT DISTINCT own.key FROM letters AS c, LATERAL {lanes_of_c}) AS k, LATERAL (
        SELECT call_hash FROM {every_write} AS w
        WHERE key = k.key AND NOT is_finished AND applied = 'unknown' OFFSET 0
    ) AS doubt
)) AND NOT c.overtaken;

-- name: overtaken_replays
-- Of the replays in `placements`, which are about to join their lanes, those that must not. The replay has
-- already weighed the letters that were open when it was made, and may be on its way to them.
WITH letters AS (
    SELECT c.call_hash, c.toolset, c.partition, c.lane, c.key, c.hold, new.further_keys, new.further_partitions
    FROM unnest(placements) AS new JOIN {schema}.calls AS c ON {by_hash}
    WHERE new.revision > 0 AND c.first_died_at IS NOT NULL AND NOT c.overruled
), excused AS (
    SELECT call_hash FROM {schema}.calls AS c WHERE {doubts_beside} AND c.finished_at < (
        SELECT min((SELECT max(at) FROM {schema}.events WHERE call_hash = l.call_hash AND kind = 'replayed'))
        FROM letters AS l
    )
)
SELECT call_hash FROM ({judged}) AS c WHERE is_overtaken OR is_redone;
