-- name: entry
-- The columns of a call that a worker keeps in memory.
c.ident, c.partition, c.seq, c.state, c.tool, c.version, c.effect, c.key, c.tenant, c.principal,
c.revision, c.attempts, c.failures, c.crashes, c.doubtful, c.token, c.worker, c.action,
c.cancelled, c.forced, c.trace,
extract(epoch FROM c.ready_at - now())::float8 AS ready_in,
extract(epoch FROM now() - c.admitted_at)::float8 AS age;

-- name: by_ident
-- Can only be a look-up for each row of `new`. With a plain `=`, a planner that last saw the table
-- nearly empty would read all of it.
c.ident = ANY(ARRAY[new.ident]);

-- name: new_call
new (
    ident, partition, seq, state, tool, version, effect, key, action, deadline, token, attempts, id,
    tenant, principal, run_id, record, doubtful, result, code, applied, trace
);

-- name: insert_calls
INSERT INTO {schema}.calls (
    toolset, worker, started_at, finished_at, ident, partition, seq, state, tool, version, effect,
    key, action, deadline, token, attempts, id, tenant, principal, run_id, record, doubtful, result,
    code, applied, trace
)
SELECT $1, $2, CASE WHEN attempts > 0 THEN now() END, CASE WHEN result IS NOT NULL THEN now() END,
    ident, partition, seq, state, tool, version, effect, key, action, to_timestamp(deadline), token,
    attempts, id, tenant, principal, run_id, record, doubtful, result, code, applied, trace;

-- name: admit_if_new
-- Add calls, each in the state that it has reached. Gives those whose id was not known.
-- Their partitions' offsets move on in the same statement.
WITH advanced AS (
    UPDATE {schema}.partitions AS p
    SET next_offset = new.next_offset, appended_ms = new.appended_ms,
        lost_records = p.lost_records + new.lost
    FROM unnest($25::integer[], $26::bigint[], $27::bigint[], $28::bigint[])
        AS new (number, next_offset, appended_ms, lost)
    WHERE p.toolset = $1 AND p.number = new.number
)
{insert_calls}
FROM unnest(
    $3::bytea[], $4::integer[], $5::bigint[], $6::text[], $7::text[], $8::integer[], $9::text[],
    $10::bytea[], $11::bigint[], $12::float8[], $13::bigint[], $14::integer[], $15::bytea[],
    $16::bytea[], $17::bytea[], $18::bytea[], $19::bytea[], $20::boolean[], $21::bytea[],
    $22::text[], $23::text[], $24::text[]
) AS {new_call}
ON CONFLICT (ident) DO NOTHING
RETURNING ident;

-- name: lock_for_resend
-- An outcome that is being stored either shows here, or waits and then sees the new senders.
SELECT ident, state, action, coalesce(original, record) AS record, result FROM {schema}.calls
WHERE ident = ANY($1::bytea[]) ORDER BY ident FOR UPDATE;

-- name: add_senders
WITH marked AS (
    UPDATE {schema}.calls SET resent = true WHERE ident = ANY($1::bytea[]) AND NOT resent
)
INSERT INTO {schema}.senders (ident, topic, partition, echo)
SELECT * FROM unnest($1::bytea[], $2::text[], $3::integer[], $4::bytea[])
ON CONFLICT DO NOTHING;

-- name: senders
SELECT ident, topic, partition, echo FROM {schema}.senders WHERE ident = ANY($1::bytea[]);

-- name: incoming
-- The oldest calls that were handed to these partitions.
SELECT {entry}, c.id, c.record
FROM unnest($2::integer[]) AS mine (number), LATERAL (
    SELECT * FROM {schema}.calls
    WHERE toolset = $1 AND partition = mine.number AND incoming_seq IS NOT NULL
    ORDER BY incoming_seq LIMIT $3
) AS c
ORDER BY c.seq LIMIT $3;

-- name: readmit_if_incoming
UPDATE {schema}.calls AS c
SET partition = new.partition, seq = new.seq, state = new.state, tool = new.tool,
    version = new.version, effect = new.effect, key = new.key, action = new.action,
    deadline = to_timestamp(new.deadline), ready_at = NULL
FROM unnest(
    $1::bytea[], $2::integer[], $3::bigint[], $4::text[], $5::text[], $6::integer[], $7::text[],
    $8::bytea[], $9::bigint[], $10::float8[]
) AS new (ident, partition, seq, state, tool, version, effect, key, action, deadline)
WHERE {by_ident} AND c.state = 'incoming';

-- name: claimable
c.state = 'waiting' AND NOT c.cancelled;

-- name: claim_if_waiting
-- Count an attempt before it starts. Gives the record of each call whose worker lacks it.
UPDATE {schema}.calls AS c
SET state = 'running', worker = $1, token = new.token, attempts = c.attempts + 1, started_at = now()
FROM unnest($2::bytea[], $3::bigint[], $4::boolean[]) AS new (ident, token, lacks_record)
WHERE {by_ident} AND {claimable}
RETURNING c.ident, CASE WHEN new.lacks_record THEN c.record END AS record;

