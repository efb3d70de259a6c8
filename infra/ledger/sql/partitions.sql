-- name: routing
-- The lock keeps the count from changing while partitions are taken.
SELECT partitions FROM {schema}.toolsets WHERE name = $1 FOR SHARE;

-- name: partition_count
SELECT partitions FROM {schema}.toolsets WHERE name = $1;

-- name: routing_unless_held
-- Null while a repartition or a restore has the toolset.
SELECT (SELECT partitions FROM {schema}.toolsets WHERE name = $1 FOR SHARE SKIP LOCKED)
FROM {schema}.toolsets WHERE name = $1;

-- name: add_partitions
INSERT INTO {schema}.partitions (toolset, number)
SELECT $1, number FROM generate_series(0, $2::integer - 1) AS number
WHERE number NOT IN (SELECT number FROM {schema}.partitions WHERE toolset = $1)
ON CONFLICT DO NOTHING;

-- name: take_partitions
-- Waits for a batch that holds one. Every later batch of the last owner finds its epoch gone.
UPDATE {schema}.partitions SET epoch = nextval('{schema}.numbers'), worker = $3
WHERE toolset = $1 AND number = ANY(ARRAY(
    SELECT number FROM {schema}.partitions
    WHERE toolset = $1 AND number = ANY($2::integer[]) ORDER BY number FOR NO KEY UPDATE
))
RETURNING number, epoch, next_offset, appended_ms;

-- name: is_behind
-- Whether the partitions $2 have had the epochs $3, and this ledger does not know.
SELECT EXISTS (
    SELECT FROM unnest($2::integer[], $3::bigint[]) AS mark (number, epoch)
    LEFT JOIN {schema}.partitions AS p ON p.toolset = $1 AND p.number = mark.number
    WHERE coalesce(p.epoch, 0) < mark.epoch
);
