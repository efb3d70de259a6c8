-- name: declare_schedules
-- All that toolset $1 has now. One whose times are as they were keeps its next.
WITH withdrawn AS (
    UPDATE {schema}.schedules SET is_declared = false
    WHERE toolset = $1 AND is_declared AND name <> ALL($2::text[])
)
INSERT INTO {schema}.schedules AS s (toolset, name, tool, cron, zone, call, key, next_at)
SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[], $6::bytea[], $7::bytea[], $8::timestamptz[])
ON CONFLICT (toolset, name) DO UPDATE
SET tool = excluded.tool, cron = excluded.cron, zone = excluded.zone, call = excluded.call,
    key = excluded.key, is_declared = true, next_at = CASE
        WHEN s.is_declared AND (s.cron, s.zone) = (excluded.cron, excluded.zone) THEN s.next_at
        ELSE excluded.next_at
    END;

-- name: is_active
s.is_declared AND NOT s.is_paused;

-- name: until_next_schedule
SELECT date_part('epoch', min(next_at) - clock_timestamp()) FROM {schema}.schedules AS s
WHERE toolset = $1 AND {is_active};

-- name: lock_due_schedules
-- Those of toolset $1 that are due, if the clock is $2 seconds ahead.
SELECT s.*, clock.now, (SELECT partitions FROM {schema}.toolsets WHERE name = $1) AS partitions
FROM {schema}.schedules AS s, LATERAL (SELECT now() + make_interval(secs => $2)) AS clock (now)
WHERE s.toolset = $1 AND {is_active} AND s.next_at <= clock.now
ORDER BY s.next_at, s.name FOR UPDATE OF s SKIP LOCKED;

-- name: advance_schedule
UPDATE {schema}.schedules SET last_at = $3, next_at = $4 WHERE toolset = $1 AND name = $2;

-- name: every_schedule
-- Of toolset $1 and with the name $2, each of which may be null.
SELECT toolset, name, tool, cron, zone, is_paused AS paused, last_at, now(),
    CASE WHEN NOT is_paused THEN next_at END AS next_at
FROM {schema}.schedules
WHERE is_declared AND toolset = coalesce($1, toolset) AND name = coalesce($2, name)
ORDER BY toolset, name;

-- name: pause_schedule
UPDATE {schema}.schedules SET is_paused = true WHERE toolset = $1 AND name = $2;

-- name: resume_schedule
UPDATE {schema}.schedules SET is_paused = false, next_at = $3 WHERE toolset = $1 AND name = $2 AND is_paused;

-- name: move_timers
-- For tests: the calls of toolset $1 are as if $2 seconds had passed. Their owners read them again.
WITH moved AS (
    UPDATE {schema}.calls AS c
    SET due_at = c.due_at - passed, ready_at = c.ready_at - passed, quiet_at = c.quiet_at - passed,
        deadline = c.deadline - passed,
        admitted_at = CASE WHEN c.effect = 'workflow' THEN c.admitted_at - passed ELSE c.admitted_at END
    FROM make_interval(secs => $2) AS passed
    WHERE c.toolset = $1 AND c.result IS NULL
    RETURNING c.partition, c.lane
)
INSERT INTO {schema}.changes (toolset, partition, lane)
SELECT DISTINCT $1, partition, lane FROM moved WHERE lane IS NOT NULL;
