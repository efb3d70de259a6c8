-- name: call_summary
c.id, c.toolset, c.tenant, c.principal, c.run_id, c.tool, c.version, c.key, c.effect, c.state,
c.code, c.applied, c.may_have_applied, c.revision, c.attempts, c.admitted_at, c.finished_at, c.position,
c.started_at, c.call_hash, c.further_keys, c.died_at;

-- name: newest_calls
-- The best $12 rows. Any other parameter may be null. Apart, so that the archive is read backwards
-- by admission until the page is full, and not at all for the state of an open call. A key's
-- finished calls are in three indexes.
SELECT * FROM (
    (
        {matching_calls} AND c.state <> 'done' AND {open_call_has_key} {newest_first}
    )
    UNION ALL
    ({matching_finished} AND ($4 IS NULL OR c.key = $4 AND c.applied <> 'no') {newest_first})
    UNION ALL
    ({matching_finished} AND c.key = $4 AND (c.applied <> 'no') IS NOT TRUE {newest_first})
    UNION ALL
    (
        SELECT c.* FROM {schema}.finished_places AS p,
            LATERAL ({matching_finished} AND c.call_hash = p.call_hash OFFSET 0) AS c
        WHERE p.key = $4 AND p.admitted_at <= coalesce(least($9, $13), 'infinity')
            AND p.admitted_at >= coalesce($8, '-infinity')
        ORDER BY p.admitted_at DESC, p.position DESC LIMIT $12
    )
) AS c {newest_first};

-- name: matching_finished
{matching_calls} AND c.state = 'done' AND 'done' = ANY(coalesce($1, ARRAY['done']));

-- name: open_call_has_key
($4::bytea IS NULL OR c.key = $4 OR $4 = ANY(c.further_keys));

-- name: call_filter
-- All but the key, which is $4.
($1::text[] IS NULL OR c.state = ANY($1)) AND ($2::text IS NULL OR c.toolset = $2)
AND ($3::text IS NULL OR c.tool = $3)
AND ($5::bytea IS NULL OR c.tenant = $5 OR ($5 = '' AND c.tenant IS NULL))
AND ($6::bytea IS NULL OR c.principal = $6) AND ($7::bytea IS NULL OR c.run_id = $7)
AND ($8::timestamptz IS NULL OR c.admitted_at >= $8)
AND ($9::timestamptz IS NULL OR c.admitted_at < $9)
AND ($10::text IS NULL OR c.code = $10) AND CASE $11::text
    WHEN 'ok' THEN c.state = 'done' AND c.code IS NULL
    WHEN 'failed' THEN (c.code IS NOT NULL OR c.revision > 0) AND (c.revision > 0 OR NOT {is_stopped})
    WHEN 'stopped' THEN {is_stopped} AND c.revision = 0
    ELSE true
END;

-- name: is_stopped
-- By a person, which is no failure.
(c.code IN ('denied', 'cancelled'));

-- name: matching_calls
SELECT {call_summary} FROM {schema}.every_call AS c
WHERE {call_filter} AND ($13::timestamptz IS NULL OR c.admitted_at <= $13
    AND (c.admitted_at, int8send(c.position) || c.call_hash) < ($13, $14::bytea));

-- name: newest_first
ORDER BY c.admitted_at DESC, c.position DESC, c.call_hash DESC LIMIT $12;

-- name: latest_events
SELECT at, revision, attempt, kind, detail, actor, count(*) OVER () AS total
FROM {schema}.events WHERE call_hash = $1 ORDER BY number DESC LIMIT $2;

-- name: surroundings
-- What may keep call $1 waiting: of toolset $2 and partition $3, tool $4 in version $5, worker $6.
WITH live AS (SELECT * FROM {schema}.workers WHERE toolset = $2 AND expires_at > now())
SELECT now(),
    ARRAY(SELECT tool FROM {schema}.pauses WHERE toolset = $2 AND tool IN ('', $4)) AS paused,
    EXISTS (SELECT FROM live) AS has_workers,
    EXISTS (SELECT FROM live WHERE id = $6) AS runner_lives,
    ARRAY(SELECT DISTINCT unnest(tools) FROM live) AS offered,
    (
        SELECT live.tools FROM {schema}.partitions AS p JOIN live ON live.id = p.worker
        WHERE p.toolset = $2 AND p.number = $3
    ) AS owner_offers,
    (SELECT policy FROM {schema}.tools WHERE name = $4 AND version = $5) AS policy,
    (SELECT notice FROM {schema}.approvals WHERE call_hash = $1) AS request,
    (SELECT {priority_of_c} FROM {schema}.calls AS c WHERE c.call_hash = $1) AS priority;

