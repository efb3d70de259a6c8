-- name: store_transitions
SELECT * FROM {schema}.store_transitions($1, $2, $3, $4);

-- name: unchanged
-- An outcome is stored only by this compare-and-set, which needs no epoch. A failure yields to a
-- completion that it did not know of: the call stays as it is, and is due. So does a workflow's
-- crash to a first step that it did not know of.
{by_hash} AND c.state = new.was AND c.fencing_token = new.fencing_token
AND c.revision = new.was_revision AND (c.completion IS NULL OR new.code IS NULL OR new.knows_completion)
AND (new.crashes <= c.crashes OR new.may_have_applied OR {is_under_way} IS NOT TRUE);

-- name: create_store_transitions
-- The part of a batch that a transactional tool and an operator also use, in their own transactions.
-- They make the settings that `commit_batch` has. Messages and notes are stored only for the transitions that take hold.
CREATE FUNCTION {schema}.store_transitions(
    transitions {schema}.transition[],
    messages {schema}.message[],
    notes {schema}.note[],
    due_seconds float8,
    OUT outdated bytea[],
    OUT outbox_id uuid,
    OUT has_resends boolean
) LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    stored bytea[];
    answered bytea[];
    with_places bytea[];
    to_feed bytea[];
BEGIN
    WITH ended AS ({end_calls}), archived AS ({archive})
    SELECT coalesce(array_agg(archived.call_hash), ARRAY[]::bytea[]),
        array_agg(archived.call_hash) FILTER (WHERE archived.has_places),
        array_agg(archived.call_hash) FILTER (WHERE archived.toolset {is_followed})
    INTO answered, with_places, to_feed FROM archived;
    IF with_places IS NOT NULL THEN
        {archive_places};
    END IF;
    stored := answered;
    IF cardinality(stored) < cardinality(transitions) THEN
        WITH moved AS ({move})
        SELECT stored || array_agg(moved.call_hash),
            answered || array_agg(moved.call_hash) FILTER (WHERE moved.has_news),
            with_places || array_agg(moved.call_hash) FILTER (WHERE moved.has_places),
            to_feed || array_agg(moved.call_hash) FILTER (WHERE moved.has_news AND moved.toolset {is_followed})
        INTO stored, answered, with_places, to_feed FROM moved;
    END IF;
    IF to_feed IS NOT NULL THEN
        {add_to_feed};
    END IF;
    IF with_places IS NOT NULL THEN
        {copy_places};
    END IF;
    outdated := ARRAY[]::bytea[];
    IF cardinality(stored) < cardinality(transitions) THEN
        outdated := ARRAY(SELECT t.call_hash FROM unnest(transitions) AS t EXCEPT SELECT unnest(stored));
    END IF;

    INSERT INTO {schema}.outbox AS o (due_at, topics, partitions, keys, payloads)
    SELECT clock_timestamp() + make_interval(secs => due_seconds), array_agg(m.topic),
        array_agg(m.partition), array_agg(m.key), array_agg(m.payload)
    FROM unnest(messages) AS m WHERE m.call_hash IN (SELECT unnest(stored)) IS TRUE
    HAVING count(*) > 0
    RETURNING o.id INTO outbox_id;

    -- A later statement than the change, so that it sees whoever held the call's row before.
    WITH {end_waits}, woken AS ({wake_followers})
    UPDATE {schema}.resends AS r SET due_at = now() WHERE r.call_hash = ANY(answered);
    has_resends := FOUND;

    IF cardinality(notes) > 0 THEN
        notes := ARRAY(SELECT n FROM unnest(notes) AS n WHERE n.call_hash IN (SELECT unnest(stored)) IS TRUE);
        {store_notes};
    END IF;
END $$;

-- name: archive
INSERT INTO {schema}.finished AS f (
    position, first_position, fingerprint, admitted_at, started_at, deadline, died_at, finished_at,
    answered_at, version, revision, attempts, may_have_applied, by_fingerprint, call_hash, toolset,
    tool, effect, code, applied, id, uuid, tenant, principal, key, run_id, record, arguments,
    original, result, output, further_keys, parent, turn
)
SELECT * FROM ended
RETURNING f.call_hash, f.toolset, f.further_keys IS NOT NULL AS has_places;

