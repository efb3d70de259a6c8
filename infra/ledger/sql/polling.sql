-- name: is_incoming
c.lane IS NULL AND c.result IS NULL AND c.due_at IS NULL;

-- name: bytes_before
-- Of the records of the rows before this one.
sum(octet_length(c.record)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(c.record);

-- name: create_look_around
-- What other workers, operators and the clock have changed.
CREATE FUNCTION {schema}.look_around(
    toolset text, worker bigint, owned integer[], epochs bigint[], poll {schema}.poll
) RETURNS {schema}.findings LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    seen {schema}.findings;
BEGIN
    -- The epochs are checked again, or this could take a change that a new owner has yet to see.
    WITH taken AS (
        DELETE FROM {schema}.changes AS gone WHERE gone.ctid = ANY(ARRAY(
            SELECT ch.ctid FROM {schema}.changes AS ch
            WHERE ch.toolset = toolset AND ch.partition = ANY(ARRAY({partitions_with_epochs}))
            LIMIT poll.most
        ))
        RETURNING gone.partition, gone.lane, gone.call_hash
    )
    SELECT array_agg(ROW(taken.*)::{schema}.change) FILTER (WHERE taken.call_hash IS NULL OR (
            SELECT c.state = 'waiting' FROM {schema}.calls AS c WHERE c.call_hash = taken.call_hash
        )), count(*) = poll.most
    INTO seen.changed, seen.has_more_changes FROM taken;

    seen.due := ARRAY(
        SELECT {as_open_call} FROM (
            SELECT c.*, sum(c.size) OVER (ROWS UNBOUNDED PRECEDING) - c.size AS bytes FROM (
                SELECT *, octet_length(c.record) + coalesce(octet_length(c.completion), 0) AS size
                FROM {schema}.calls AS c
                WHERE c.toolset = toolset AND c.due_at <= now() AND c.partition = ANY(owned)
                    AND (c.state <> 'running' OR c.completion IS NOT NULL)
                ORDER BY c.due_at, c.position LIMIT poll.most
            ) AS c
        ) AS c WHERE c.bytes < poll.most_bytes
    );
    IF poll.wants_incoming THEN
        seen.incoming := ARRAY(
            SELECT {as_open_call} FROM (
                SELECT c.*, {bytes_before} AS bytes FROM (
                    SELECT c.* FROM unnest(owned) AS mine (number), LATERAL (
                        SELECT * FROM {schema}.calls AS c
                        WHERE c.toolset = toolset AND c.partition = mine.number AND {is_incoming}
                        ORDER BY c.position LIMIT poll.most
                    ) AS c
                    ORDER BY c.position LIMIT poll.most
                ) AS c
            ) AS c WHERE c.bytes < poll.most_bytes
        );
    END IF;
    IF cardinality(poll.watched) > 0 THEN
        seen.watched := ARRAY({sightings});
    END IF;
    seen.cancelled := ARRAY(
        SELECT c.fencing_token FROM {schema}.calls AS c
        WHERE c.call_hash = ANY(poll.cancellable) AND c.cancelled
    );

    IF cardinality(poll.running) > 0 THEN
        {add_forgotten_attempts};
    END IF;
    DELETE FROM {schema}.lost_attempts AS gone WHERE gone.fencing_token = ANY(ARRAY(
        SELECT l.fencing_token FROM {schema}.lost_attempts AS l
        WHERE l.toolset = toolset AND (l.ends_by < now() OR l.fencing_token = ANY(poll.over))
        FOR UPDATE SKIP LOCKED
    ));
    seen.lost := ARRAY(
        SELECT ROW(l.fencing_token, l.lane, l.retry, l.worker)::{schema}.lost_attempt
        FROM {schema}.lost_attempts AS l WHERE l.toolset = toolset
    );
    RETURN seen;
END $$;

-- name: sightings
-- An orphan's worker has lost its lease. A read or a transaction is one as soon as its worker is
-- silent, since the compare-and-set fences it, unless that worker was frozen while it held the row.
-- A worker watches its own attempt only if it is not running it, as after a restore.
-- A record comes only with a call that the owner may have to end, and only as far as there is room.
SELECT ROW(
    (
        SELECT ROW(f.*)::{schema}.open_call FROM (
            SELECT {open_call_fields}, CASE WHEN c.needs_record AND c.bytes < poll.most_bytes THEN c.record END
        ) AS f
    ),
    c.is_orphan,
    c.is_orphan AND (SELECT b.isolated = c.call_hash FROM {schema}.batches AS b WHERE b.worker = c.worker) IS TRUE
)::{schema}.sighting
FROM (
    SELECT c.*, o.is_orphan, needs_record,
        sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes
    FROM {schema}.calls AS c, LATERAL (
        SELECT c.state = 'running' AND (c.worker = worker OR coalesce((
            SELECT w.silent AND c.effect IN ('read', 'transactional', 'workflow') AND (
                SELECT true FROM {schema}.calls AS free WHERE free.call_hash = c.call_hash
                FOR KEY SHARE SKIP LOCKED
            ) IS NOT NULL
            FROM {schema}.workers AS w WHERE w.id = c.worker
        ), true)) AS is_orphan
    ) AS o,
    LATERAL (SELECT o.is_orphan OR c.state = 'waiting') AS n (needs_record),
    LATERAL (SELECT CASE WHEN needs_record THEN octet_length(c.record) ELSE 0 END) AS s (size)
    WHERE c.call_hash = ANY(poll.watched)
) AS c;

-- name: add_forgotten_attempts
-- A restored ledger lacks attempts that this worker is running. Their keys must wait for them.
INSERT INTO {schema}.lost_attempts (fencing_token, toolset, lane, retry, worker, ends_by)
SELECT c.fencing_token, toolset, c.lane, (
        SELECT c.call_hash FROM {schema}.tools AS t
        WHERE t.name = c.tool AND t.version = c.version AND t.effect = 'idempotent'
    ), worker, now() + make_interval(secs => {timeout_of_c} + poll.grace_seconds)
FROM unnest(poll.running) AS c
WHERE (
    SELECT stored.state = 'running' AND stored.fencing_token = c.fencing_token
    FROM {schema}.calls AS stored WHERE stored.call_hash = c.call_hash
) IS NOT TRUE
ON CONFLICT DO NOTHING;
