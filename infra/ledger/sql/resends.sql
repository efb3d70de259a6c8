-- name: take_due_resends
-- At most $2 of them, with records of about $3 bytes. Others leave them alone for $1 seconds.
UPDATE {schema}.resends AS r SET due_at = now() + make_interval(secs => $1)
WHERE r.ctid = ANY(ARRAY(
    SELECT place FROM (
        SELECT place, {bytes_before} AS bytes FROM (
            SELECT ctid AS place, record FROM {schema}.resends WHERE due_at <= now()
            ORDER BY due_at, number LIMIT $2 FOR UPDATE SKIP LOCKED
        ) AS c
    ) AS due WHERE bytes < $3
))
RETURNING r.*;

-- name: resent_calls
-- The first of the calls $1, up to about $2 bytes. The resends after `crowded_until` are the newest
-- ones, whose results fit in $3 bytes together. A letter whose completion has come has no result for now.
SELECT c.*, (SELECT notice FROM {schema}.approvals WHERE call_hash = c.call_hash) AS request,
    EXISTS (SELECT FROM {schema}.resends WHERE call_hash = c.call_hash) AS is_resent,
    CASE WHEN octet_length(c.result) > 4096 THEN (
        SELECT number FROM {schema}.resends WHERE call_hash = c.call_hash
        ORDER BY number DESC OFFSET $3 / octet_length(c.result) LIMIT 1
    ) END AS crowded_until
FROM (
    SELECT new.call_hash, c.toolset, c.state, c.revision, c.id, c.fingerprint, c.record, c.result,
        c.due_at, c.attempts, c.key, c.further_keys, c.is_completed,
        sum(c.size) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes
    FROM unnest($1::bytea[]) AS new (call_hash) LEFT JOIN LATERAL (
        SELECT toolset, state, revision, id, fingerprint, CASE WHEN NOT is_completed THEN result END AS result,
            due_at, attempts, key, further_keys, is_completed, coalesce(original, record) AS record,
            octet_length(record) + coalesce(octet_length(result), 0) AS size
        FROM {schema}.every_call WHERE call_hash = new.call_hash OFFSET 0
    ) AS c ON true
) AS c WHERE coalesce(c.bytes, 0) < $2;

-- name: settle_resends
-- Delete those that need no more ($5 is null). Let the others rest, unless their call has had news
-- since it was read, or is getting some now. The lock makes any later news see them.
WITH seen AS (
    SELECT r.ctid AS place, new.* FROM unnest($2::bytea[], $3::bytea[], $4::integer[], $5::text[])
        AS new (call_hash, digest, revision, state),
    LATERAL (
        SELECT ctid FROM {schema}.resends
        WHERE call_hash = new.call_hash AND digest = new.digest AND due_at = $1
        FOR UPDATE SKIP LOCKED
    ) AS r
), answered AS (
    DELETE FROM {schema}.resends WHERE ctid = ANY(ARRAY(SELECT place FROM seen WHERE state IS NULL))
)
UPDATE {schema}.resends SET due_at = NULL, compared = true WHERE ctid = ANY(ARRAY(
    SELECT place FROM seen WHERE state IS NOT NULL AND (
        SELECT c.revision = seen.revision AND (
            c.state = seen.state OR ARRAY[c.state, seen.state] <@ ARRAY['incoming', 'delayed', 'waiting', 'running']
        )
        FROM {schema}.calls AS c WHERE c.call_hash = seen.call_hash FOR SHARE SKIP LOCKED
    )
));
