-- name: try_buckets
-- Lock those buckets that no other worker has locked, so that no turn waits for another.
SELECT id FROM unnest($1::bigint[]) AS id WHERE pg_try_advisory_xact_lock(id);

-- name: read_buckets
-- A bucket with no row is full.
SELECT id, coalesce(b.full_at, 0) AS full_at, coalesce(b.shut_until, 0) AS shut_until,
    coalesce(b.failures, 0) AS failures, coalesce(b.starved, 0) AS starved,
    coalesce(b.starved_until, 0) AS starved_until,
    (
        SELECT count(*) FROM {schema}.permits AS p
        WHERE p.bucket = wanted.id AND EXISTS (SELECT FROM {schema}.workers WHERE id = p.worker)
    ) AS running,
    extract(epoch FROM clock_timestamp())::float8 AS now
FROM unnest($1::bigint[]) AS wanted (id) LEFT JOIN {schema}.buckets AS b USING (id);

-- name: save_buckets
INSERT INTO {schema}.buckets (id, name, full_at, shut_until, failures, starved, starved_until)
SELECT * FROM unnest(
    $1::bigint[], $2::text[], $3::float8[], $4::float8[], $5::integer[], $6::bigint[], $7::float8[]
)
ON CONFLICT (id) DO UPDATE
SET full_at = excluded.full_at, shut_until = excluded.shut_until, failures = excluded.failures,
    starved = excluded.starved, starved_until = excluded.starved_until;

-- name: add_permits
INSERT INTO {schema}.permits (worker, token, bucket)
SELECT $1, * FROM unnest($2::bigint[], $3::bigint[]);

-- name: return_permits
DELETE FROM {schema}.permits WHERE token = ANY($1::bigint[]);

-- name: prune_buckets
-- A bucket that has been full for an hour needs no row.
DELETE FROM {schema}.buckets WHERE id = ANY(ARRAY(
    SELECT id FROM {schema}.buckets
    WHERE failures = 0 AND greatest(full_at, shut_until) < extract(epoch FROM now()) - 3600
    LIMIT $1 FOR UPDATE SKIP LOCKED
));