-- name: end_calls
UPDATE {schema}.calls AS c
SET state = new.state, attempts = new.attempts, failures = new.failures, crashes = new.crashes,
    doubtful = new.doubtful, ready_at = clock_timestamp() + make_interval(secs => new.delay),
    finished_at = CASE WHEN new.result IS NOT NULL THEN clock_timestamp() END,
    result = new.result, output = new.output, code = new.code, applied = new.applied,
    action = coalesce(new.action, c.action);

-- name: unchanged
-- The only way out of `running`: a compare-and-set on the state and the attempt's token.
new (
    ident, was, token, state, attempts, failures, crashes, doubtful, delay, result, output, code,
    applied, action
)
WHERE {by_ident} AND c.state = new.was AND c.token = new.token;

-- name: end_if_unchanged
{end_calls}
FROM unnest(
    $1::bytea[], $2::text[], $3::bigint[], $4::text[], $5::integer[], $6::integer[], $7::integer[],
    $8::boolean[], $9::float8[], $10::bytea[], $11::bytea[], $12::text[], $13::text[],
    $14::bigint[]
) AS {unchanged}
RETURNING c.ident, c.token, c.resent;

-- name: add_events
INSERT INTO {schema}.events (ident, revision, attempt, kind, detail)
SELECT * FROM unnest($1::bytea[], $2::integer[], $3::integer[], $4::text[], $5::bytea[]);

-- name: add_late_results
-- Keep what an attempt found after its call had been given another outcome.
INSERT INTO {schema}.events (ident, revision, attempt, kind, detail)
SELECT c.ident, new.revision, new.attempt, 'late_result', new.result
FROM unnest($1::bytea[], $2::integer[], $3::integer[], $4::bytea[])
    AS new (ident, revision, attempt, result)
JOIN {schema}.calls AS c ON {by_ident}
WHERE c.result IS DISTINCT FROM new.result;

-- name: expired
-- Calls that may wait no longer: past their deadline, undecided for too long, or cancelled.
SELECT {entry}, c.record FROM {schema}.calls AS c
WHERE c.toolset = $1 AND c.expires_at <= now() AND c.partition = ANY($2::integer[])
ORDER BY c.expires_at LIMIT $3;

-- name: look_at
-- Calls that others may have changed. An orphan's worker has lost its lease.
SELECT {entry}, o.orphan, CASE WHEN o.orphan OR c.state = 'waiting' THEN c.record END AS record
FROM {schema}.calls AS c, LATERAL (
    SELECT c.state = 'running' AND NOT EXISTS (SELECT FROM {schema}.workers WHERE id = c.worker)
) AS o (orphan)
WHERE c.ident = ANY($1::bytea[]);

-- name: cancelled_among
SELECT token FROM {schema}.calls WHERE ident = ANY($1::bytea[]) AND cancelled;

-- name: prune
-- Forget the oldest finished calls. Unfinished calls and dead letters have no done_at.
-- A letter keeps the mark that one of them has redone or overtaken it.
WITH gone AS (
    DELETE FROM {schema}.calls WHERE ident = ANY(ARRAY(
        SELECT ident FROM {schema}.calls
        WHERE toolset = $1 AND done_at < now() - make_interval(secs => $2)
        ORDER BY done_at LIMIT $3 FOR UPDATE SKIP LOCKED
    ))
    RETURNING ident, key, action, admitted_at, coalesce(first_seq, seq) AS seq, applied,
        attempts > 0 OR doubtful AS ran
), passed AS (
    SELECT c.ident, true AS redone FROM {schema}.calls AS c, (
        SELECT DISTINCT ON (action) action, admitted_at, seq FROM gone
        WHERE applied IN ('yes', 'unknown') AND ran
        ORDER BY action, admitted_at DESC, seq DESC
    ) AS redo
    WHERE c.action = redo.action AND c.state <> 'done'
        AND (c.admitted_at, coalesce(c.first_seq, c.seq)) < (redo.admitted_at, redo.seq)
    UNION ALL
    SELECT c.ident, false FROM {schema}.calls AS c,
        (SELECT key, max(seq) AS seq FROM gone WHERE applied <> 'no' GROUP BY key) AS write
    WHERE c.key = write.key AND c.toolset = $1 AND c.dead_seq < write.seq AND NOT c.overtaken
), letters_they_passed AS (
    UPDATE {schema}.calls AS c
    SET redone = c.redone OR new.redone, overtaken = c.overtaken OR new.overtaken
    FROM (
        SELECT ident, bool_or(redone) AS redone, bool_or(NOT redone) AS overtaken
        FROM passed GROUP BY ident
    ) AS new
    WHERE {by_ident}
), their_receipts AS (
    DELETE FROM {schema}.unanswered WHERE ident = ANY(ARRAY(SELECT ident FROM gone))
), their_senders AS (
    DELETE FROM {schema}.senders WHERE ident = ANY(ARRAY(SELECT ident FROM gone))
), their_approvals AS (
    DELETE FROM {schema}.approvals WHERE ident = ANY(ARRAY(SELECT ident FROM gone))
), their_events AS (
    DELETE FROM {schema}.events WHERE ident = ANY(ARRAY(SELECT ident FROM gone))
)
SELECT count(*) FROM gone;
