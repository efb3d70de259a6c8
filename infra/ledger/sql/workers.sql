-- name: renew_lease
INSERT INTO {schema}.workers (id, toolset, tools, host, pid, lease_seconds, expires_at)
VALUES ($1, $2, $3, $4, $5, $6, clock_timestamp() + make_interval(secs => $6))
ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at;

-- name: revoke_expired
-- $1 is for how long this worker has reached the database without a break: a lease that ran out
-- in an outage is no sign of death. A frozen worker's connections are ended, to free its locks.
-- The half second lets a worker that is only cut off stop its own attempts first.
WITH revoked AS (
    DELETE FROM {schema}.workers WHERE id IN (
        SELECT id FROM {schema}.workers
        WHERE expires_at < now() - interval '0.5 s' AND lease_seconds <= $1 FOR UPDATE SKIP LOCKED
    )
    RETURNING id, host, pid
), their_permits AS (
    DELETE FROM {schema}.permits WHERE (token, bucket) IN (
        SELECT token, bucket FROM {schema}.permits
        WHERE worker IN (SELECT id FROM revoked) FOR UPDATE SKIP LOCKED
    )
)
SELECT host, pid, (
    SELECT count(pg_terminate_backend(a.pid)) FROM pg_stat_activity AS a
    WHERE split_part(a.application_name, ':', 2) = revoked.id::text
        AND a.application_name LIKE 'toolrail:%' AND a.usename = session_user
        AND a.xact_start IS NOT NULL
)
FROM revoked;

-- name: end_lease
WITH mine AS (DELETE FROM {schema}.permits WHERE worker = $1)
DELETE FROM {schema}.workers WHERE id = $1;

-- name: end_earlier_turn
-- A connection that stalled in a turn may still hold that turn's locks, or be sent its statement.
-- Behind a pooler ($1), one that is in no transaction is no longer this worker's.
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()
    AND (xact_start IS NOT NULL OR NOT $1);

-- name: outlive_earlier_session
-- Held for as long as the session lives, so no statement of the one before can commit after this.
SELECT pg_advisory_lock($1);

-- name: live_workers
-- The newest comes last.
SELECT id, tools FROM {schema}.workers
WHERE toolset = $1 AND expires_at > now() ORDER BY started_at, id;

-- name: working_owner
-- One that has a partition, and has renewed its lease just now, which one in a backup has not.
SELECT FROM {schema}.partitions AS p JOIN {schema}.workers AS w ON w.id = p.worker
WHERE p.toolset = $1
    AND w.expires_at - make_interval(secs => w.lease_seconds) > now() - interval '1.5 s'
LIMIT 1;
