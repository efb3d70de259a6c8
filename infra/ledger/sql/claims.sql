-- name: may_start
-- The lane rule. Call c may start if nothing before it in its lane conflicts with it, no lost
-- attempt may still be running there, and its tool is not paused. Only two reads don't conflict.
-- An earlier claim has shown that nothing before `claim_from` does, so a busy key is spared the walk
-- over its deleted index entries.
(
    SELECT true FROM {schema}.calls AS earlier
    WHERE earlier.toolset = c.toolset AND earlier.partition = c.partition AND earlier.lane = c.lane
        AND earlier.position >= new.claim_from AND earlier.position < c.position
        AND (c.effect = 'read' AND earlier.effect = 'read' AND earlier.state <> 'held') IS NOT TRUE
    LIMIT 1
) IS NULL AND (
    SELECT true FROM {schema}.lost_attempts AS lost
    WHERE lost.toolset = c.toolset AND lost.lane = c.lane AND lost.retry IS DISTINCT FROM c.call_hash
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
            AND c.revision = new.revision AND NOT c.cancelled AND c.partition = ANY(owned)
            AND new.call_hash <> ALL(unclaimable) AND {may_start}
        RETURNING c.call_hash, c.fencing_token, CASE WHEN new.lacks_record THEN c.record END
    )
    SELECT array_agg(ROW(started.*)::{schema}.claimed) INTO granted FROM started;
    RETURN granted;
END $$;