-- name: archive_places
INSERT INTO {schema}.finished_places (
    position, first_position, fingerprint, admitted_at, call_hash, key, toolset, applied
)
SELECT f.position, f.first_position, f.fingerprint, f.admitted_at, f.call_hash, unnest(f.further_keys),
    f.toolset, f.applied
FROM {schema}.finished AS f WHERE f.call_hash = ANY(with_places);

-- name: end_calls
DELETE FROM {schema}.calls AS c USING unnest(transitions) AS new
WHERE new.state = 'done' AND {unchanged}
RETURNING c.position, coalesce(c.turn, c.first_position), coalesce(new.fingerprint, c.fingerprint), c.admitted_at,
    c.started_at, c.deadline, CASE WHEN new.revision = c.revision THEN c.finished_at END,
    greatest(coalesce(to_timestamp(new.finished_at), clock_timestamp()), {earliest_finish}),
    CASE WHEN to_timestamp(new.finished_at) < {earliest_finish} THEN to_timestamp(new.finished_at) END,
    c.version, new.revision, new.attempts, new.may_have_applied,
    c.by_fingerprint OR {is_sought}, c.call_hash, c.toolset, c.tool, c.effect,
    new.code, new.applied, CASE WHEN NOT {id_is_uuid} THEN c.id END,
    CASE WHEN {id_is_uuid} THEN encode(c.id, 'escape')::uuid END, c.tenant, c.principal, c.key, c.run_id,
    CASE WHEN new.arguments IS NULL THEN {record_without_seal} END, new.arguments, {original_without_seal}, new.result,
    new.output, c.further_keys, c.parent, c.turn;

-- name: id_is_uuid
-- Just as PostgreSQL would write it. A regular expression would take several times as long.
(c.id LIKE '________-____-____-____-____________' AND c.id NOT LIKE '%-%-%-%-%-%'
    AND btrim(c.id, '0123456789abcdef-') = '');

-- name: earliest_finish
-- No row of the archive that is written from now on has an earlier finished_at.
(clock_timestamp() - interval '2 s');

-- name: is_sought
-- Whether an open letter, say, must be able to tell that call c asks for the same.
(SELECT true FROM {schema}.calls AS s WHERE s.by_fingerprint AND s.fingerprint = c.fingerprint LIMIT 1)
IS NOT NULL;

-- name: move
UPDATE {schema}.calls AS c
SET state = new.state, revision = new.revision, attempts = new.attempts, failures = new.failures,
    crashes = new.crashes, may_have_applied = new.may_have_applied, code = new.code,
    applied = new.applied, result = new.result, duplicate_of = NULL,
    fingerprint = coalesce(new.fingerprint, c.fingerprint),
    doubt = new.doubt, quiet_at = greatest(c.quiet_at, clock_timestamp() + make_interval(secs => new.quiet_in)),
    completion = CASE WHEN new.result IS NULL AND NOT {doubts_completion} THEN c.completion END,
    lane = CASE WHEN new.state IN ('waiting', 'deferred', 'held')
        THEN coalesce(c.lane, {first_lane}) END,
    first_position = coalesce(c.first_position, CASE WHEN {steps_aside} THEN c.position END),
    by_fingerprint = c.by_fingerprint OR {steps_aside},
    ready_at = CASE WHEN new.state = 'waiting' THEN {after_delay} END,
    due_at = CASE
        WHEN new.result IS NOT NULL THEN NULL
        WHEN c.completion IS NOT NULL AND NOT {doubts_completion} THEN c.admitted_at
        WHEN c.effect = 'workflow' AND new.state = 'deferred' AND c.due_at = c.admitted_at THEN c.due_at
        WHEN new.state = 'deferred' THEN {after_delay}
        WHEN c.effect = 'workflow' AND new.may_have_applied THEN NULL
        WHEN new.doubt IS NOT NULL THEN NULL
        WHEN c.cancelled THEN c.admitted_at
        WHEN new.state = 'incoming' THEN NULL
        WHEN new.state = 'waiting' THEN c.deadline
        ELSE least(c.deadline, {after_delay})
    END,
    finished_at = CASE WHEN new.result IS NOT NULL
        THEN coalesce(to_timestamp(new.finished_at), clock_timestamp()) END
