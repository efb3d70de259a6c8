-- name: standing
-- The autonomy for which this call was approved with these arguments, and its principal's trust.
SELECT
    (SELECT autonomy FROM {schema}.approvals WHERE call_hash = $1 AND fingerprint = $2 AND approved),
    coalesce((SELECT successes FROM {schema}.trust WHERE tool = $3 AND who = $4), 0);

-- name: guard_transaction
-- Opens a transactional tool's work. COMMIT runs the cursor's query, which fails, so a tool can't
-- commit without its result. The savepoint shows later whether this is still the same transaction.
SET LOCAL application_name = '$name';
SET LOCAL statement_timeout = $timeout_ms;
SET LOCAL idle_in_transaction_session_timeout = $timeout_ms;
DECLARE toolrail_guard CURSOR WITH HOLD FOR
    SELECT current_setting('toolrail: a transactional tool must not COMMIT' || left(random()::text, 0));
SAVEPOINT toolrail_start;

-- name: lift_guard
-- Follows the ledger's settings, since the transaction now holds a row for which a batch may wait.
CLOSE toolrail_guard;
SET LOCAL plan_cache_mode = force_generic_plan;

-- name: undo_tool
ROLLBACK TO toolrail_start;

-- name: waiting_for_locks
-- Those of the sessions named $1 whose statement is $2 seconds old, and waits for a lock.
SELECT application_name FROM pg_stat_activity
WHERE application_name = ANY($1::text[]) AND wait_event_type = 'Lock'
    AND query_start < clock_timestamp() - make_interval(secs => $2);

-- name: cancel_statements
SELECT pg_cancel_backend(pid) FROM pg_stat_activity
WHERE application_name = ANY($1::text[]) AND wait_event_type = 'Lock';
