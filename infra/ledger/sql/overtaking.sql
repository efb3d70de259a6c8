-- name: was_redone
-- Call c was redone if a later call for the same action applied, or may yet. One that came together
-- with it counts only once it has applied, and a duplicate that `dedupe` stopped is no redo. Calls
-- of one batch share their admitted_at. Only the newest are looked at, so that a flood of equal
-- calls costs no more than other calls do.
(c.redone OR EXISTS (
    SELECT FROM (
        SELECT state, applied, attempts > 0 OR doubtful AS ran, admitted_at, code FROM {schema}.calls
        WHERE action = c.action AND admitted_at >= c.admitted_at
            AND (admitted_at > c.admitted_at OR {place} > coalesce(c.first_seq, c.seq))
        ORDER BY admitted_at DESC LIMIT 20
    ) AS later
    WHERE (later.applied = 'yes' AND later.ran) OR (
        later.admitted_at > least(c.first_died_at, c.finished_at, c.admitted_at + '1 s')
        AND (later.state <> 'done' OR later.applied = 'unknown')
        AND (later.ran OR later.code IS DISTINCT FROM 'outcome_unknown')
    )
));

-- name: place
-- Where a call stood in its lane when it was first admitted.
coalesce(first_seq, seq);

-- name: next_in_lane
-- The call that would follow letter c, if that stood in its first place.
FROM {schema}.calls
WHERE toolset = c.toolset AND partition = c.partition AND lane = c.key AND seq >= c.dead_seq
ORDER BY seq LIMIT 1;

-- name: judged
-- The rows of `letters`, with is_redone and is_overtaken. A write is overtaken by a later one on
-- its key that applied or may have, unless that is `excused`, and by one in the lane, unless that
-- is held behind it. Each key is looked up once, however many letters it has.
SELECT c.*, {was_redone} AS is_redone,
    c.key IS NOT NULL AND c.effect <> 'read' AND NOT EXISTS (
        SELECT FROM {schema}.tools
        WHERE name = c.tool AND version = c.version AND policy -> 'commutes' = 'true'
    ) AND (
        c.overtaken OR ended.newest > {place}
        OR (open.newest > {place} AND (SELECT state {next_in_lane}) IS DISTINCT FROM 'held')
    ) IS TRUE AS is_overtaken
FROM (
    SELECT toolset, partition, key, array_agg(ident) AS idents FROM letters
    GROUP BY toolset, partition, key
) AS k,
LATERAL (
    -- No write that ran before the last one that kept its first place can have been admitted later.
    SELECT max({place}) FROM {schema}.calls
    WHERE key = k.key AND applied <> 'no' AND toolset = k.toolset
        AND ident NOT IN (SELECT ident FROM excused)
        AND seq >= coalesce((
            SELECT seq FROM {schema}.calls
            WHERE key = k.key AND applied <> 'no' AND toolset = k.toolset
                AND state = 'done' AND first_seq IS NULL
            ORDER BY seq DESC LIMIT 1
        ), 0)
) AS ended (newest),
LATERAL (
    SELECT max({place}) FROM {schema}.calls
    WHERE toolset = k.toolset AND partition = k.partition AND lane = k.key AND effect <> 'read'
) AS open (newest),
unnest(k.idents) AS letter (ident),
LATERAL (SELECT * FROM {schema}.calls WHERE ident = letter.ident OFFSET 0) AS c;

-- name: none_excused
excused (ident) AS (SELECT NULL::bytea WHERE false);

-- name: doubts_beside
-- The open letters c that may have applied, on the keys of `letters`.
c.key = ANY(ARRAY(SELECT DISTINCT key FROM letters)) AND c.dead_seq IS NOT NULL AND NOT c.overtaken
AND c.applied = 'unknown';

-- name: overtaken_replays
-- Of the calls $1, which are about to join their lanes, the replays that must not. The replay has
-- already weighed the letters that were open when it was made, and may be on its way to them.
WITH letters AS (
    SELECT * FROM {schema}.calls
    WHERE ident = ANY($1::bytea[]) AND first_died_at IS NOT NULL AND NOT overruled
), excused AS (
    SELECT ident FROM {schema}.calls AS c WHERE {doubts_beside} AND c.finished_at < (
        SELECT min((SELECT max(at) FROM {schema}.events WHERE ident = l.ident AND kind = 'replayed'))
        FROM letters AS l
    )
)
SELECT ident FROM ({judged}) AS c WHERE is_overtaken OR is_redone;
