-- name: create_admit
-- Each arrival draws a position, by which the other results name it. It is `known` if its id was,
-- `set_aside` if it repeats a model's unanswered write, and `blocked` if its claim was refused.
-- `resent` are the hashes of which no arrival was new.
CREATE FUNCTION {schema}.admit(
    toolset text,
    worker bigint,
    paused text[],
    arrivals {schema}.arrival[],
    model_calls {schema}.model_call[],
    OUT positions bigint[],
    OUT known bigint[],
    OUT set_aside bigint[],
    OUT blocked bigint[],
    OUT resent bytea[]
) LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    inserted bigint[];
    archived bigint[];
    with_places bytea[];
    following bigint[];
BEGIN
    positions := ARRAY(
        SELECT nextval('{schema}.numbers') FROM generate_series(1, cardinality(arrivals))
    );
    WITH added AS ({insert_arrivals})
    SELECT array_agg(added.position), array_agg(added.call_hash) FILTER (WHERE added.has_places),
        array_agg(added.position) FILTER (WHERE added.follows)
    INTO inserted, with_places, following FROM added;
    IF with_places IS NOT NULL THEN
        {copy_places};
    END IF;

    -- A later statement than the insert, or it would miss a call that finishes in between. The lock
    -- keeps an id from being pruned before its resend is stored. A call that can start was inserted
    -- as running, which saves a row version, and its claim is checked here.
    SELECT array_agg(new.position) FILTER (WHERE (
            SELECT true FROM {schema}.finished AS f WHERE f.call_hash = new.call_hash FOR KEY SHARE
        )),
        array_agg(new.position) FILTER (WHERE new.claim_from IS NOT NULL AND NOT ({may_start}))
    INTO archived, blocked
    FROM {numbered_arrivals}, LATERAL (SELECT toolset, NULL::bytea, new.*) AS c (toolset, doubt);
    IF blocked IS NOT NULL THEN
        UPDATE {schema}.calls AS c SET state = 'waiting', {never_claimed} FROM {numbered_arrivals}
        WHERE {by_hash} AND c.position = new.position AND new.position = ANY(blocked);
    END IF;

    known := ARRAY[]::bigint[];
    resent := ARRAY[]::bytea[];
    IF archived IS NOT NULL OR cardinality(inserted) IS DISTINCT FROM cardinality(positions) THEN
        DELETE FROM {schema}.calls AS c USING {numbered_arrivals}
        WHERE {by_hash} AND c.position = new.position AND new.position = ANY(archived);
        DELETE FROM {schema}.places AS c USING {numbered_arrivals}
        WHERE {by_hash} AND c.position = new.position AND new.position = ANY(archived);
        known := ARRAY(SELECT unnest(positions) EXCEPT (SELECT unnest(inserted) EXCEPT SELECT unnest(archived)));
        resent := ARRAY(
            SELECT new.call_hash FROM {numbered_arrivals}
            GROUP BY new.call_hash HAVING bool_and(new.position = ANY(known))
        );
        {add_resends};
    END IF;

    IF following IS NOT NULL THEN
        INSERT INTO {schema}.followers (position, partition, call_hash, toolset, after)
        SELECT new.position, new.partition, new.call_hash, toolset, new.after FROM {numbered_arrivals}
        WHERE new.position IN (SELECT unnest(following) EXCEPT SELECT unnest(known)) IS TRUE
        ON CONFLICT DO NOTHING;
    END IF;

    IF cardinality(model_calls) > 0 THEN
        set_aside := {schema}.judge_repeats(model_calls, resent);
    END IF;
    IF blocked IS NOT NULL THEN
        blocked := ARRAY(SELECT unnest(blocked) EXCEPT SELECT unnest(known || set_aside));
    END IF;
END $$;

-- name: numbered_arrivals
(
    SELECT a.*, positions[a.ordinality] AS position FROM unnest(arrivals) WITH ORDINALITY AS a
) AS new;

-- name: never_claimed
fencing_token = 0, attempts = 0, worker = NULL, started_at = NULL, first_started_at = NULL;