FROM unnest(transitions) AS new
WHERE new.state <> 'done' AND {unchanged}
RETURNING c.call_hash, c.toolset, {steps_aside} OR new.state = 'deferred' AS has_news,
    c.further_keys IS NOT NULL AS has_places;

-- name: doubts_completion
-- It may have been about an earlier attempt, so the provider is asked.
(new.knows_completion AND new.state = 'waiting' AND new.doubt IS NOT NULL);

-- name: steps_aside
new.state IN ('dead', 'held', 'awaiting');

-- name: after_delay
clock_timestamp() + make_interval(secs => new.delay);

-- name: store_notes
WITH noted AS (SELECT * FROM unnest(notes)), events AS (
    INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail, at)
    SELECT n.call_hash, n.revision, n.attempt, n.name, n.detail, coalesce(to_timestamp(n.seconds), now())
    FROM noted AS n WHERE n.what = 'event'
), requests AS (
    INSERT INTO {schema}.approvals (call_hash, fingerprint, autonomy, notice)
    SELECT c.call_hash, c.fingerprint, new.name, new.detail
    FROM noted AS new JOIN {schema}.calls AS c ON {by_hash} WHERE new.what = 'request'
    ON CONFLICT (call_hash) DO UPDATE
    SET fingerprint = excluded.fingerprint, autonomy = excluded.autonomy, notice = excluded.notice,
        approved = false
), trusted AS (
    INSERT INTO {schema}.trust AS t (tool, who, successes)
    SELECT n.name, n.detail, count(*) FROM noted AS n WHERE n.what = 'trust'
    GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (tool, who) DO UPDATE SET successes = t.successes + excluded.successes
)
INSERT INTO {schema}.lost_attempts (fencing_token, toolset, lane, retry, worker, ends_by)
SELECT c.fencing_token, c.toolset, {schema}.lane_of(own.key, c.call_hash),
    CASE WHEN {passes_own_lost_attempt} THEN c.call_hash END, c.worker,
    c.started_at + make_interval(secs => {timeout_of_c} + new.seconds)
FROM noted AS new JOIN {schema}.calls AS c ON {by_hash}, LATERAL {lanes_of_c}
WHERE new.what = 'lost'
ON CONFLICT DO NOTHING;

-- name: timeout_of_c
coalesce((
    SELECT (t.policy ->> 'timeout')::float8 FROM {schema}.tools AS t
    WHERE t.name = c.tool AND t.version = c.version
), 0);

-- name: add_late_results
-- Keep what an attempt found after its call had been given another outcome. $5 is put first in it.
INSERT INTO {schema}.events (call_hash, revision, attempt, kind, detail)
SELECT new.call_hash, new.revision, new.attempt, 'late_result', $5::bytea || substr(new.result, 2)
FROM unnest($1::bytea[], $2::integer[], $3::integer[], $4::bytea[])
    AS new (call_hash, revision, attempt, result),
LATERAL (SELECT result FROM {schema}.every_call WHERE call_hash = new.call_hash OFFSET 0) AS c
WHERE c.result IS DISTINCT FROM new.result;

-- name: note_changes
-- Must come before the change, while the calls are still in their lanes.
INSERT INTO {schema}.changes (toolset, partition, lane)
SELECT DISTINCT toolset, partition, lane FROM (
    SELECT * FROM {schema}.calls WHERE call_hash = ANY($1::bytea[]) OFFSET 0
) AS c WHERE lane IS NOT NULL ORDER BY partition, lane;
