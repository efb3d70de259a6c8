-- name: routing
-- The lock keeps the count from changing while partitions are taken.
SELECT partitions FROM {schema}.toolsets WHERE name = $1 FOR SHARE;

-- name: add_partitions
INSERT INTO {schema}.partitions (toolset, number)
SELECT $1, number FROM generate_series(0, $2::integer - 1) AS number
WHERE number NOT IN (SELECT number FROM {schema}.partitions WHERE toolset = $1)
ON CONFLICT DO NOTHING;

-- name: take_if_free
-- Raise the epochs of those partitions that no turn holds at this moment.
UPDATE {schema}.partitions SET epoch = nextval('{schema}.numbers'), worker = $3
WHERE toolset = $1 AND number = ANY(ARRAY(
    SELECT number FROM {schema}.partitions
    WHERE toolset = $1 AND number = ANY($2::integer[]) FOR UPDATE SKIP LOCKED
))
RETURNING number, epoch, next_offset, appended_ms;

-- name: raise_epochs
-- For a mark. An epoch that is no longer current has been raised by the partition's next owner.
UPDATE {schema}.partitions SET epoch = nextval('{schema}.numbers')
WHERE toolset = $1 AND number = ANY(ARRAY(
    SELECT number FROM {schema}.partitions
    WHERE toolset = $1 AND epoch = ANY($2::bigint[]) FOR UPDATE SKIP LOCKED
))
RETURNING number, epoch;

-- name: is_behind
-- Whether the partitions $2 have had the epochs $3, and this ledger does not know.
SELECT EXISTS (
    SELECT FROM unnest($2::integer[], $3::bigint[]) AS mark (number, epoch)
    LEFT JOIN {schema}.partitions AS p ON p.toolset = $1 AND p.number = mark.number
    WHERE coalesce(p.epoch, 0) < mark.epoch
);

-- name: await_partition
-- Wait a moment for the turn that holds a partition. A busy owner would otherwise never let go.
SELECT FROM {schema}.partitions WHERE toolset = $1 AND number = $2 FOR UPDATE;

-- name: brief_locks
SET LOCAL lock_timeout = 500;

-- name: pauses
ARRAY(SELECT tool FROM {schema}.pauses WHERE toolset = $1);

-- name: fence
-- Begins a turn. FOR SHARE keeps the epochs that are still current until the commit. The advisory
-- lock waits out an earlier turn of this worker, whose commit was in doubt.
SELECT
    pg_advisory_xact_lock($3),
    ARRAY(
        SELECT epoch FROM {schema}.partitions
        WHERE toolset = $1 AND epoch = ANY($2::bigint[]) FOR SHARE
    ) AS epochs,
    nextval('{schema}.numbers') AS first_number,
    {pauses} AS paused;

-- name: survey
-- What others have changed. It takes no lock. Its numbers are for the turns that have no `fence`.
SELECT
    nextval('{schema}.numbers') AS first_number,
    ARRAY(SELECT epoch FROM {schema}.partitions WHERE toolset = $1) AS epochs,
    {pauses} AS paused,
    EXISTS (
        SELECT FROM {schema}.calls
        WHERE toolset = $1 AND partition = ANY($2::integer[]) AND incoming_seq IS NOT NULL
    ) AS incoming,
    EXISTS (
        SELECT FROM {schema}.calls WHERE toolset = $1 AND expires_at < now()
    ) AS expired,
    EXISTS (
        SELECT FROM {schema}.nudges WHERE toolset = $1 AND partition = ANY($2::integer[])
    ) AS nudged,
    EXISTS (SELECT FROM {schema}.lost_attempts WHERE toolset = $1) AS lost;
