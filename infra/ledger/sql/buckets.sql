-- name: bucket_state
-- Of the bucket `wanted`. One with no row is full.
SELECT wanted.id, coalesce(b.full_at, 0) AS full_at, coalesce(b.shut_until, 0) AS shut_until,
    coalesce(b.failures, 0) AS failures, coalesce(b.starved, 0) AS starved,
    coalesce(b.starved_until, 0) AS starved_until, (
        SELECT count(*) FROM {schema}.permits AS p
        WHERE p.bucket = wanted.id AND (SELECT true FROM {schema}.workers AS w WHERE w.id = p.worker)
    ) AS running
FROM (SELECT) AS one LEFT JOIN {schema}.buckets AS b ON b.id = wanted.id;

-- name: read_buckets
SELECT s.*, date_part('epoch', clock_timestamp()) AS now
FROM unnest($1::bigint[]) AS wanted (id), LATERAL ({bucket_state}) AS s;

-- name: create_reserve
-- A compare-and-set on each bucket, which also succeeds if more is left than the worker assumed.
-- An update with no `new` state only compares. Gives the buckets that were refused.
CREATE FUNCTION {schema}.reserve(updates {schema}.bucket_update[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    refused bigint[];
BEGIN
    -- Locks each row that will change, in one order for all workers.
    INSERT INTO {schema}.buckets AS b (id, name, full_at, shut_until, failures, starved, starved_until)
    SELECT u.id, u.name, 0, 0, 0, 0, 0 FROM unnest(updates) AS u WHERE (u.new).id IS NOT NULL
    ORDER BY u.id
    ON CONFLICT (id) DO UPDATE SET name = b.name WHERE false;

    refused := ARRAY(
        SELECT wanted.id FROM unnest(updates) AS wanted, LATERAL ({bucket_state}) AS s
        WHERE s.full_at > (wanted.assumed).full_at OR s.running > (wanted.assumed).running
            OR (s.shut_until, s.failures, s.starved, s.starved_until) <> (
                (wanted.assumed).shut_until, (wanted.assumed).failures, (wanted.assumed).starved,
                (wanted.assumed).starved_until
            )
    );
    UPDATE {schema}.buckets AS b
    SET full_at = (u.new).full_at, shut_until = (u.new).shut_until, failures = (u.new).failures,
        starved = (u.new).starved, starved_until = (u.new).starved_until
    FROM unnest(updates) AS u WHERE b.id = ANY(ARRAY[(u.new).id]) AND u.id <> ALL(refused);
    RETURN refused;
END $$;
