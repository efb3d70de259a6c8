-- name: lock_oldest
-- A workflow that is open needs its steps.
SELECT call_hash FROM {schema}.finished AS f
WHERE toolset = $1 AND finished_at < now() - make_interval(secs => $2)
    AND (parent IS NULL OR (SELECT true FROM {schema}.calls WHERE call_hash = f.parent) IS NULL)
ORDER BY finished_at LIMIT $3 FOR UPDATE SKIP LOCKED;

-- name: prune
-- Forget these finished calls, unless a resend waits for one. An open call keeps the mark that one
-- of them has redone or overtaken it.
WITH gone AS (
    DELETE FROM {schema}.finished AS f WHERE call_hash = ANY($2::bytea[])
        AND (SELECT true FROM {schema}.resends WHERE call_hash = f.call_hash LIMIT 1) IS NULL
    RETURNING call_hash, key, further_keys, position, fingerprint, admitted_at, {first_place} AS place, applied,
        attempts > 0 OR may_have_applied AS ran
), passed AS (
    SELECT c.call_hash, true AS redone FROM (
        SELECT DISTINCT ON (fingerprint) fingerprint, admitted_at, place FROM gone
        WHERE applied IN ('yes', 'unknown') AND ran
        ORDER BY fingerprint, admitted_at DESC, place DESC
    ) AS redo, LATERAL (
        SELECT call_hash FROM {schema}.calls WHERE by_fingerprint AND fingerprint = redo.fingerprint
            AND (admitted_at, {first_place}) < (redo.admitted_at, redo.place)
        OFFSET 0
    ) AS c
    UNION ALL
    SELECT c.call_hash, false
    FROM (
        SELECT own.key, max(place) AS place
        FROM gone, unnest(array_prepend(key, further_keys)) AS own (key)
        WHERE applied <> 'no' GROUP BY own.key
    ) AS write,
    LATERAL (
        SELECT call_hash FROM {schema}.calls
        WHERE key = write.key AND code IS NOT NULL AND NOT overtaken AND toolset = $1
            AND first_position < write.place
        UNION ALL
        SELECT call_hash FROM {schema}.places
        WHERE key = write.key AND (lane IS NULL OR is_held) AND applied IS NOT NULL AND toolset = $1
            AND first_position < write.place
        OFFSET 0
    ) AS c
), letters_they_passed AS (
    UPDATE {schema}.calls AS c
    SET redone = c.redone OR new.redone, overtaken = c.overtaken OR new.overtaken
    FROM (
        SELECT call_hash, bool_or(redone) AS redone, bool_or(NOT redone) AS overtaken
        FROM passed GROUP BY call_hash
    ) AS new
    WHERE {by_hash} AND (new.redone OR NOT c.overtaken)
), their_places AS (
    DELETE FROM {schema}.finished_places WHERE ctid = ANY(ARRAY(
        SELECT (
            SELECT ctid FROM {schema}.finished_places
            WHERE key = own.key AND admitted_at = gone.admitted_at AND position = gone.position
        )
        FROM gone, unnest(further_keys) AS own (key)
    ))
), their_receipts AS (
    DELETE FROM {schema}.unanswered WHERE call_hash = ANY(ARRAY(SELECT call_hash FROM gone))
), their_approvals AS (
    DELETE FROM {schema}.approvals WHERE call_hash = ANY(ARRAY(SELECT call_hash FROM gone))
), their_events AS (
    DELETE FROM {schema}.events WHERE call_hash = ANY(ARRAY(SELECT call_hash FROM gone))
)
SELECT count(*) FROM gone;

-- name: prune_buckets
-- A bucket that has been full for an hour needs no row.
DELETE FROM {schema}.buckets WHERE id = ANY(ARRAY(
    SELECT id FROM {schema}.buckets
    WHERE failures = 0 AND greatest(full_at, shut_until) < extract(epoch FROM now()) - 3600
    LIMIT $1 FOR UPDATE SKIP LOCKED
));

-- name: prune_batches
DELETE FROM {schema}.batches WHERE worker IN (
    SELECT worker FROM {schema}.batches WHERE committed_at < now() - interval '1 day'
    FOR UPDATE SKIP LOCKED
);

-- name: toolset_retentions
SELECT name, keep_seconds,
    EXISTS (SELECT FROM {schema}.workers WHERE toolset = t.name AND expires_at > now()) AS has_workers,
    ARRAY(SELECT spec FROM {schema}.tools WHERE toolset = t.name AND t.keep_seconds IS NULL) AS specs
FROM {schema}.toolsets AS t ORDER BY name;
