-- name: take_call
-- Begins an attempt in the user's database. It changes no row if the call has applied, or if a later
-- attempt has been there. It has no parameters, so that it shares the guard's round trip.
INSERT INTO {schema}.applied AS a (fencing_token, call_hash, toolset)
VALUES ($token, decode('$hash', 'hex'), '$toolset')
ON CONFLICT (call_hash) DO UPDATE SET fencing_token = excluded.fencing_token, at = now()
WHERE a.fencing_token < excluded.fencing_token AND NOT a.is_applied;

-- name: note_applied
UPDATE {schema}.applied SET is_applied = true, output = $2 WHERE call_hash = $1;

-- name: end_earlier_attempts
-- A session is named toolrail:WORKER:TOKEN:CALL. A frozen worker's would keep its locks.
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE usename = session_user AND CASE WHEN application_name ~ ('^toolrail:\d+:\d+:' || $1 || '$')
    THEN split_part(application_name, ':', 3)::bigint < $2 END;

-- name: fence_call
-- Once this is committed no earlier attempt can be, so the answer is final.
INSERT INTO {schema}.applied AS a (fencing_token, call_hash, toolset) VALUES ($1, $2, $3)
ON CONFLICT (call_hash) DO UPDATE
SET fencing_token = greatest(a.fencing_token, excluded.fencing_token), at = now()
RETURNING is_applied, output;

-- name: applied_output
SELECT output FROM {schema}.applied WHERE call_hash = $1 AND is_applied;

-- name: end_transactions_of
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name LIKE 'toolrail:%' AND split_part(application_name, ':', 2) = ANY($1::text[])
    AND usename = session_user AND xact_start IS NOT NULL;

-- name: old_applied
SELECT call_hash FROM {schema}.applied
WHERE toolset = $1 AND at < now() - make_interval(secs => $2) ORDER BY at LIMIT $3 FOR UPDATE SKIP LOCKED;

-- name: prune_applied
-- All of $1, but those of $2, which are looked at again later.
WITH kept AS (UPDATE {schema}.applied SET at = now() WHERE call_hash = ANY($2::bytea[]))
DELETE FROM {schema}.applied WHERE call_hash = ANY($1::bytea[]) AND call_hash <> ALL($2::bytea[]);

-- name: still_open
-- This and the next are the ledger's.
SELECT call_hash FROM {schema}.calls WHERE call_hash = ANY($1::bytea[]);

-- name: unrevoked_workers
SELECT id::text FROM {schema}.workers WHERE toolset = $1;
