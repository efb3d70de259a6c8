-- name: relay_lease_is_free
SELECT expires_at < clock_timestamp() FROM {schema}.relay_lease;

-- name: take_relay_lease
UPDATE {schema}.relay_lease SET term = $1, expires_at = clock_timestamp() + make_interval(secs => $2)
WHERE expires_at < clock_timestamp() RETURNING term;

-- name: renew_relay_lease
-- Each transaction of a term begins with this, so none comes after the next term's first.
UPDATE {schema}.relay_lease SET expires_at = clock_timestamp() + make_interval(secs => $2)
WHERE term = $1 RETURNING term;

-- name: requeue
-- The first $3 in state $1, or with $2 only those that await these tools. They keep their numbers.
UPDATE {schema}.enqueued SET state = 'new', awaited_tool = NULL, problem = NULL WHERE number = ANY(ARRAY(
    SELECT number FROM {schema}.enqueued
    WHERE state = $1 AND ($2::text[] IS NULL OR awaited_tool = ANY($2)) ORDER BY number LIMIT $3
))
RETURNING number;

-- name: first_enqueued
SELECT number FROM {schema}.enqueued WHERE state = 'new' ORDER BY number LIMIT 1;

-- name: enqueued_page
-- At most $1 calls, and about $2 bytes. There is no cursor, as numbers don't commit in their order.
SELECT number, call, date_part('epoch', clock_timestamp() - first_sent_at) AS sent_seconds_ago FROM (
    SELECT *, sum(length(call)) OVER (ROWS UNBOUNDED PRECEDING) - length(call) AS bytes_before
    FROM (SELECT * FROM {schema}.enqueued WHERE state = 'new' ORDER BY number LIMIT $1) AS e
) AS page WHERE bytes_before < $2 ORDER BY number;

-- name: note_sending
-- Its commit is flushed, and with it those of the calls, even if their own were not.
UPDATE {schema}.enqueued SET state = 'sent', first_sent_at = coalesce(first_sent_at, clock_timestamp())
WHERE number = ANY($1::bigint[]);

-- name: hold_back
UPDATE {schema}.enqueued AS e SET state = held.state, problem = held.problem, awaited_tool = held.tool
FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[]) AS held (number, state, problem, tool)
WHERE e.number = held.number;

-- name: delete_enqueued
DELETE FROM {schema}.enqueued WHERE number = ANY($1::bigint[]);

-- name: count_enqueued
SELECT state, count(*), date_part('epoch', clock_timestamp() - min(enqueued_at)) AS oldest_seconds
FROM {schema}.enqueued GROUP BY state;
