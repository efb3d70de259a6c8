-- name: is_under_way
-- Call c is a workflow that may have sent a step. Only its own code can end it cleanly.
(c.effect = 'workflow' AND c.may_have_applied);

-- name: store_wakes
-- One that is running keeps this as a mark, and is due as soon as it is suspended.
UPDATE {schema}.calls AS c SET due_at = c.admitted_at
WHERE c.call_hash = ANY(wakes) AND {is_under_way} AND c.state IN ('running', 'deferred');

-- name: step_toolset
-- Where the tool $1 is sent. Its version $2 comes first, or else its lowest.
SELECT t.spec, s.partitions FROM {schema}.tools AS t JOIN {schema}.toolsets AS s ON s.name = t.toolset
WHERE t.name = $1 ORDER BY t.version = $2 DESC NULLS LAST, t.version;

-- name: steps_so_far
-- Of workflow $1: records for those that are not among the ids $2, and results of at most $3 bytes.
-- The first row is the workflow's own.
SELECT NULL::bytea AS id, NULL AS toolset, cancelled AS is_open, NULL::bytea AS result, NULL::bytea AS record
FROM {schema}.calls WHERE call_hash = $1
UNION ALL
SELECT id, toolset, state <> 'done',
    CASE WHEN state = 'done' AND octet_length(result) <= $3 AND output IS NULL THEN result END,
    CASE WHEN id <> ALL($2::bytea[]) THEN coalesce(original, record) END
FROM {schema}.every_call WHERE parent = $1;

-- name: step_results
-- Of the steps $1 that have ended for good. With no parent, some other call has the id.
SELECT call_hash, parent, CASE WHEN state = 'done' THEN result END AS result, output
FROM {schema}.every_call WHERE call_hash = ANY($1::bytea[]);

-- name: step_tree
-- At most $2 of the descendants of call $1, the nearest first.
WITH RECURSIVE tree AS (
    SELECT {call_summary}, c.parent FROM {schema}.every_call AS c WHERE c.parent = $1
    UNION ALL
    SELECT c.* FROM tree, LATERAL (
        SELECT {call_summary}, c.parent FROM {schema}.every_call AS c
        WHERE c.parent = tree.call_hash AND tree.effect = 'workflow' OFFSET 0
    ) AS c
)
SELECT * FROM tree LIMIT $2;

-- name: open_steps
SELECT id, tool, state FROM {schema}.calls WHERE parent = $1 ORDER BY position LIMIT $2;

-- name: parent_waits
-- For its step c.
(SELECT p.lane IS NOT NULL FROM {schema}.calls AS p WHERE p.call_hash = c.parent) IS TRUE;

-- name: hold_stands
(SELECT p.lane IS NOT NULL FROM {schema}.calls AS p WHERE p.call_hash = c.hold) IS TRUE;

-- name: is_awaited
SELECT {parent_waits} FROM {schema}.calls AS c WHERE c.call_hash = $1;

-- name: resume_workflows
-- After a restore each goes on from the steps that Kafka knows of, which act once.
UPDATE {schema}.calls
SET may_have_applied = true, due_at = admitted_at,
    state = CASE WHEN state IN ('running', 'deferred') THEN 'waiting' ELSE state END
WHERE toolset = $1 AND effect = 'workflow' AND result IS NULL AND lane IS NOT NULL;
