-- name: take_due_rows
-- $2 are those that this worker is still sending. The others are left alone for $1 seconds.
UPDATE {schema}.outbox SET due_at = now() + make_interval(secs => $1)
WHERE id = ANY(ARRAY(
    SELECT id FROM {schema}.outbox WHERE due_at < now() AND id <> ALL($2::uuid[])
    ORDER BY due_at LIMIT $3 FOR UPDATE SKIP LOCKED
))
RETURNING id, topics, partitions, keys, payloads;

-- name: keep_unsent
-- Leave only the records that Kafka did not take.
UPDATE {schema}.outbox SET topics = $2, partitions = $3, keys = $4, payloads = $5 WHERE id = $1;

-- name: delete_sent
DELETE FROM {schema}.outbox WHERE id = ANY(ARRAY(
    SELECT id FROM {schema}.outbox WHERE id = ANY($1::uuid[]) FOR UPDATE SKIP LOCKED
));
