-- name: ahead_in_lane
FROM {every_place} AS earlier
WHERE earlier.toolset = c.toolset AND earlier.partition = own.partition AND earlier.lane = own.lane
    AND earlier.position < c.position;

-- name: in_the_way
-- The lane rule: the calls that call c must follow in its lane `own`. Only two reads don't conflict.
{ahead_in_lane} AND (c.effect = 'read' AND earlier.effect = 'read' AND NOT earlier.is_held) IS NOT TRUE;

-- name: passes_own_lost_attempt
(c.effect = 'idempotent' OR c.doubt IS NOT NULL);

-- name: stops_c
-- Whether the lost attempt `lost` keeps call c from starting.
(lost.retry = c.call_hash AND {passes_own_lost_attempt}) IS NOT TRUE;

-- name: may_start
-- Call c may start if nothing is in its way in any of its lanes, no lost attempt may still be
-- running in one, and its tool is not paused. An earlier claim has shown that nothing before
-- `claim_from` is in the way, so a busy first key is spared the walk over its deleted index entries.
(
    SELECT true FROM {lanes_of_c} WHERE (
        SELECT true {in_the_way}
            AND earlier.position >= CASE WHEN own.is_first THEN new.claim_from ELSE 0 END
        LIMIT 1
    ) OR (
        SELECT true FROM {schema}.lost_attempts AS lost
        WHERE lost.toolset = c.toolset AND lost.lane = {lost_lane} AND {stops_c}
        LIMIT 1
    )
    LIMIT 1
) IS NULL AND NOT paused && ARRAY['', c.tool];

-- name: create_claim
-- Counts each attempt before it starts, and gives its fencing token.
CREATE FUNCTION {schema}.claim(
    toolset text,
    worker bigint,
    owned integer[],
    paused text[],
    claims {schema}.claim[],
    unclaimable bytea[]
) RETURNS {schema}.claimed[] LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    granted {schema}.claimed[];
BEGIN
    WITH started AS (
        UPDATE {schema}.calls AS c
        SET state = 'running', worker = worker, fencing_token = nextval('{schema}.numbers'),
            attempts = c.attempts + 1, started_at = now(),
            first_started_at = CASE WHEN c.attempts = 0 THEN now() ELSE c.first_started_at END
        FROM unnest(claims) AS new
        WHERE {by_hash} AND c.state = 'waiting' AND c.fencing_token = new.fencing_token
            AND c.revision = new.revision AND c.partition = ANY(owned) AND c.completion IS NULL
            AND (c.doubt IS NOT NULL) = new.reconciles AND (new.reconciles OR NOT c.cancelled OR {is_under_way})
            AND new.call_hash <> ALL(unclaimable) AND {may_start}
        RETURNING c.call_hash, c.fencing_token, CASE WHEN new.lacks_record THEN c.record END, c.checkpoint
    )
    SELECT array_agg(ROW(started.*)::{schema}.claimed) INTO granted FROM started;
    RETURN granted;
END $$;
