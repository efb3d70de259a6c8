-- name: changed_since
-- Whether a different write ran on a key of `earlier` after it, and took effect or may have.
-- A step runs in its workflow's turn, and is no change since that workflow.
(
    SELECT true FROM unnest(array_prepend(earlier.key, earlier.further_keys)) AS own (key) WHERE (
        SELECT true FROM {every_write} AS later
        WHERE later.key = own.key AND later.position > coalesce(earlier.turn, earlier.position)
            AND later.toolset = earlier.toolset
            AND later.fingerprint IS DISTINCT FROM earlier.fingerprint
            AND (
                SELECT x.turn IS NULL OR (
                    (x.turn, x.position) > (coalesce(earlier.turn, earlier.position), earlier.position)
                    AND x.turn <> earlier.position AND x.parent <> earlier.call_hash
                )
                FROM {schema}.every_call AS x WHERE x.call_hash = later.call_hash
            )
        LIMIT 1
    )
    LIMIT 1
) IS NOT NULL;

-- name: same_write
-- The write that asked for the same as call $1, within $3 seconds, and applied or may have.
-- One that ended as a duplicate made no attempt, so it doesn't stretch the window.
-- Unless the tool commutes ($4), a different write in between makes the call worth running.
-- The key's last write is looked at too, since it may be from before the tool had `dedupe`.
SELECT earlier.id, earlier.result
FROM {schema}.calls AS this, LATERAL (
    SELECT * FROM {schema}.every_call WHERE by_fingerprint AND fingerprint = $2
    UNION ALL (
        SELECT * FROM {schema}.every_call
        WHERE key = this.key AND applied <> 'no' AND toolset = this.toolset
        ORDER BY position DESC LIMIT 1
    )
) AS earlier
WHERE this.call_hash = $1 AND earlier.fingerprint = $2 AND earlier.call_hash <> $1
    AND earlier.key IS NOT NULL AND earlier.tool = this.tool
    AND earlier.tenant IS NOT DISTINCT FROM this.tenant
    AND earlier.principal IS NOT DISTINCT FROM this.principal
    AND (earlier.may_have_applied OR (earlier.applied = 'yes' AND earlier.attempts > 0))
    AND coalesce(earlier.finished_at, now()) > this.admitted_at - make_interval(secs => $3)
    AND ($4 OR NOT {changed_since})
ORDER BY earlier.applied = 'yes' DESC NULLS LAST, earlier.admitted_at LIMIT 1;

-- name: create_judge_repeats
-- A sender that faces a model gives each write its `model_turn`, and sends a receipt once it has
-- handed over the final answer. Until then an equal write of another turn is taken for the same
-- call. Such a repeat is taken out of its lane, for its owner to refuse. Gives their positions.
CREATE FUNCTION {schema}.judge_repeats(model_calls {schema}.model_call[], resent bytea[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    sent {schema}.model_call;
    this {schema}.calls;
    repeated record;
    set_aside bigint[];
BEGIN
    FOREACH sent IN ARRAY model_calls LOOP
        IF sent.receipt IS NOT NULL THEN
            CONTINUE WHEN NOT EXISTS (
                SELECT FROM {schema}.every_call AS c
                WHERE c.call_hash = sent.call_hash AND c.principal IS NOT DISTINCT FROM sent.principal
            );
            DELETE FROM {schema}.unanswered WHERE call_hash = sent.call_hash AND sent.receipt;
            UPDATE {schema}.unanswered SET given_up = true WHERE call_hash = sent.call_hash;
        ELSIF sent.call_hash <> ALL(resent) THEN
            SELECT * INTO this FROM {schema}.calls WHERE call_hash = sent.call_hash;
            SELECT * INTO repeated FROM ({find_repeated}) AS found;
            IF FOUND THEN
                UPDATE {schema}.unanswered SET model_turn = sent.model_turn
                WHERE call_hash = repeated.call_hash;
                UPDATE {schema}.calls
                SET state = 'incoming', lane = NULL, due_at = NULL, duplicate_of = repeated.id,
                    {never_claimed}
                WHERE call_hash = sent.call_hash;
                UPDATE {schema}.places SET lane = NULL WHERE call_hash = sent.call_hash;
                set_aside := set_aside || this.position;
            ELSE
                INSERT INTO {schema}.unanswered (call_hash, fingerprint, model_turn)
                VALUES (sent.call_hash, this.fingerprint, sent.model_turn) ON CONFLICT DO NOTHING;
            END IF;
        END IF;
    END LOOP;
    RETURN set_aside;
END $$;

-- name: find_repeated
-- The oldest unanswered write that `this` repeats. It is open, or ended less than ten minutes before
-- this one was sent. One of another run counts only once its sender can't be waiting for it, which
-- is taken to be so after the two minutes that the senders wait by default.
SELECT earlier.call_hash, earlier.id
FROM {schema}.unanswered AS u,
    LATERAL (SELECT * FROM {schema}.every_call WHERE call_hash = u.call_hash OFFSET 0) AS earlier
WHERE u.fingerprint = this.fingerprint AND u.model_turn <> sent.model_turn
    AND earlier.fingerprint = this.fingerprint AND earlier.version = this.version
    AND earlier.code IS DISTINCT FROM 'repeated'
    AND (earlier.state <> 'done' OR earlier.finished_at > to_timestamp(sent.sent_at - 600))
    AND (
        (earlier.run_id <> this.run_id) IS NOT TRUE OR u.given_up
        OR earlier.state IN ('dead', 'held') OR earlier.revision > 0
        OR (SELECT true FROM {schema}.approvals WHERE call_hash = earlier.call_hash)
        OR earlier.admitted_at < to_timestamp(sent.sent_at - 120)
    )
    AND NOT {changed_since} AND NOT {open_write_between}
ORDER BY earlier.position LIMIT 1;

-- name: open_write_between
-- Whether a different write on one of their keys came between `earlier` and `this`, and has yet to end.
(
    SELECT true FROM unnest(
        array_prepend(this.key, this.further_keys), array_prepend(this.partition, this.further_partitions)
    ) AS own (key, partition), LATERAL (
        SELECT c.position, c.effect, c.fingerprint FROM {every_place} AS c
        WHERE c.toolset = this.toolset AND c.partition = own.partition
            AND c.lane = {schema}.lane_of(own.key, this.call_hash)
        UNION ALL
        SELECT c.position, c.effect, c.fingerprint FROM {schema}.calls AS c
        WHERE c.toolset = this.toolset AND {is_incoming} AND c.duplicate_of IS NULL AND c.key = own.key
            AND c.hold IS NULL
        UNION ALL
        SELECT c.position, c.effect, c.fingerprint FROM (
            SELECT * FROM {schema}.calls AS c
            WHERE c.key = own.key AND c.lane IS NULL AND c.due_at IS NOT NULL OFFSET 0
        ) AS c WHERE c.toolset = this.toolset AND c.state <> 'delayed' AND c.hold IS NULL
        UNION ALL
        SELECT c.position, c.effect, c.fingerprint FROM {schema}.places AS c
        WHERE c.key = own.key AND c.lane IS NULL AND c.applied IS NULL AND c.toolset = this.toolset
    ) AS open
    WHERE open.position > earlier.position AND open.position < this.position
        AND open.effect <> 'read' AND open.fingerprint IS DISTINCT FROM earlier.fingerprint
    LIMIT 1
) IS NOT NULL;

-- name: add_unanswered
INSERT INTO {schema}.unanswered (call_hash, fingerprint, model_turn)
SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[]) ON CONFLICT DO NOTHING;
