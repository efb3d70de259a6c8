-- name: begin
-- Each statement must see what was committed before it, whatever the database's default.
BEGIN ISOLATION LEVEL READ COMMITTED;

-- name: commit
COMMIT;

-- name: settings
-- Local to the transaction, so that a pooler may hand the session on. A plan that was made while a
-- table was small must not be kept for long, a frozen process must not hold locks for ever, and a
-- query that nobody waits for must stop. Not every system lets the server notice a closed socket.
SET LOCAL plan_cache_mode = force_custom_plan;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL jit = off;
SET LOCAL idle_in_transaction_session_timeout = $idle_ms;
SET LOCAL statement_timeout = $idle_ms;
SELECT set_config('synchronous_commit', {durable}, true),
    CASE WHEN version() ~ 'linux' THEN set_config('client_connection_check_interval', '1s', true) END;

-- name: durable
-- A result is published on the strength of its commit, whatever the database's default.
CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END;

-- name: no_idle_limit
SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL statement_timeout = 0;

-- name: about_session
SELECT pg_backend_pid(), current_setting('default_transaction_isolation');

-- name: lock_name
SELECT pg_advisory_xact_lock(hashtextextended($1, 0));

-- name: table_exists
SELECT to_regclass($1) IS NOT NULL;

-- name: schema_exists
SELECT to_regnamespace($1) IS NOT NULL;

-- name: create_schema
CREATE SCHEMA {schema};

-- name: schema_version
SELECT max(number), max(oldest_reader) FROM {schema}.migrations;

-- name: note_migration
INSERT INTO {schema}.migrations (number) VALUES ($1);

-- name: no_time_limits
-- Whatever the role's own, a migration's step may be slow, and may wait for another process's.
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = 0;

-- name: limit_lock_waits
SELECT set_config('lock_timeout', $1, true);

-- name: lock_leases
LOCK {schema}.workers;

-- name: live_leases
SELECT id, toolset, host, pid, expires_at,
    date_part('epoch', expires_at - clock_timestamp()) AS seconds
FROM {schema}.workers WHERE expires_at > clock_timestamp();
