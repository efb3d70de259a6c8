-- name: renew_lease
INSERT INTO {schema}.workers (id, toolset, tools, host, pid, lease_seconds, member, silent, expires_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, false, clock_timestamp() + make_interval(secs => $6))
ON CONFLICT (id) DO UPDATE
SET expires_at = excluded.expires_at, member = excluded.member, silent = false;

-- name: other_workers
-- With the seconds since each was heard from. One that has only lost attempts left has no lease.
SELECT id, toolset, silent, lease_seconds,
    date_part('epoch', clock_timestamp() - expires_at) + lease_seconds AS unheard_seconds
FROM {schema}.workers WHERE id <> $1
UNION ALL
SELECT DISTINCT worker, NULL::text, NULL::boolean, NULL::float8, NULL::float8
FROM {schema}.lost_attempts WHERE worker <> $1;

-- name: is_unheard
-- Of the workers $1, those that have still not been heard from for the seconds $2.
SELECT w.id FROM {schema}.workers AS w
JOIN unnest($1::bigint[], $2::float8[]) AS judged (id, seconds) USING (id)
WHERE w.expires_at <= clock_timestamp() + make_interval(secs => w.lease_seconds - judged.seconds)
FOR UPDATE OF w SKIP LOCKED;

-- name: declare_silent
UPDATE {schema}.workers SET silent = true WHERE id IN ({is_unheard}) RETURNING member;

-- name: revoke_leases
-- A frozen worker's connections are ended, to free its locks.
WITH revoked AS (
    DELETE FROM {schema}.workers WHERE id IN ({is_unheard}) RETURNING id, host, pid
), their_permits AS (
    DELETE FROM {schema}.permits WHERE (fencing_token, bucket) IN (
        SELECT fencing_token, bucket FROM {schema}.permits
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

-- name: end_lost_attempts
-- Those of workers that are known to have died.
DELETE FROM {schema}.lost_attempts WHERE fencing_token IN (
    SELECT fencing_token FROM {schema}.lost_attempts WHERE worker = ANY($1::bigint[])
    FOR UPDATE SKIP LOCKED
);

-- name: end_lease
WITH mine AS (DELETE FROM {schema}.permits WHERE worker = $1)
DELETE FROM {schema}.workers WHERE id = $1;

-- name: live_workers
-- The newest comes last.
SELECT id, tools FROM {schema}.workers
WHERE toolset = $1 AND expires_at > now() ORDER BY started_at, id;
