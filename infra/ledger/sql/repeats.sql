-- name: changed_since
-- Whether a different write ran on the key of `earlier` after it, and took effect or may have.
EXISTS (
    SELECT FROM {schema}.calls
    WHERE key = earlier.key AND applied <> 'no' AND seq > earlier.seq AND toolset = earlier.toolset
        AND action IS DISTINCT FROM earlier.action
);

-- name: same_action
-- The write that asked for the same as call $1, within $3 seconds, and applied or may have.
-- One that ended as a duplicate made no attempt, so it doesn't stretch the window.
-- Unless the tool commutes ($4), a different write in between makes the call worth running.
SELECT earlier.id, earlier.result
FROM {schema}.calls AS this, {schema}.calls AS earlier
WHERE this.ident = $1 AND earlier.action = $2 AND earlier.ident <> $1 AND earlier.key = this.key
    AND earlier.tool = this.tool AND earlier.tenant IS NOT DISTINCT FROM this.tenant
    AND earlier.principal IS NOT DISTINCT FROM this.principal
    AND (earlier.doubtful OR (earlier.applied = 'yes' AND earlier.attempts > 0))
    AND coalesce(earlier.finished_at, now()) > this.admitted_at - make_interval(secs => $3)
    AND ($4 OR NOT {changed_since})
ORDER BY earlier.applied = 'yes' DESC NULLS LAST, earlier.admitted_at LIMIT 1;

-- name: open_write_since
-- Whether a different write on the key of `earlier` came after it, and has yet to end.
EXISTS (
    SELECT FROM (
        SELECT seq, effect, action FROM {schema}.calls
        WHERE toolset = earlier.toolset AND partition = earlier.partition AND lane = earlier.key
        UNION ALL
        SELECT seq, effect, action FROM {schema}.calls
        WHERE toolset = earlier.toolset AND incoming_seq IS NOT NULL AND key = earlier.key
        UNION ALL
        SELECT seq, effect, action FROM {schema}.calls
        WHERE toolset = earlier.toolset AND expires_at IS NOT NULL AND state = 'awaiting'
            AND key = earlier.key
    ) AS open
    WHERE seq > earlier.seq AND effect <> 'read' AND action IS DISTINCT FROM earlier.action
);

-- name: find_repeated
-- For each new call, the oldest unanswered write that it repeats, which then belongs to its turn.
-- That write is open, or ended less than $7 seconds before the new one was sent. One of another
-- run counts only once its sender can't be waiting for it, which is taken to be so after $8 seconds.
-- No two of the calls have the same action.
UPDATE {schema}.unanswered AS taken SET model_turn = new.model_turn
FROM unnest($1::bytea[], $2::bigint[], $3::integer[], $4::bytea[], $5::bytea[], $6::float8[])
    AS new (ident, action, version, model_turn, run_id, sent_at),
LATERAL (
    SELECT earlier.ident, earlier.id
    FROM {schema}.unanswered AS u,
        LATERAL (SELECT * FROM {schema}.calls WHERE ident = u.ident OFFSET 0) AS earlier
    WHERE u.action = new.action AND u.model_turn <> new.model_turn
        AND earlier.action = new.action AND earlier.version = new.version
        AND earlier.code IS DISTINCT FROM 'repeated'
        AND (earlier.state <> 'done' OR earlier.finished_at > to_timestamp(new.sent_at - $7))
        AND (
            (earlier.run_id <> new.run_id) IS NOT TRUE OR u.given_up
            OR earlier.state IN ('dead', 'held') OR earlier.revision > 0
            OR EXISTS (SELECT FROM {schema}.approvals WHERE ident = earlier.ident)
            OR earlier.admitted_at < to_timestamp(new.sent_at - $8)
        )
        AND NOT EXISTS (SELECT FROM {schema}.calls AS c WHERE {by_ident})
        AND NOT {changed_since} AND NOT {open_write_since}
    ORDER BY earlier.seq LIMIT 1
) AS found
WHERE taken.ident = ANY(ARRAY[found.ident])
RETURNING new.ident, found.id;

-- name: add_unanswered
INSERT INTO {schema}.unanswered (ident, action, model_turn)
SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[]) ON CONFLICT DO NOTHING;

-- name: take_receipts
WITH receipts AS (
    SELECT c.ident, new.answered
    FROM unnest($1::bytea[], $2::bytea[], $3::boolean[]) AS new (ident, principal, answered)
    JOIN {schema}.calls AS c ON {by_ident} AND c.principal IS NOT DISTINCT FROM new.principal
), answered AS (
    DELETE FROM {schema}.unanswered WHERE ident = ANY(ARRAY(SELECT ident FROM receipts WHERE answered))
)
UPDATE {schema}.unanswered SET given_up = true
WHERE ident = ANY(ARRAY(SELECT ident FROM receipts GROUP BY ident HAVING NOT bool_or(answered)));
