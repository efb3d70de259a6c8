-- repeat
-- Copies the next $1 calls. What has been copied says where to go on, and since hashes are spread
-- evenly, the last one says what share is done.
WITH page AS (
    SELECT * FROM {schema}.unsplit_calls
    WHERE ident > greatest(
        (SELECT call_hash FROM {schema}.calls ORDER BY call_hash DESC LIMIT 1),
        (SELECT call_hash FROM {schema}.finished ORDER BY call_hash DESC LIMIT 1),
        ''
    )
    ORDER BY ident LIMIT $1
), open AS (
    INSERT INTO {schema}.calls (
        position, first_position, lane, fencing_token, worker, fingerprint, admitted_at,
        first_started_at, started_at, ready_at, deadline, due_at, first_died_at, finished_at,
        partition, version, revision, attempts, failures, crashes, may_have_applied, by_fingerprint,
        cancelled, forced, overruled, overtaken, redone, call_hash, toolset, state, tool, effect,
        code, applied, id, tenant, principal, key, run_id, trace, record, original, result
    )
    SELECT seq, coalesce(first_seq, CASE WHEN state IN ('dead', 'held', 'awaiting') THEN seq END),
        CASE WHEN lane IS NOT NULL THEN {schema}.lane_of(key, ident) END, token, worker, action,
        admitted_at, CASE WHEN attempts > 0 THEN admitted_at END, started_at, ready_at, deadline,
        expires_at, first_died_at, finished_at, partition, version, revision, attempts, failures,
        crashes, doubtful, action IS NOT NULL, cancelled, forced, overruled, overtaken, redone,
        ident, toolset, state, tool, effect, code, applied, id, tenant, principal, key, run_id,
        trace, record, original, result
    FROM page WHERE state <> 'done'
), done AS (
    INSERT INTO {schema}.finished (
        position, first_position, fingerprint, admitted_at, started_at, deadline, died_at,
        finished_at, version, revision, attempts, may_have_applied, by_fingerprint, call_hash,
        toolset, tool, effect, code, applied, id, tenant, principal, key, run_id, record, original,
        result, output
    )
    SELECT seq, first_seq, action, admitted_at, started_at, deadline, died_at, finished_at, version,
        revision, attempts, doubtful, action IS NOT NULL, ident, toolset, tool, effect, code,
        applied, id, tenant, principal, key, run_id, record, original, result, output
    FROM page WHERE state = 'done'
)
SELECT CASE WHEN count(*) < $1 THEN 1
    ELSE max(get_byte(ident, 0) * 256 + get_byte(ident, 1)) / 65536.0 END
FROM page;