-- name: insert_arrivals
-- One with no lane follows other calls, is delayed, or belongs to another partition, whose owner will place it.
INSERT INTO {schema}.calls AS added (
    toolset, position, call_hash, partition, lane, tool, version, effect, key, fingerprint, id,
    tenant, principal, run_id, trace, record, by_fingerprint, deadline, due_at, state,
    fencing_token, attempts, worker, started_at, first_started_at, further_keys, further_partitions,
    ready_at, priority, parent, hold, turn
)
SELECT toolset, c.position, c.call_hash, c.partition, c.lane, c.tool, c.version, c.effect, c.key,
    c.fingerprint, c.id, c.tenant, c.principal, c.run_id, c.trace, c.record,
    c.by_fingerprint OR {is_sought}, to_timestamp(c.deadline),
    CASE WHEN c.lane IS NOT NULL THEN to_timestamp(c.deadline)
        WHEN c.after IS NOT NULL THEN {outside_lanes} ELSE to_timestamp(c.not_before) END,
    CASE WHEN c.runs THEN 'running' WHEN c.lane IS NOT NULL THEN 'waiting'
        WHEN c.not_before IS NULL OR c.after IS NOT NULL THEN 'incoming' ELSE 'delayed' END,
    CASE WHEN c.runs THEN c.position ELSE 0 END, c.runs::integer, CASE WHEN c.runs THEN worker END,
    CASE WHEN c.runs THEN now() END, CASE WHEN c.runs THEN now() END, c.further_keys,
    c.further_partitions, to_timestamp(c.not_before), c.priority, c.parent, c.hold, c.turn
FROM (SELECT new.*, new.claim_from IS NOT NULL AS runs FROM {numbered_arrivals}) AS c
ON CONFLICT (call_hash) DO NOTHING
RETURNING added.position, added.call_hash, added.further_keys IS NOT NULL AS has_places,
    added.due_at = {outside_lanes} AS follows;

-- name: add_resends
-- A record with no tool is unreadable, and has nobody to answer.
INSERT INTO {schema}.resends (call_hash, digest, fingerprint, effect, key, further_keys, record, due_at)
SELECT resend.call_hash, resend.digest, resend.fingerprint, resend.effect, resend.key,
    resend.further_keys, resend.record, now()
FROM (
    SELECT DISTINCT ON (new.call_hash, digest) new.*, sha256(new.record) AS digest
    FROM {numbered_arrivals} WHERE new.position = ANY(known) AND new.tool <> ''
) AS resend ORDER BY resend.position
ON CONFLICT (call_hash, digest) DO UPDATE SET due_at = excluded.due_at;

-- name: create_place
-- Puts calls at the backs of their lanes, or delays them, or hands them on. Gives the replays that a later
-- write has overtaken, which it leaves as they are.
CREATE FUNCTION {schema}.place(placements {schema}.placement[], owned integer[]) RETURNS bytea[]
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    passed bytea[] := ARRAY[]::bytea[];
    with_places bytea[];
BEGIN
    IF EXISTS (SELECT FROM unnest(placements) AS p WHERE p.revision > 0) THEN
        passed := ARRAY({overtaken_replays});
    END IF;
    WITH new AS MATERIALIZED (
        SELECT p.*, nextval('{schema}.numbers') AS position FROM unnest(placements) AS p
        WHERE p.call_hash <> ALL(passed)
    ), placed AS ({move_incoming})
    SELECT array_agg(placed.call_hash) INTO with_places FROM placed;
    {copy_places};
    RETURN passed;
END $$;

-- name: move_incoming
-- A delayed call counts as admitted when its time has come.
UPDATE {schema}.calls AS c
SET partition = new.partition, lane = new.lane, tool = new.tool, version = new.version,
    effect = new.effect, key = new.key, further_keys = new.further_keys,
    further_partitions = new.further_partitions, fingerprint = new.fingerprint,
    by_fingerprint = c.by_fingerprint OR new.by_fingerprint,
    deadline = to_timestamp(new.deadline), ready_at = to_timestamp(new.not_before),
    admitted_at = CASE WHEN c.state = 'delayed' THEN now() ELSE c.admitted_at END,
    state = CASE WHEN new.lane IS NOT NULL THEN 'waiting'
        WHEN new.not_before IS NULL THEN 'incoming' ELSE 'delayed' END,
    position = CASE WHEN new.lane IS NULL THEN c.position ELSE new.position END,
    due_at = CASE WHEN c.cancelled OR c.completion IS NOT NULL THEN c.admitted_at
        WHEN new.lane IS NULL THEN to_timestamp(new.not_before) ELSE to_timestamp(new.deadline) END
FROM new
WHERE {by_hash} AND c.state IN ('incoming', 'delayed') AND c.revision = new.revision
    AND c.partition = ANY(owned)
RETURNING c.call_hash;
