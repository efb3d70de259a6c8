-- name: unpaused
NOT EXISTS (SELECT FROM {schema}.pauses WHERE toolset = p.toolset);

-- name: admit_one
-- As admit_if_new, under a fence of its own. Gives a row if it did all of that, or else did nothing.
WITH admitted AS (
    {insert_calls}
    FROM (VALUES (
        $3::bytea, $4::integer, $5::bigint, $6::text, $7::text, $8::integer, $9::text, $10::bytea,
        $11::bigint, $12::float8, $13::bigint, $14::integer, $15::bytea, $16::bytea, $17::bytea,
        $18::bytea, $19::bytea, $20::boolean, $21::bytea, $22::text, $23::text, $24::text
    )) AS {new_call}
    WHERE EXISTS (
        SELECT FROM {schema}.partitions AS p
        WHERE toolset = $1 AND number = $4 AND epoch = $25 AND {unpaused} FOR SHARE
    )
    ON CONFLICT (ident) DO NOTHING
    RETURNING ident
)
UPDATE {schema}.partitions SET next_offset = $26, appended_ms = $27
FROM admitted WHERE toolset = $1 AND number = $4
RETURNING number;

-- name: end_one
-- As end_if_unchanged, add_parcel and a fenced claim_if_waiting of call $17, which may be null. It
-- does nothing, and gives no row, unless the ending takes hold and the call has only one sender.
WITH ended AS (
    {end_calls}
    FROM (VALUES (
        $1::bytea, $2::text, $3::bigint, $4::text, $5::integer, $6::integer, $7::integer,
        $8::boolean, $9::float8, $10::bytea, $11::bytea, $12::text, $13::text, $14::bigint
    )) AS {unchanged} AND NOT c.resent
    RETURNING c.ident
), parcel AS (
    INSERT INTO {schema}.outbox (due_at, topics, partitions, keys, payloads)
    SELECT clock_timestamp() + make_interval(secs => $21),
        ARRAY[$22::text], ARRAY[$23::integer], ARRAY[$24::bytea], ARRAY[$25::bytea]
    FROM ended
    RETURNING id
), claimed AS (
    UPDATE {schema}.calls AS c
    SET state = 'running', worker = $16, token = $18, attempts = c.attempts + 1, started_at = now()
    WHERE c.ident = $17 AND {claimable} AND EXISTS (SELECT FROM ended) AND EXISTS (
        SELECT FROM {schema}.partitions AS p
        WHERE toolset = $15 AND number = c.partition AND epoch = $20 AND {unpaused} FOR SHARE
    )
    RETURNING true AS claimed, CASE WHEN $19 THEN c.record END AS record
)
SELECT id AS parcel, claimed, record FROM parcel LEFT JOIN claimed ON true;