-- name: first_in_the_way
-- On each key of call $1, the earliest call that it must follow, and how many it must.
SELECT own.key, ahead.id, ahead.tenant, ahead.principal, ahead.tool, ahead.state,
    (SELECT count(*) {in_the_way}) AS ahead
FROM {schema}.calls AS c, LATERAL {lanes_of_c}, LATERAL (
    SELECT * FROM {schema}.calls
    WHERE call_hash = (SELECT earlier.call_hash {in_the_way} ORDER BY earlier.position LIMIT 1) OFFSET 0
) AS ahead
WHERE c.call_hash = $1 ORDER BY ahead.position;

-- name: lost_on_lanes
-- Until when call $1 may have to wait for a lost attempt, on each of its keys.
SELECT own.key, max(lost.ends_by) AS until
FROM {schema}.calls AS c, LATERAL {lanes_of_c}, {schema}.lost_attempts AS lost
WHERE c.call_hash = $1 AND lost.toolset = c.toolset AND lost.lane = {lost_lane}
    AND {stops_c} AND lost.ends_by > now()
GROUP BY own.key ORDER BY own.key;

-- name: not_yet_placed
-- The calls that call $1 is to follow, and that have no places.
SELECT named FROM {schema}.followers AS f, unnest(f.after) AS named
WHERE f.call_hash = $1 AND {has_no_place};

-- name: open_call_counts
-- Arrays compare item by item, which finds the oldest call's id without a sort.
SELECT toolset, state, count(*), now() - min(admitted_at) AS age,
    (min(ARRAY[timestamptz_send(admitted_at), int8send(position), id]))[3] AS oldest
FROM {schema}.calls GROUP BY toolset, state;

-- name: longest_lanes
SELECT toolset, key, count(*) AS calls, bool_or(is_held) AS held FROM (
    SELECT toolset, key, state = 'held' AS is_held FROM {schema}.calls WHERE lane IS NOT NULL AND key IS NOT NULL
    UNION ALL
    SELECT toolset, key, is_held FROM {schema}.places WHERE lane IS NOT NULL
) AS p
GROUP BY toolset, key HAVING count(*) > 1 OR bool_or(is_held)
ORDER BY calls DESC, toolset, key LIMIT $1;

-- name: every_worker
SELECT w.toolset, w.host, w.pid, w.tools, w.started_at, w.expires_at > now() AS alive,
    (SELECT count(*) FROM {schema}.partitions WHERE worker = w.id) AS partitions
FROM {schema}.workers AS w ORDER BY w.toolset, w.started_at;

-- name: toolset_progress
SELECT t.name, t.partitions, count(w.id) FILTER (WHERE p.number < t.partitions) AS owned,
    coalesce(sum(p.lost_records), 0)::bigint AS lost_records
FROM {schema}.toolsets AS t
LEFT JOIN {schema}.partitions AS p ON p.toolset = t.name
LEFT JOIN {schema}.workers AS w ON w.id = p.worker AND w.expires_at > now()
GROUP BY t.name ORDER BY t.name;

-- name: open_breakers
SELECT DISTINCT t.toolset, t.name AS tool, b.failures,
    to_timestamp(least(b.shut_until, 1e12)) AS probe_at
FROM {schema}.tools AS t JOIN {schema}.buckets AS b ON b.name = 'breaker ' || t.name
WHERE b.failures >= (t.policy -> 'breaker' ->> 'failures')::integer
ORDER BY t.toolset, tool;

-- name: every_pause
SELECT toolset, nullif(tool, '') AS tool, since FROM {schema}.pauses ORDER BY since;

-- name: every_limit
-- With the unfinished calls of the tools that share it.
SELECT l.name, min(l.rate) AS rate, min(l.concurrency) AS concurrency, min(l.per) AS per,
    array_agg(l.tool ORDER BY l.tool) AS tools,
    (
        SELECT to_timestamp(least(max(shut_until), 1e12)) FROM {schema}.buckets
        WHERE name = 'limit ' || l.name AND shut_until > date_part('epoch', now())
        HAVING count(*) > 0
    ) AS shut_until,
    coalesce(sum(c.running), 0)::bigint AS running, coalesce(sum(c.waiting), 0)::bigint AS waiting
FROM (
    SELECT DISTINCT ON (x.name, t.name) t.name AS tool, x.* FROM {schema}.tools AS t,
        jsonb_to_recordset(t.policy -> 'limits') AS x (name text, rate text, concurrency bigint, per text)
    ORDER BY x.name, t.name, t.version DESC
) AS l
LEFT JOIN (
    SELECT tool, count(*) FILTER (WHERE state = 'running') AS running,
        count(*) FILTER (WHERE state = 'waiting') AS waiting
    FROM {schema}.calls WHERE lane IS NOT NULL GROUP BY tool
) AS c USING (tool)
GROUP BY l.name ORDER BY l.name;
