-- name: is_followed
IN (SELECT toolset FROM {schema}.followed);

-- name: add_to_feed
-- A key's results are stored one after another, so their numbers are in order. A discard is no news.
INSERT INTO {schema}.feed (number, toolset, call_hash, key, result, size)
SELECT nextval('{schema}.numbers'), * FROM (
    SELECT c.toolset, c.call_hash, coalesce(c.key, c.id), c.result,
        octet_length(c.result) + octet_length(c.record)
    FROM unnest(transitions) AS new,
        LATERAL (SELECT * FROM {schema}.every_call WHERE call_hash = new.call_hash OFFSET 0) AS c
    WHERE new.call_hash IN (SELECT unnest(to_feed)) IS TRUE AND c.result IS NOT NULL
        AND NOT (new.was IN ('dead', 'held') AND new.revision = new.was_revision)
    ORDER BY c.position
) AS news;

-- name: has_followers
SELECT FROM {schema}.followed WHERE toolset = $1;

-- name: follow
INSERT INTO {schema}.followed VALUES ($1) ON CONFLICT DO NOTHING;

-- name: unfollow
WITH unsent AS (DELETE FROM {schema}.feed WHERE toolset = $1)
DELETE FROM {schema}.followed WHERE toolset = $1;

-- name: first_of_feed
SELECT sequence FROM {schema}.feed WHERE toolset = $1 ORDER BY sequence, number LIMIT 1;

-- name: sequence_feed
-- Numbers are not in the order of their commits, and these are, since they are drawn under a lock.
WITH drawn AS MATERIALIZED (
    SELECT number, nextval('{schema}.numbers') AS sequence FROM (
        SELECT number FROM {schema}.feed WHERE toolset = $1 AND sequence IS NULL
        ORDER BY sequence, number LIMIT $2
    ) AS page
)
UPDATE {schema}.feed AS f SET sequence = drawn.sequence FROM drawn WHERE f.number = drawn.number;

-- name: feed_page
-- At most $2 results, and about $3 bytes.
SELECT number, sequence, key, result,
    (SELECT c.record FROM {schema}.every_call AS c WHERE c.call_hash = page.call_hash) AS record
FROM (
    SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
        SELECT * FROM {schema}.feed WHERE toolset = $1 AND sequence IS NOT NULL
        ORDER BY sequence LIMIT $2
    ) AS f
) AS page WHERE bytes_before < $3 ORDER BY sequence;

-- name: delete_fed
DELETE FROM {schema}.feed WHERE number = ANY($1::bigint[]);
